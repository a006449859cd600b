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
	"penstock/proxy"
)

const (
	// outsideHold is how long a join from outside is held before it is sent again.
	// Faust cannot stop while it waits for the reply.
	outsideHold = 10 * time.Second
	// faustGrace is how long a Faust worker is left to begin new joins. See joinAgain.
	faustGrace = time.Minute
)

// outside is the interceptor that keeps consumers with an opaque assignor out of
// a group for as long as they are to have no partitions. One that gets in too
// early is taken out again at the leader's SyncGroup.
type outside struct{ *Manager }

func (o outside) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.JoinGroup && o.anySteered.Load() {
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
	decoded, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	request := decoded.(*kmsg.JoinGroupRequest)
	assignor, _ := opaqueAssignors().Get(h.log.State(), request.Group)
	at := slices.IndexFunc(request.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return assignor != nil && p.Name == *assignor })
	if at < 0 {
		return proxy.Forward
	}
	offered := groups.ReadSubscription(request.Protocols[at].Metadata)
	if len(offered.Owned) > 0 {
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
	again := joinAgain(join, request.Version >= 4 && time.Since(h.since) > faustGrace && offered.AssignedFaust(*assignor))
	return h.awaitFor(r, join.group, outsideHold+h.timing.ticketLife, func(ctx context.Context) (sequel, error) {
		if admitted, err := h.awaitTurn(ctx, join, name, self); !admitted {
			return again, err
		}
		return h.letIn, nil
	}, func(r *proxy.Request, denial int16) proxy.Verdict {
		if denial != 0 {
			return r.Answer(join.refusal(gate.Refusal{Code: denial}))
		}
		return r.Answer(join.refusal(tryAgain()))
	})
}

// joinAgain ends a hold with an error that clients do not count as a failure.
//
// A Faust worker fetches nothing between two assignments, and once that has lasted
// for broker_max_poll_interval it never begins another join. So it is kept within
// the one that it is in, by being asked for a member id again and again. The price
// is that it then cannot stop in order.
func joinAgain(join join, sameAttempt bool) sequel {
	return func(r *proxy.Request) proxy.Verdict {
		reply := join.refusal(gate.Refusal{Code: kerr.UnknownMemberID.Code}).(*kmsg.JoinGroupResponse)
		if reply.MemberID = ""; sameAttempt {
			reply.ErrorCode = kerr.MemberIDRequired.Code
		}
		return r.Answer(reply)
	}
}

// letIn keeps the consumer's place until the broker has made it a member. One
// that joins a paused group is about to be taken out, and will need the place.
func (h *joinHolder) letIn(r *proxy.Request) proxy.Verdict {
	watch(r, func(_ string, err error) {
		if err == nil && !h.withholds(h.group) {
			h.leaveLine()
		}
	})
	return proxy.Forward
}

// awaitTurn reports whether the consumer's turn came while its join could be held.
func (h *joinHolder) awaitTurn(ctx context.Context, join join, name string, self waiter) (bool, error) {
	for deadline := time.Now().Add(min(join.hold, outsideHold)); !h.conn.ClientHungUp(); {
		admitted, err := h.mayJoin(ctx, join, name)
		if err == nil && (!admitted || h.withholds(join.group)) {
			err = h.addWaiter(ctx, name, self)
		}
		if admitted || err != nil {
			return admitted, err
		}
		select {
		case <-h.draining:
			wake.Pause(ctx, h.timing.poll) // clients try again at once
			return false, nil
		default:
		}
		if time.Now().After(deadline) || !wake.Pause(ctx, 2*h.timing.poll) {
			break
		}
	}
	return false, nil
}

func (m *Manager) mayJoin(ctx context.Context, join join, name string) (bool, error) {
	line := m.line(join.group)
	// An exclusive group refuses a second member by itself.
	due := !m.withholds(join.group) && (m.ordered(join.group) == nil || len(line) == 0 || line[0].name == name)
	if due && !m.isFailover(join.group) || !due && join.memberID == "" && join.instance == "" {
		return due, nil
	}
	roster, err := groups.Members(ctx, m.cluster.Kafka(), join.group)
	// The broker would wait for a member that it lists, which is taken out in the round if need be.
	listed := slices.ContainsFunc(roster.Members, func(member groups.Member) bool {
		return member.ID == join.memberID || join.instance != "" && member.Instance == join.instance
	})
	return err == nil && (listed || due && len(roster.Members) == 0 && !m.firstIsOverHTTP(join.group)), err
}
