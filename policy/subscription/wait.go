package subscription

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/overrides"
	"penstock/proxy"
)

// waitHold is how long a join from outside is held before it is sent again.
// Faust cannot stop while it waits for the reply.
const waitHold = 10 * time.Second

// waitInterceptor keeps consumers with an opaque assignor out of
// a group for as long as they are to have no partitions. If one gets in too
// early, the leader's SyncGroup is stopped: see leaderMustLeave.
type waitInterceptor struct{ m *manager }

func (i waitInterceptor) Wants(key kmsg.Key) proxy.Interest {
	if (key == kmsg.JoinGroup || key == kmsg.OffsetFetch) && i.m.anyOverride.Load() {
		return proxy.Whole
	}
	return proxy.Ignore
}

func (i waitInterceptor) Open(conn *proxy.Conn) proxy.Handler {
	return &waitHandler{m: i.m, conn: conn, async: newAsync(i.m, conn, i.m.waits)}
}

// waitHandler holds the joins of one connection, which waits for one group at a time.
type waitHandler struct {
	m     *manager
	conn  *proxy.Conn
	async *async
	group string
	// name is that of the connection's place among the group's waiters.
	name  string
	since time.Time
	// expiry gives up the place of a client that has stopped asking.
	expiry *time.Timer
	// faust is nil unless the client is a Faust worker that has had an assignment.
	faust *faustWorker
}

func (h *waitHandler) Close() { h.stopWaiting() }

func (h *waitHandler) stopWaiting() {
	if h.name != "" {
		h.expiry.Stop()
		h.m.overrides.DropWaiter(h.name)
	}
	h.group, h.name = "", ""
}

func (h *waitHandler) Request(r *proxy.Request) proxy.Verdict {
	if verdict, parked := h.async.resume(r); parked {
		return verdict
	}
	if r.Key() == kmsg.OffsetFetch {
		return h.delayOffsets(r)
	}
	request, verdict := proxy.DecodeRequest[*kmsg.JoinGroupRequest](r)
	if request == nil {
		return verdict
	}
	if len(request.Protocols) == 1 && groups.ReadSubscription(request.Protocols[0].Metadata).AssignedFaust(request.Protocols[0].Name) {
		h.faust = &faustWorker{group: request.Group}
	}
	assignor, _ := overrides.OpaqueAssignors().Get(h.m.log.State(), request.Group)
	at := slices.IndexFunc(request.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return assignor != nil && p.Name == *assignor })
	if at < 0 {
		return proxy.Forward
	}
	if len(groups.ReadSubscription(request.Protocols[at].Metadata).Owned) > 0 {
		return proxy.Forward // it would go on reading outside
	}
	if request.Group != h.group {
		h.stopWaiting()
		name := overrides.MemberKey(request.Group, rand.Text())
		h.group, h.name, h.since = request.Group, name, time.Now()
		h.expiry = time.AfterFunc(time.Hour, func() { h.m.overrides.DropWaiter(name) })
	}
	join, name := classicJoin(request), h.name
	h.expiry.Reset(waitHold + 2*h.m.timing.reservationLife)
	who := newMember(h.conn, r, join.memberID, join.instance)
	self := overrides.Waiter{Client: who.Client, Address: who.Address, Instance: join.instance, WasMember: join.memberID != ""}
	again := joinAgain(join, h.keepsAttempt(request))
	return h.async.awaitFor(r, join.group, waitHold+h.m.timing.reservationLife, func(ctx context.Context) (continuation, error) {
		switch turn, err := h.awaitTurn(ctx, join, name, self); turn {
		case goIn:
			return h.letIn, err
		case goOut:
			return h.async.leave(join.group, join.memberID, again), err
		default:
			return again, err
		}
	}, func(r *proxy.Request, denial int16) proxy.Verdict {
		if denial != 0 {
			return r.Answer(join.refusal(gate.Refusal{Code: denial}))
		}
		return r.Answer(join.refusal(tryAgain()))
	})
}

// joinAgain ends a hold with an error that clients do not count as a failure.
func joinAgain(join join, sameAttempt bool) continuation {
	return func(r *proxy.Request) proxy.Verdict {
		reply := join.refusal(gate.Refusal{Code: kerr.UnknownMemberID.Code}).(*kmsg.JoinGroupResponse)
		if reply.MemberID = ""; sameAttempt {
			reply.ErrorCode = kerr.MemberIDRequired.Code
		}
		return r.Answer(reply)
	}
}

// letIn keeps the consumer's place until the broker has made it a member.
func (h *waitHandler) letIn(r *proxy.Request) proxy.Verdict {
	watch(r, func(_ string, err error) {
		if err != nil {
			return
		}
		if h.stopWaiting(); h.faust != nil {
			h.faust.joined = time.Now()
		}
	})
	return proxy.Forward
}

// turn is what a consumer that asks to join is to do.
type turn int

const (
	stayOut turn = iota
	goIn
	// goOut is for a member, which the broker would otherwise wait for.
	goOut
)

// awaitTurn gives stayOut only when the join can be held no longer. A member has
// its place among the waiters before it leaves, so that no standby gets in ahead of it.
func (h *waitHandler) awaitTurn(ctx context.Context, join join, name string, self overrides.Waiter) (turn, error) {
	for deadline := time.Now().Add(min(join.hold, waitHold)); !h.conn.ClientHungUp(); {
		now, err := h.m.turnOf(ctx, join, name)
		if err == nil && now != goIn {
			err = h.m.overrides.AddWaiter(ctx, name, self)
		}
		if now != stayOut || err != nil {
			return now, err
		}
		if !wake.Pause(ctx, 2*h.m.timing.poll) || time.Now().After(deadline) {
			break
		}
		select {
		case <-h.m.draining:
			return stayOut, nil
		default:
		}
	}
	return stayOut, nil
}

func (m *manager) turnOf(ctx context.Context, join join, name string) (turn, error) {
	waiters, paused, failover := m.overrides.Ranked(join.group), m.overrides.Withholds(join.group), m.catalog.IsFailover(join.group)
	due := !paused && (m.catalog.Ordered(join.group) == nil || len(waiters) == 0 || waiters[0].Name == name)
	if due && !failover {
		return goIn, nil // an exclusive group refuses a second member by itself
	} else if !due && join.memberID == "" && join.instance == "" {
		return stayOut, nil
	}
	described, err := groups.DescribeConsumers(ctx, m.cluster.Kafka(), join.group)
	if err != nil {
		return stayOut, err
	}
	var present []membership.Member
	for _, member := range described.Members {
		present = append(present, membership.Member{ID: member.ID, Instance: member.Instance})
	}
	known, _, _ := m.members.Read(join.group)
	_, listed := described.Find(join.memberID)
	restarted := join.instance != "" && slices.ContainsFunc(present, func(member membership.Member) bool { return member.Instance == join.instance })
	switch {
	case listed && (paused || failover && known.First(present).ID != join.memberID):
		return goOut, nil
	case listed || restarted || due && len(present) == 0 && !m.members.FirstIsOverHTTP(join.group):
		return goIn, nil
	}
	return stayOut, nil
}
