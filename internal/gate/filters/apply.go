package filters

import (
	"context"
	"math"
	"time"

	"penstock/wire"
	"penstock/wire/records"
)

// Span is one partition's committed records in a Fetch reply.
type Span struct {
	Partition int32
	// Batches stand for the offsets from From up to To. They are only read.
	Batches  []byte
	From, To int64
	// No more is begun once Limit bytes are shown, or after Until.
	Limit int
	Until time.Time
	// Pick is set on a table. It gives those to send, of the changes that stand for some offsets.
	Pick func(changes []Change, from, to int64) ([]Change, error)
}

// Shown is what a reader gets of a Span.
type Shown struct {
	// Batches covers the offsets below Next, unless it is empty.
	Batches []byte
	// RecordsTo is the offset after the last record, or else the Span's From.
	RecordsTo, Next int64
}

// Apply waits for workers. If it fails, the part that it gives is good all the same.
func (f *Filter) Apply(ctx context.Context, span Span) (shown Shown, err error) {
	shown = Shown{RecordsTo: span.From, Next: span.From}
	var leaderEpoch int32
	for rest := span.Batches; len(shown.Batches) < max(span.Limit, 1); {
		rest = rest[len(batchesBelow(rest, shown.Next)):]
		run := firstRun(rest)
		if len(run) == 0 {
			if f.isTable && shown.Next < span.To {
				_, err = span.Pick(nil, shown.Next, span.To)
			}
			shown.Next = max(shown.Next, span.To)
			break
		} else if shown.Next > span.From && time.Now().After(span.Until) {
			break
		}
		first, _ := wire.ParseBatchHeader(run)
		from := shown.Next
		if first.Magic == 2 { // an older batch gives the offset of its last record
			from = max(from, first.BaseOffset)
		}
		var p *piece
		if p, err = f.piece(ctx, span.Partition, run, from); err == nil {
			err = f.add(&shown, &span, run, p)
		}
		if err != nil {
			break
		}
		shown.Next, leaderEpoch = p.next, p.leaderEpoch
	}
	extendLast(shown.Batches, shown.Next, leaderEpoch)
	return shown, err
}

func (f *Filter) add(shown *Shown, span *Span, run []byte, p *piece) error {
	if !f.isTable {
		batches := p.batches
		if p.whole {
			batches = batchesBelow(run, p.next)
			if shown.Batches == nil { // the rest is likely to be whole too
				shown.Batches = make([]byte, 0, len(span.Batches))
			}
		}
		shown.Batches, shown.RecordsTo = append(shown.Batches, batches...), max(shown.RecordsTo, p.shownTo)
		return nil
	}
	picked, err := span.Pick(p.changes, shown.Next, p.next)
	if err != nil || len(picked) == 0 {
		return err
	}
	j := f.book.judges.Get().(*Judge) // for its buffers alone
	defer f.book.judges.Put(j)
	b := records.Builder{Bytes: j.built[:0]}
	for _, c := range picked {
		b.Put(c.Offset, c.timestamp, c.appendTime, c.body)
	}
	j.built = b.Close()
	shown.Batches, shown.RecordsTo = j.compressor.AppendBatches(shown.Batches, j.built, p.codec, p.leaderEpoch), picked[len(picked)-1].Offset+1
	return nil
}

// batchesBelow gives the first batches, as far as they end before an offset.
func batchesBelow(batches []byte, offset int64) []byte {
	size := 0
	for header, batch := range records.Batches(batches) {
		if records.NextOffset(header) > offset {
			break
		}
		size += len(batch)
	}
	return batches[:size]
}

func extendLast(batches []byte, next int64, leaderEpoch int32) {
	var last []byte
	end := int64(math.MaxInt64)
	for header, batch := range records.Batches(batches) {
		last, end = batch, records.NextOffset(header)
	}
	if end < next {
		records.Extend(last, next, leaderEpoch)
	}
}
