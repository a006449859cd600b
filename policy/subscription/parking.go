package subscription

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/wake"
	"penstock/proxy"
)

// parking holds a connection's request while a goroutine works on it.
type parking struct {
	*Manager
	conn    *proxy.Conn
	access  *gate.Access
	workers *crew
	// parked is true during the work, and sequel then concludes the request.
	parked bool
	sequel sequel
}

type sequel func(*proxy.Request) proxy.Verdict

// failure concludes a request whose work failed, or that the broker denies with that code.
type failure func(r *proxy.Request, denial int16) proxy.Verdict

func (m *Manager) newParking(conn *proxy.Conn, workers *crew) parking {
	return parking{Manager: m, conn: conn, access: gate.NewAccess(m.cluster, conn), workers: workers}
}

// resume decides a request that has been parked, and reports false for a new one.
func (p *parking) resume(r *proxy.Request) (_ proxy.Verdict, parked bool) {
	next := p.sequel
	if p.parked || next == nil {
		return proxy.Park, p.parked
	}
	p.sequel = nil
	return next(r), true
}

// await parks a request while work runs, once the client is known to have a
// right to the group. If it has not, or work fails, failed concludes the request.
func (p *parking) await(r *proxy.Request, group string, work func(context.Context) (sequel, error), failed failure) proxy.Verdict {
	return p.awaitFor(r, group, p.timing.ticketLife, work, failed)
}

func (p *parking) awaitFor(r *proxy.Request, group string, limit time.Duration, work func(context.Context) (sequel, error), failed failure) proxy.Verdict {
	switch answer := p.access.Group(group, kmsg.ACLOperationRead); answer {
	case gate.Granted:
	case gate.Pending:
		return proxy.Park
	default:
		return failed(r, answer.Code())
	}
	p.parked = p.workers.start(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		next, err := work(ctx)
		if p.report.upkeep(group, err); err != nil {
			next = func(r *proxy.Request) proxy.Verdict { return failed(r, 0) }
			wake.Pause(ctx, p.timing.poll) // clients try again at once
		}
		p.conn.Resume(func() { p.parked, p.sequel = false, next })
	})
	if !p.parked {
		return failed(r, 0)
	}
	return proxy.Park
}
