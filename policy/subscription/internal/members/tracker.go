package members

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/groups/catalog"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/overrides"
	"penstock/policy/subscription/internal/pool"
	"penstock/policy/subscription/internal/report"
)

// Tracker keeps the control log in step with the broker. None of it is needed
// for safety, so work that fails or finds the pool full is dropped: the next
// heartbeat or sweep does it again, and a reservation lapses by itself.
type Tracker struct {
	Store     *Store
	Presence  *Presence
	Catalog   *catalog.Catalog
	Overrides *overrides.Store
	Pool      *pool.Pool
	Logger    *report.Logger
	// Poll is the time between two requests to the broker.
	Poll time.Duration

	// expiring has the groups from which this proxy is removing a silent consumer over HTTP.
	expiring sync.Map
}

// Confirm records a member whose join has succeeded.
func (t *Tracker) Confirm(group string, member membership.Member) {
	t.Pool.Start(func(ctx context.Context) {
		_, err := t.Record(ctx, group, member)
		t.Logger.Failure(group, err)
	})
}

// Refresh records a member that has sent a heartbeat, if it is new to the
// control log, has moved to this proxy, or is being probed.
func (t *Tracker) Refresh(group, memberID string) {
	self, ok := t.Store.log.Self()
	known, _, err := t.Store.Read(group)
	if !ok || err != nil {
		return
	}
	entry, recorded := known.Find(memberID)
	if recorded && entry.Proxy == string(self) && !entry.Probed() || !recorded && known.Full() {
		return
	}
	member, done := t.Presence.beginWrite(group, memberID)
	if done == nil {
		return
	}
	started := t.Pool.Start(func(ctx context.Context) {
		found, err := t.Record(ctx, group, member)
		done(found.Described.NonConsumer)
		t.Logger.Failure(group, err)
		if _, listed := found.Described.Find(memberID); listed && err == nil {
			t.answerProbes(group) // one that came during the write found the member busy
		}
		switch rule := t.Catalog.Ordered(group); {
		case err != nil || recorded || len(found.Listed) <= 1 || rule == nil || !rule.Enforced():
		case rule.Type == subscriptions.Exclusive:
			t.Logger.Write(zap.WarnLevel, "an exclusive group has several members; they stay, and no other joins until all have gone",
				zap.String("group", group), zap.Object("member", report.Member(member)), zap.Int("members", len(found.Listed)))
		default:
			t.Logger.Failure(group, t.Overrides.RequestRebalance(ctx, group))
		}
	})
	if !started {
		done(false)
	}
}

// Record writes a member to the control log. A broker answers a JoinGroup
// before it can describe a new group, so a reservation stays until it does.
func (t *Tracker) Record(ctx context.Context, group string, member membership.Member) (last Observed, err error) {
	for {
		var unlisted bool
		err = t.Store.Update(ctx, group, func(found Observed) membership.Group {
			last, member.Proxy = found, found.Self
			next := found.Group.Confirm(found.View, member, t.Presence.Alive(group, member.ID))
			unlisted = next.Holds(member.Reservation)
			return next
		})
		if err != nil || !unlisted {
			return last, err
		}
		if !wake.Pause(ctx, t.Poll) {
			return last, ctx.Err()
		}
	}
}

// Release gives back a reservation whose join has certainly added no member.
func (t *Tracker) Release(group, reservation string) {
	if known, _, _ := t.Store.Read(group); known.Holds(reservation) {
		t.Prune(group, reservation)
	}
}

// Prune removes a group's departed members, and a finished reservation if one is given.
func (t *Tracker) Prune(group, finished string) {
	t.Pool.Start(func(ctx context.Context) { t.Logger.Failure(group, t.reconcile(ctx, group, finished)) })
}

func (t *Tracker) reconcile(ctx context.Context, group, finished string) error {
	return t.Store.Update(ctx, group, func(found Observed) membership.Group { return found.Group.Reconcile(found.View, finished) })
}

// AnswerProbes answers for the live members that a newcomer has probed,
// so that its refusal need not wait for their next heartbeat.
func (t *Tracker) AnswerProbes(change control.Change) {
	for _, key := range change.Keys {
		if group, ours := strings.CutPrefix(key, KeyPrefix); ours {
			t.answerProbes(group)
		}
	}
}

func (t *Tracker) answerProbes(group string) {
	known, _, _ := t.Store.Read(group)
	if slices.ContainsFunc(known, membership.Member.OverHTTP) {
		t.Store.ages(group, known.AgeKeys()) // a heartbeat ages from when it is first seen
	}
	for _, member := range known {
		if member.Probed() && t.Presence.Alive(group, member.ID) {
			t.Refresh(group, member.ID)
		}
	}
}

// Sweep removes members that went without a word, and those of groups that have
// lost their rule. A proxy sweeps up after its own members and dead proxies'.
func (t *Tracker) Sweep(ctx context.Context) {
	rules := t.Catalog.Current().Rules
	t.Presence.prune(rules)
	t.Store.forgetDeleted()
	self, ok := t.Store.log.Self()
	if !ok {
		return
	}
	state := t.Store.log.State()
	for key, entry := range state.Range(KeyPrefix) {
		group := strings.TrimPrefix(key, KeyPrefix)
		known, err := membership.Decode(entry.Value)
		unheard := func(member membership.Member) bool {
			if member.Proxy == string(self) {
				return member.Reservation != "" || !t.Presence.Alive(group, member.ID)
			}
			return len(rules) > 0 && !state.Alive(control.ProxyID(member.Proxy))
		}
		if own := func(member membership.Member) bool { return member.Proxy == string(self) }; t.Catalog.IsFailover(group) && slices.ContainsFunc(known, own) {
			t.Logger.Failure(group, t.Overrides.RequestRebalance(ctx, group))
		}
		switch {
		case ctx.Err() != nil:
			return
		case !slices.ContainsFunc(known, unheard):
		case rules.Match(group) != nil || slices.ContainsFunc(known, func(member membership.Member) bool { return member.Reservation != "" }):
			err = t.reconcile(ctx, group, "")
		default:
			_, err = t.Store.replace(ctx, group, entry.Generation, known, slices.DeleteFunc(slices.Clone(known), unheard))
		}
		t.Logger.Failure(group, err)
	}
}

// ExpireSilent removes the consumers over HTTP whose sessions have run out.
func (t *Tracker) ExpireSilent() {
	if _, acting := t.Store.log.Self(); !acting {
		return
	}
	for key, entry := range t.Store.log.State().Range(KeyPrefix) {
		if !strings.Contains(entry.Value, `"beat":`) {
			continue // decoding every group each second would cost more than all the rest
		}
		group := strings.TrimPrefix(key, KeyPrefix)
		if known, _ := membership.Decode(entry.Value); known.HasExpired(t.Store.ages(group, known.AgeKeys())) {
			t.expire(group)
		}
	}
}

// expire does not wait for the group's coordinator, and asks it one thing at a time.
func (t *Tracker) expire(group string) {
	if _, busy := t.expiring.LoadOrStore(group, true); busy {
		return
	}
	started := t.Pool.Start(func(ctx context.Context) {
		defer t.expiring.Delete(group)
		t.Logger.Failure(group, t.reconcile(ctx, group, ""))
	})
	if !started {
		t.expiring.Delete(group)
	}
}
