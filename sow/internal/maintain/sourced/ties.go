package sourced

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/rowheader"
)

// tieHeader numbers the ties of a build in the errors topic, so that their count outlasts a crash.
const tieHeader = "penstock-tie"

// maxReadThrough is the most offsets between two losers for which one fetch is cheaper than two.
const maxReadThrough = 1000

// tie is two records of one key, in different partitions, that have the same timestamp.
type tie struct {
	key           string
	loser, winner applied.Position
}

// reportTies gives the errors topic each loser, before any row that replaces one is written.
func (m *maintainer) reportTies(ctx context.Context, add func(*kgo.Record)) error {
	ties := slices.DeleteFunc(m.ties, func(t tie) bool { return m.applied.RejectedEarlier(t.loser) })
	if m.ties = nil; len(ties) == 0 {
		return nil
	}
	waiting := make(map[applied.Position]tie, len(ties))
	for _, t := range ties {
		waiting[t.loser] = t
	}
	report := func(record *kgo.Record, remark string) {
		t, lost := waiting[m.applied.PositionOf(record)]
		if !lost {
			return
		}
		delete(waiting, t.loser)
		m.count(&m.counts.Ties, m.run.Metrics.Ties)
		record = headers.CloneRecord(record)
		rejection := m.run.Out.Rejection(record, fmt.Errorf(
			"a tie: the key %.100q has a record with the same timestamp at offset %d of partition %d of %s, which counts as the later%s",
			t.key, t.winner.Offset, t.winner.Number, m.session.Sources[t.winner.Source].Name, remark))
		rowheader.Add(rejection, tieHeader, strconv.AppendInt(nil, m.counts.Ties, 10))
		add(rejection)
	}
	for _, record := range m.in {
		report(record, "")
	}
	// The key states hold no records, so a loser of an earlier step is read again.
	var spans []job.Span
	losers := slices.SortedFunc(maps.Keys(waiting), applied.ByPosition)
	for i, loser := range losers {
		if i == 0 || loser.Partition != losers[i-1].Partition || loser.Offset > losers[i-1].Offset+maxReadThrough {
			spans = append(spans, job.Span{Source: int(loser.Source), Partition: loser.Number, From: loser.Offset})
		}
		spans[len(spans)-1].To = loser.Offset + 1
	}
	err := m.session.Reread(ctx, spans, func(record *kgo.Record) error {
		report(record, "")
		return nil
	})
	if err != nil {
		return err
	}
	for _, loser := range losers {
		gone := &kgo.Record{Topic: m.session.Sources[loser.Source].Name, Partition: loser.Number, Offset: loser.Offset}
		report(gone, "; Kafka has deleted the record, so it cannot be copied here")
	}
	return nil
}
