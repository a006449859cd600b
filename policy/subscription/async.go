package subscription

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/pool"
	"penstock/proxy"
)

// async holds a connection's request while a goroutine works on it.
type async struct {
	m       *manager
	conn    *proxy.Conn
	access  *gate.Access
	workers *pool.Pool
	// parked is true during the work, and next then concludes the request.
	parked bool
	next   continuation
}

type continuation func(*proxy.Request) proxy.Verdict

// failure concludes a request whose work failed, or that the broker denies with that code.
type failure func(r *proxy.Request, denial int16) proxy.Verdict

func newAsync(m *manager, conn *proxy.Conn, workers *pool.Pool) *async {
	return &async{m: m, conn: conn, access: gate.AccessOf(m.cluster, conn), workers: workers}
}

// resume decides a request that has been parked, and reports false for a new one.
func (a *async) resume(r *proxy.Request) (_ proxy.Verdict, parked bool) {
	next := a.next
	if a.parked || next == nil {
		return proxy.Park, a.parked
	}
	a.next = nil
	return next(r), true
}

// await parks a request while work runs, once the client is known to have a
// right to the group. If it has not, or work fails, failed concludes the request.
func (a *async) await(r *proxy.Request, group string, work func(context.Context) (continuation, error), failed failure) proxy.Verdict {
	return a.awaitFor(r, group, a.m.timing.reservationLife, work, failed)
}

func (a *async) awaitFor(r *proxy.Request, group string, limit time.Duration, work func(context.Context) (continuation, error), failed failure) proxy.Verdict {
	switch answer := a.access.Group(group, kmsg.ACLOperationRead); answer {
	case gate.Granted:
	case gate.Pending:
		return proxy.Park
	default:
		return failed(r, answer.Code())
	}
	a.parked = a.workers.Start(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		next, err := work(ctx)
		if a.m.logger.Failure(group, err); err != nil {
			next = func(r *proxy.Request) proxy.Verdict { return failed(r, 0) }
			wake.Pause(ctx, a.m.timing.poll) // clients try again at once
		}
		a.conn.Resume(func() { a.parked, a.next = false, next })
	})
	if !a.parked {
		return failed(r, 0)
	}
	return proxy.Park
}

// leave takes the connection's member out of its group, by the client's own
// rights. If that fails, the member is found there again at its next join.
func (a *async) leave(group, member string, then continuation) continuation {
	return func(*proxy.Request) proxy.Verdict {
		a.parked = true
		a.conn.Ask(&kmsg.LeaveGroupRequest{Version: 1, Group: group, MemberID: member}, func(kmsg.Response) { a.parked, a.next = false, then })
		return proxy.Park
	}
}
