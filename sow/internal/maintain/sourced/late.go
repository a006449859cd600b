package sourced

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/worker"
)

// A record that is earlier than a whole value is merely outdated. One that is earlier than a delta has fields that the
// row should keep. So it is applied, and after it the key's later records once more, read again from the sources: a merge
// patch that is applied twice gives what its second time alone would.
const (
	maxLookBackOffsets, maxLookBackBytes = 100_000, 32 << 20
	// lookBackPause is how much later than one that was too late a record must be, in milliseconds, to be worth a try.
	lookBackPause = 1000
)

var errTooLate = errors.New("deltas with later timestamps, from other partitions, have changed the row, and this record came too " +
	"late to be put before them; write it again, or rebuild the table. Records that have the same Kafka key keep their order")

// lookBack is the sources' latest records, as read again for one step.
type lookBack struct {
	// byKey has those from a time on, and is nil until some are read. No record before tooEarly can have them.
	byKey          map[string][]update
	from, tooEarly int64
}

// insertLate makes row the one that an update leads to, which is earlier than the delta that made current.
func (m *maintainer) insertLate(ctx context.Context, row *kgo.Record, u update, current *keyState) (_ *keyState, invalid, err error) {
	if err := m.lookBackTo(ctx, u.Time); err != nil {
		return nil, nil, err
	}
	partition := m.run.Out.PartitionOf(u.key)
	known := slices.DeleteFunc(slices.Clone(m.lookBack.byKey[current.key]), func(other update) bool {
		return !m.applied.Includes(other.record, other.key, partition) && (m.draft == nil || !m.draft.isCovered(other))
	})
	if u.Time < m.lookBack.from || !slices.ContainsFunc(known, func(other update) bool { return other.Position == current.Position }) {
		return nil, errTooLate, nil
	}
	ordered := inOrder(append(known, u))
	at := slices.IndexFunc(ordered, func(other update) bool { return other.Position == u.Position })
	// The row as it is stands in for the one that came before the update, and so competes with nothing.
	state, ties := &keyState{key: current.key, Origin: applied.Origin{Kind: applied.Merged}, details: &details{value: current.detailsOrZero().value, ownTTL: current.detailsOrZero().ownTTL}}, len(m.ties)
	state.Source = applied.UnknownSource
	if state, invalid = m.makeRow(row, ordered[at], state); invalid != nil {
		return nil, invalid, nil
	}
	for _, later := range ordered[at+1:] {
		var again kgo.Record
		// One that has no effect now had none, or went to the errors topic, when it was first read.
		if next, invalid := m.makeRow(&again, later, state); invalid == nil {
			*row, state = again, next
		}
	}
	m.ties = m.ties[:ties]
	if state.Position != current.Position && compareVersions(state.detailsOrZero().version, current.detailsOrZero().version) <= 0 {
		return nil, errTooLate, nil // the deltas no longer fit
	}
	for i := max(at, 1); i <= min(at+1, len(ordered)-1); i++ {
		if ordered[i].Ties(ordered[i-1].Origin) {
			m.ties = append(m.ties, tie{key: current.key, loser: ordered[i-1].Position, winner: ordered[i].Position})
		}
	}
	return state, nil, nil
}

// inOrder sorts one key's updates from the earliest to the latest, and gives them their times as origins.
func inOrder(updates []update) []update {
	slices.SortFunc(updates, func(a, b update) int { return applied.ByPosition(a.Position, b.Position) })
	for i := 1; i < len(updates); i++ {
		if updates[i].Partition == updates[i-1].Partition {
			updates[i].Time = max(updates[i].Time, updates[i-1].Time)
		}
	}
	slices.SortStableFunc(updates, func(a, b update) int { return cmp.Compare(a.Time, b.Time) })
	return updates
}

// lookBackTo reads the sources again from a time on, unless that is too much.
func (m *maintainer) lookBackTo(ctx context.Context, from int64) error {
	if m.lookBack.byKey != nil && from >= m.lookBack.from || from < m.lookBack.tooEarly {
		return nil
	}
	spans, offsets, err := m.spansFrom(ctx, from)
	if err != nil {
		return err
	}
	byKey, bytes := map[string][]update{}, 0
	if err = errTooLate; offsets <= maxLookBackOffsets {
		err = m.session.Reread(ctx, spans, func(record *kgo.Record) error {
			if bytes += worker.Size(record) + worker.RecordOverhead; bytes > maxLookBackBytes {
				return errTooLate
			} else if m.isForAnother(record) {
				return nil
			}
			u, invalid, err := m.parse(ctx, headers.CloneRecord(record))
			if invalid == nil && err == nil {
				byKey[string(u.key)] = append(byKey[string(u.key)], u)
			}
			return err
		})
	}
	if errors.Is(err, errTooLate) {
		m.lookBack.tooEarly = from + lookBackPause
		return nil
	}
	m.lookBack.byKey, m.lookBack.from = byKey, from
	return err
}

// spansFrom gives what the sources have from a time on, as far as the table may have got by the end of the step.
func (m *maintainer) spansFrom(ctx context.Context, from int64) (spans []job.Span, offsets int64, _ error) {
	var names []string
	for _, source := range m.session.Sources {
		names = append(names, source.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	listed, err := m.run.Cluster.Admin().ListOffsetsAfterMilli(ctx, from, names...)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, 0, err
	}
	for partition, to := range m.applied.Ends(m.in) {
		if m.draft != nil {
			to = max(to, m.draft.coveredEnd(partition))
		}
		if first, found := listed.Lookup(names[partition.Source], partition.Number); found && first.Offset >= 0 && first.Offset < to {
			spans = append(spans, job.Span{Source: int(partition.Source), Partition: partition.Number, From: first.Offset, To: to})
			offsets += to - first.Offset
		}
	}
	return spans, offsets, nil
}
