package maintain

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
)

var (
	errOutdated = errors.New("the row has a higher version, or a later timestamp")
	errChanged  = errors.New("the row is not the one that the delete was meant for")
)

// update is a source record, as far as it can be understood without its row.
type update struct {
	record *kgo.Record
	// json is nil for a null value.
	json []byte
	// key is the row's, and ownKey the record's as expressions see it.
	key, ownKey []byte
	op          string
	// condition is nil but for a delete of one certain row.
	condition *condition
	origin
}

func (u update) deletes() bool { return u.json == nil || u.op == OpDelete }

// resolve makes row the one that an update leads to, and gives what its key has then. fault says why it leads to none.
func (s *sourced) resolve(ctx context.Context, row *kgo.Record, u update) (state *remembered, fault, err error) {
	held := s.memory.rows[string(u.key)]
	if held != nil && held.kind == merged && u.precedes(held.origin) {
		// Where the deltas are out of reach, versions can still tell.
		if state, fault, err = s.insert(ctx, row, u, held); s.Version == nil || !errors.Is(fault, errTooLate) {
			return state, fault, err
		}
	}
	old := s.memory.asOf(held, u.record.Timestamp.UnixMilli())
	if state, fault = s.change(row, u, held); fault == nil && u.deletes() && u.condition == nil && (old == nil || !old.isLive()) {
		s.count(&s.counts.Unmatched, s.Metrics.Unmatched)
	}
	return state, fault, nil
}

// contest reports whether an update loses to what its key has had. That is errOutdated, unless the update has the highest
// version and came before a delete that had none: had they been read in order, that would have left this version behind.
// So row is made the tombstone that does.
func (s *sourced) contest(row *kgo.Record, from *origin, u update, old *remembered, version expr.Value) (lost bool, _ error) {
	switch outranked := s.outranks(old, u, version); {
	case old != nil && old.nulledAfter(u, version):
		s.count(&s.counts.Outdated, s.Metrics.Outdated)
		if *from = old.origin; old.kind != nulled {
			*from = origin{sourceRecord: old.sourceRecord, time: old.nulledAt, since: old.nulledAt, kind: nulled}
		}
		makeTombstone(row, version)
		return true, nil
	case !outranked:
		return false, nil
	case s.Version != nil && version.IsNull():
		s.memory.noteNulled(old.key, u.time)
	}
	return true, errOutdated
}

// nulledAfter reports whether an update has a higher version than r, but is earlier than a delete that had none.
func (r *remembered) nulledAfter(u update, version expr.Value) bool {
	higher := !version.IsNull() && (r.more().version.IsNull() || compareVersions(version, r.more().version) > 0)
	return higher && u.precedes(r.origin) && (r.kind == nulled || u.time < r.nulledAt)
}

// outranks reports whether what a key has, which may be nil, stays in spite of an update. It notes a tie.
func (s *sourced) outranks(old *remembered, u update, version expr.Value) bool {
	if old == nil {
		return false
	}
	if order := compareVersions(version, old.more().version); order < 0 || order > 0 && old.kind != nulled {
		return order < 0
	}
	late := u.precedes(old.origin)
	if u.ties(old.origin) && (old.isLive() || !u.deletes()) {
		t := tie{key: old.key, loser: old.sourceRecord, winner: u.sourceRecord}
		if late {
			t.loser, t.winner = t.winner, t.loser
		}
		s.ties = append(s.ties, t)
	}
	return late
}
