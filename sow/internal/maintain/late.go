package maintain

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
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

// insert makes row the one that an update leads to, which is earlier than the delta that made held.
func (s *sourced) insert(ctx context.Context, row *kgo.Record, u update, held *remembered) (_ *remembered, fault, err error) {
	if err := s.lookBackTo(ctx, u.time); err != nil {
		return nil, nil, err
	}
	partition := s.partitionOf(u.key)
	known := slices.DeleteFunc(slices.Clone(s.past.byKey[held.key]), func(other update) bool { return !s.applied.includes(other, partition) })
	if u.time < s.past.from || !slices.ContainsFunc(known, func(other update) bool { return other.sourceRecord == held.sourceRecord }) {
		return nil, errTooLate, nil
	}
	ordered := inOrder(append(known, u))
	at := slices.IndexFunc(ordered, func(other update) bool { return other.sourceRecord == u.sourceRecord })
	// The row as it is stands in for the one that came before the update, and so competes with nothing.
	state, ties := &remembered{key: held.key, origin: origin{kind: merged}, details: &details{value: held.more().value, ownTTL: held.more().ownTTL}}, len(s.ties)
	state.source = unknownSource
	if state, fault = s.change(row, ordered[at], state); fault != nil {
		return nil, fault, nil
	}
	for _, later := range ordered[at+1:] {
		var again kgo.Record
		// One that has no effect now had none, or went to the errors topic, when it was first read.
		if next, fault := s.change(&again, later, state); fault == nil {
			*row, state = again, next
		}
	}
	s.ties = s.ties[:ties]
	if state.sourceRecord != held.sourceRecord && compareVersions(state.more().version, held.more().version) <= 0 {
		return nil, errTooLate, nil // the deltas no longer fit
	}
	for i := max(at, 1); i <= min(at+1, len(ordered)-1); i++ {
		if ordered[i].ties(ordered[i-1].origin) {
			s.ties = append(s.ties, tie{key: held.key, loser: ordered[i-1].sourceRecord, winner: ordered[i].sourceRecord})
		}
	}
	return state, nil, nil
}

// inOrder sorts one key's updates from the earliest to the latest, and gives them their times as origins.
func inOrder(updates []update) []update {
	slices.SortFunc(updates, func(a, b update) int { return byPlace(a.sourceRecord, b.sourceRecord) })
	for i := 1; i < len(updates); i++ {
		if updates[i].sourcePartition == updates[i-1].sourcePartition {
			updates[i].time = max(updates[i].time, updates[i-1].time)
		}
	}
	slices.SortStableFunc(updates, func(a, b update) int { return cmp.Compare(a.time, b.time) })
	return updates
}

// lookBackTo reads the sources again from a time on, unless that is too much.
func (s *sourced) lookBackTo(ctx context.Context, from int64) error {
	if s.past.byKey != nil && from >= s.past.from || from < s.past.tooEarly {
		return nil
	}
	spans, offsets, err := s.spansFrom(ctx, from)
	if err != nil {
		return err
	}
	byKey, bytes := map[string][]update{}, 0
	if err = errTooLate; offsets <= maxLookBackOffsets {
		err = s.session.Reread(ctx, spans, func(record *kgo.Record) error {
			if bytes += size(record) + recordOverhead; bytes > maxLookBackBytes {
				return errTooLate
			} else if s.isForAnother(record) {
				return nil
			}
			u, fault, err := s.read(ctx, detach(record))
			if fault == nil && err == nil {
				byKey[string(u.key)] = append(byKey[string(u.key)], u)
			}
			return err
		})
	}
	if errors.Is(err, errTooLate) {
		s.past.tooEarly = from + lookBackPause
		return nil
	}
	s.past.byKey, s.past.from = byKey, from
	return err
}

// spansFrom gives what the sources have from a time on, as far as the table may have got by the end of the step.
func (s *sourced) spansFrom(ctx context.Context, from int64) (spans []job.Span, offsets int64, _ error) {
	var names []string
	for _, source := range s.session.Sources {
		names = append(names, source.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	listed, err := s.Cluster.Admin().ListOffsetsAfterMilli(ctx, from, names...)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, 0, err
	}
	for partition, to := range s.applied.ends(s.in) {
		if first, found := listed.Lookup(names[partition.source], partition.number); found && first.Offset >= 0 && first.Offset < to {
			spans = append(spans, job.Span{Source: int(partition.source), Partition: partition.number, From: first.Offset, To: to})
			offsets += to - first.Offset
		}
	}
	return spans, offsets, nil
}
