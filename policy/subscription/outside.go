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
	"penstock/proxy"
)

// outsideHold is how long a join from outside is held before it is sent again.
// Faust cannot stop while it waits for the reply.
const outsideHold = 10 * time.Second

// outside is the interceptor that keeps consumers with an opaque assignor out of
// a group for as long as they are to have no partitions. If one gets in too
// early, the leader's SyncGroup is stopped: see leaderMustLeave.
type outside struct{ *Manager }

func (o outside) Wants(key kmsg.Key) proxy.Interest {
	if (key == kmsg.JoinGroup || key == kmsg.OffsetFetch) && o.anySteered.Load() {
		return proxy.Whole
	}
	return proxy.Ignore
}

func (o outside) Open(conn *proxy.Conn) proxy.Handler {
	return &joinHolder{parking: o.newParking(conn, o.waits)}
}

// joinHolder holds the joins of one connection, which waits for one group at a time.
type joinHolder struct {
	parking
	group string
	// name is that of the connection's place among the group's waiters.
	name  string
	since time.Time
	// lapse gives up the place of a client that has stopped asking.
	lapse *time.Timer
	// faust is nil unless the client is a Faust worker that has had an assignment.
	faust *faustWorker
}

func (h *joinHolder) Close() { h.leaveLine() }

func (h *joinHolder) leaveLine() {
	if h.name != "" {
		h.lapse.Stop()
		h.dropWaiter(h.name)
	}
	h.group, h.name = "", ""
}

func (h *joinHolder) Request(r *proxy.Request) proxy.Verdict {
	if verdict, parked := h.resume(r); parked {
		return verdict
	}
	if r.Key() == kmsg.OffsetFetch {
		return h.delayOffsets(r)
	}
	decoded, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	request := decoded.(*kmsg.JoinGroupRequest)
	if len(request.Protocols) == 1 && groups.ReadSubscription(request.Protocols[0].Metadata).AssignedFaust(request.Protocols[0].Name) {
		h.faust = &faustWorker{group: request.Group}
	}
	assignor, _ := opaqueAssignors().Get(h.log.State(), request.Group)
	at := slices.IndexFunc(request.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return assignor != nil && p.Name == *assignor })
	if at < 0 {
		return proxy.Forward
	}
	if len(groups.ReadSubscription(request.Protocols[at].Metadata).Owned) > 0 {
		return proxy.Forward // it would go on reading outside
	}
	if request.Group != h.group {
		h.leaveLine()
		name := noteName(request.Group, rand.Text())
		h.group, h.name, h.since = request.Group, name, time.Now()
		h.lapse = time.AfterFunc(time.Hour, func() { h.dropWaiter(name) })
	}
	join, name := classicJoin(request), h.name
	h.lapse.Reset(outsideHold + 2*h.timing.ticketLife)
	who := newMember(h.conn, r, join.memberID, join.instance)
	self := waiter{Client: who.Client, Address: who.Address, Instance: join.instance, WasMember: join.memberID != ""}
	again := joinAgain(join, h.keepsAttempt(request))
	return h.awaitFor(r, join.group, outsideHold+h.timing.ticketLife, func(ctx context.Context) (sequel, error) {
		switch turn, err := h.awaitTurn(ctx, join, name, self); turn {
		case goIn:
			return h.letIn, err
		case goOut:
			return h.leave(join.group, join.memberID, again), err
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
func joinAgain(join join, sameAttempt bool) sequel {
	return func(r *proxy.Request) proxy.Verdict {
		reply := join.refusal(gate.Refusal{Code: kerr.UnknownMemberID.Code}).(*kmsg.JoinGroupResponse)
		if reply.MemberID = ""; sameAttempt {
			reply.ErrorCode = kerr.MemberIDRequired.Code
		}
		return r.Answer(reply)
	}
}

// letIn keeps the consumer's place until the broker has made it a member.
func (h *joinHolder) letIn(r *proxy.Request) proxy.Verdict {
	watch(r, func(_ string, err error) {
		if err != nil {
			return
		}
		if h.leaveLine(); h.faust != nil {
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
// its place in the line before it leaves, so that no standby gets in ahead of it.
func (h *joinHolder) awaitTurn(ctx context.Context, join join, name string, self waiter) (turn, error) {
	for deadline := time.Now().Add(min(join.hold, outsideHold)); !h.conn.ClientHungUp(); {
		now, err := h.turnOf(ctx, join, name)
		if err == nil && now != goIn {
			err = h.addWaiter(ctx, name, self)
		}
		if now != stayOut || err != nil {
			return now, err
		}
		if !wake.Pause(ctx, 2*h.timing.poll) || time.Now().After(deadline) {
			break
		}
		select {
		case <-h.draining:
			return stayOut, nil
		default:
		}
	}
	return stayOut, nil
}

func (m *Manager) turnOf(ctx context.Context, join join, name string) (turn, error) {
	line, paused, failover := m.line(join.group), m.withholds(join.group), m.isFailover(join.group)
	due := !paused && (m.ordered(join.group) == nil || len(line) == 0 || line[0].name == name)
	if due && !failover {
		return goIn, nil // an exclusive group refuses a second member by itself
	} else if !due && join.memberID == "" && join.instance == "" {
		return stayOut, nil
	}
	roster, err := groups.Members(ctx, m.cluster.Kafka(), join.group)
	if err != nil {
		return stayOut, err
	}
	var present []membership.Member
	for _, member := range roster.Members {
		present = append(present, membership.Member{ID: member.ID, Instance: member.Instance})
	}
	known, _, _ := m.register.read(join.group)
	_, listed := roster.Find(join.memberID)
	restarted := join.instance != "" && slices.ContainsFunc(present, func(member membership.Member) bool { return member.Instance == join.instance })
	switch {
	case listed && (paused || failover && known.First(present).ID != join.memberID):
		return goOut, nil
	case listed || restarted || due && len(present) == 0 && !m.firstIsOverHTTP(join.group):
		return goIn, nil
	}
	return stayOut, nil
}
