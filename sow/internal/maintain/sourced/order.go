package sourced

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/rowheader"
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
	condition *rowheader.Condition
	applied.Origin
}

func (u update) isDelete() bool { return u.json == nil || u.op == rowheader.OpDelete }

// resolve makes row the one that an update leads to, and gives what its key has then. invalid says why it leads to none.
func (m *maintainer) resolve(ctx context.Context, row *kgo.Record, u update) (state *keyState, invalid, err error) {
	current, err := m.states.get(u.key, u.Time)
	if err != nil {
		return nil, nil, err
	}
	if current != nil && current.Kind == applied.Merged && u.Precedes(current.Origin) {
		// Where the deltas are out of reach, versions can still tell.
		if state, invalid, err = m.insertLate(ctx, row, u, current); m.table.Version == nil || !errors.Is(invalid, errTooLate) {
			return state, invalid, err
		}
	}
	old := m.states.asOf(current, u.record.Timestamp.UnixMilli())
	if state, invalid = m.makeRow(row, u, current); invalid == nil && u.isDelete() && u.condition == nil && (old == nil || !old.IsLive()) {
		m.count(&m.counts.Unmatched, m.run.Metrics.Unmatched)
	}
	return state, invalid, nil
}

// checkOrder reports whether an update loses to what its key has had. That is errOutdated, unless the update has the highest
// version and came before a delete that had none: had they been read in order, that would have left this version behind.
// So row is made the tombstone that does.
func (m *maintainer) checkOrder(row *kgo.Record, from *applied.Origin, u update, old *keyState, version expr.Value) (lost bool, _ error) {
	switch outdated := m.isOutdated(old, u, version); {
	case old != nil && old.isDeletedAfter(u, version):
		m.count(&m.counts.Outdated, m.run.Metrics.Outdated)
		if *from = old.Origin; old.Kind != applied.Unversioned {
			*from = applied.Origin{Position: old.Position, Time: old.UnversionedAt, DeletedAt: old.UnversionedAt, Kind: applied.Unversioned}
		}
		makeTombstone(row, version)
		return true, nil
	case !outdated:
		return false, nil
	case m.table.Version != nil && version.IsNull():
		m.states.setUnversionedDelete(old.key, u.Time)
	}
	return true, errOutdated
}

// isDeletedAfter reports whether an update has a higher version than k, but is earlier than a delete that had none.
func (k *keyState) isDeletedAfter(u update, version expr.Value) bool {
	higher := !version.IsNull() && (k.detailsOrZero().version.IsNull() || compareVersions(version, k.detailsOrZero().version) > 0)
	return higher && u.Precedes(k.Origin) && (k.Kind == applied.Unversioned || u.Time < k.UnversionedAt)
}

// isOutdated reports whether what a key has, which may be nil, stays in spite of an update. It notes a tie.
func (m *maintainer) isOutdated(old *keyState, u update, version expr.Value) bool {
	if old == nil {
		return false
	}
	if order := compareVersions(version, old.detailsOrZero().version); order < 0 || order > 0 && old.Kind != applied.Unversioned {
		return order < 0
	}
	late := u.Precedes(old.Origin)
	if u.Ties(old.Origin) && (old.IsLive() || !u.isDelete()) {
		t := tie{key: old.key, loser: old.Position, winner: u.Position}
		if late {
			t.loser, t.winner = t.winner, t.loser
		}
		m.ties = append(m.ties, t)
	}
	return late
}

// isUnread reports whether the row that a condition names would replace old, which may be nil, and so has not been read yet.
func isUnread(row *rowheader.Condition, old *keyState) bool {
	return old == nil || cmp.Or(compareVersions(row.Version, old.detailsOrZero().version), cmp.Compare(row.Written, old.Time)) > 0
}
