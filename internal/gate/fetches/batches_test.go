package fetches

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire/records"
)

const (
	transactionalBit, controlBit = 0x10, 0x20

	dataRecord   = "\x10\x00\x00\x00\x02k\x02v\x00"
	commitRecord = "\x20\x00\x00\x00\x08\x00\x00\x00\x01\x0c\x00\x00\x00\x00\x00\x00\x00"
	abortRecord  = "\x20\x00\x00\x00\x08\x00\x00\x00\x00\x0c\x00\x00\x00\x00\x00\x00\x00"
)

// stored is a batch of one record, as a broker would hold it. Each has a leader epoch of its own.
func stored(offset, producer int64, attributes int16, record string) []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: offset, PartitionLeaderEpoch: int32(offset), Magic: 2, Attributes: attributes, ProducerID: producer, NumRecords: 1, Records: []byte(record),
	}
	encoded := batch.AppendTo(nil)
	records.Seal(encoded)
	return encoded
}

// read gives the offsets that franz-go's consumer would deliver, and where it would go on.
func read(t *testing.T, p kmsg.FetchResponseTopicPartition, options kgo.ProcessFetchPartitionOpts) (offsets []int64, next int64) {
	t.Helper()
	found, next := kgo.ProcessFetchPartition(options, &p, kgo.DefaultDecompressor(), nil)
	if found.Err != nil {
		t.Fatal(found.Err)
	}
	for _, record := range found.Records {
		offsets = append(offsets, record.Offset)
	}
	return offsets, next
}

// readAll is read for a client that knows nothing of transactions.
func readAll(t *testing.T, batches []byte, from int64) (offsets []int64, next int64) {
	t.Helper()
	return read(t, kmsg.FetchResponseTopicPartition{RecordBatches: batches}, kgo.ProcessFetchPartitionOpts{Offset: from, KeepControlRecords: true})
}

// randomLog interleaves two transactional producers and a plain one.
func randomLog(random *rand.Rand) (log [][]byte, aborted []records.Aborted) {
	open := map[int64]int64{}
	for len(log) < 20 || len(open) > 0 {
		offset, producer := int64(len(log)), random.Int64N(3)
		first, isOpen := open[producer]
		switch {
		case producer == 0:
			log = append(log, stored(offset, -1, 0, dataRecord))
		case !isOpen || random.IntN(2) == 0:
			if !isOpen {
				open[producer] = offset
			}
			log = append(log, stored(offset, producer, transactionalBit, dataRecord))
		default:
			record := commitRecord
			if delete(open, producer); random.IntN(2) == 0 {
				record, aborted = abortRecord, append(aborted, records.Aborted{ProducerID: producer, FirstOffset: first})
			}
			log = append(log, stored(offset, producer, transactionalBit|controlBit, record))
		}
	}
	return log, aborted
}

func TestAFilteredReplyGivesAnyClientWhatTheOriginalGivesACommittedReader(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 2))
		log, aborted := randomLog(random)
		reply := slices.Concat(log...)
		p := kmsg.FetchResponseTopicPartition{RecordBatches: reply[:random.IntN(len(reply)+1)], AbortedTransactions: aborted, LastStableOffset: int64(len(log))}
		want, wantNext := read(t, p, kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadCommitted()})
		f := keepCommitted(&p, 0, true)
		got, next := readAll(t, f.batches, 0)
		if !slices.Equal(got, want) || f.gap.To != wantNext || len(got) > 0 && (next != wantNext || f.gap.From != got[len(got)-1]+1) {
			t.Fatalf("seed %d:\n got %v up to %d, with the gap %v\nwant %v up to %d", seed, got, next, f.gap, want, wantNext)
		}
	}
}

func TestAnUncommittedReplyIsCutWhereATransactionMayBeAborted(t *testing.T) {
	plain := func(offset int64) []byte { return stored(offset, -1, 0, dataRecord) }
	for name, c := range map[string]struct {
		third      []byte
		lastStable int64
	}{
		"at its record":          {stored(2, 7, transactionalBit, dataRecord), 4},
		"at the stable offset":   {plain(2), 2},
		"and so is a part of it": {stored(2, 7, transactionalBit, dataRecord)[:65], 4},
	} {
		p := kmsg.FetchResponseTopicPartition{RecordBatches: slices.Concat(plain(0), plain(1), c.third), LastStableOffset: c.lastStable}
		if f := keepCommitted(&p, 0, false); !bytes.Equal(f.batches, slices.Concat(plain(0), plain(1))) || f.gap != (Gap{2, 2}) {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestAnExtendedBatchHasTheEpochOfItsLastOffsetAndStaysCorruptIfItWas(t *testing.T) {
	reply := func() *kmsg.FetchResponseTopicPartition {
		return &kmsg.FetchResponseTopicPartition{RecordBatches: append(stored(4, -1, 0, dataRecord), stored(5, 7, transactionalBit|controlBit, commitRecord)...)}
	}
	var batch kmsg.RecordBatch
	if err := batch.ReadFrom(keepCommitted(reply(), 4, true).batches); err != nil || batch.LastOffsetDelta != 1 || batch.PartitionLeaderEpoch != 5 {
		t.Errorf("got %+v, %v", batch, err)
	}
	damaged := reply()
	damaged.RecordBatches[66]++
	if records.Intact(keepCommitted(damaged, 4, true).batches) {
		t.Error("a damaged batch got a new checksum")
	}
}

func TestAFillerMovesAClientAndGivesItNothing(t *testing.T) {
	for _, version := range []int16{4, 10, 11, 17} {
		for _, from := range []int64{0, 1, 19} {
			if got, next := readAll(t, gapBatch(from, 25, version), from); got != nil || next != 25 {
				t.Errorf("v%d from %d: got %v up to %d", version, from, got, next)
			}
		}
	}
}

func TestCutKeepsWholeBatches(t *testing.T) {
	one := stored(0, -1, 0, dataRecord)
	three := bytes.Repeat(one, 3)
	for _, c := range []struct {
		limit      int
		atLeastOne bool
		want       int
	}{{len(three), false, 3}, {len(three) - 1, false, 2}, {1, false, 0}, {-5, false, 0}, {1, true, 1}} {
		if got := cut(three, c.limit, c.atLeastOne); len(got) != c.want*len(one) {
			t.Errorf("%+v: got %d bytes", c, len(got))
		}
	}
}

func FuzzFilterAndCut(f *testing.F) {
	log, _ := randomLog(rand.New(rand.NewPCG(1, 3)))
	f.Add(slices.Concat(log[:6]...), int64(1), 100, true)
	f.Fuzz(func(t *testing.T, data []byte, producer int64, limit int, committed bool) {
		if kept := cut(data, limit, false); len(kept) > max(limit, 0) || !bytes.HasPrefix(data, kept) {
			t.Fatalf("a limit of %d gave %d bytes", limit, len(kept))
		}
		p := kmsg.FetchResponseTopicPartition{
			RecordBatches: slices.Clone(data), AbortedTransactions: []records.Aborted{{ProducerID: producer}}, LastStableOffset: int64(limit),
		}
		for header := range records.Batches(keepCommitted(&p, 0, committed).batches) {
			if header.Control() || header.Transactional() && !committed {
				t.Fatalf("%+v was left", header)
			}
		}
	})
}
