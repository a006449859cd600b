package stream

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
)

// randomLog gives what a read_committed reader gets, and the offsets of each stream in the order of their commits.
func randomLog(random *rand.Rand) (log []*kgo.Record, streams [][]int64) {
	const producers = 3
	open, doomed := map[int64][]int64{}, map[int64]bool{}
	for offset := int64(0); offset < 60 || len(open) > 0; offset++ {
		producer := random.Int64N(producers + 1)
		record := &kgo.Record{Offset: offset, ProducerID: producer, Value: make([]byte, random.IntN(300))}
		_, isOpen := open[producer]
		switch {
		case producer == producers:
			streams = append(streams, []int64{offset})
		case offset >= 60 || isOpen && random.IntN(3) == 0:
			record.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Transactional: true, Control: true})
			if isOpen && !doomed[producer] {
				streams = append(streams, open[producer])
			}
			delete(open, producer)
			doomed[producer] = random.IntN(4) == 0
		default:
			record.Attrs, open[producer] = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Transactional: true}), append(open[producer], offset)
			if doomed[producer] {
				continue
			}
		}
		log = append(log, record)
	}
	return log, streams
}

func TestEachStreamComesOnceAndWholeWhereverTheReaderRestarts(t *testing.T) {
	reread := 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 1))
		log, want := randomLog(random)
		var got [][]int64
		var saved Position
		for end := log[len(log)-1].Offset + 1; saved.Next < end; {
			const room = 2000
			a := NewAssembler(saved, room)
			unread := slices.DeleteFunc(slices.Clone(log), func(r *kgo.Record) bool { return r.Offset < saved.From })
			for alive := true; alive && len(unread) > 0; {
				fetched := unread[:1+random.IntN(min(len(unread), 8))]
				unread = unread[len(fetched):]
				for _, s := range a.Add(nil, slices.Clone(fetched), fetched[len(fetched)-1].Offset+1) {
					if s.Records == nil {
						reread++
						s.Records = slices.DeleteFunc(slices.Clone(log), func(r *kgo.Record) bool { return !s.Holds(r) })
					}
					if alive = alive && random.IntN(6) > 0; alive {
						got, saved = append(got, offsets(s.Records)), s.After
					}
				}
				if random.IntN(10) == 0 {
					a.DropOpen()
				}
				if a.held > room || a.held < 0 {
					t.Fatalf("seed %d: %d bytes are held", seed, a.held)
				}
				if alive {
					saved = a.Position()
				}
			}
		}
		if diff := cmp.Diff(want, got); diff != "" || saved.From != saved.Next {
			t.Fatalf("seed %d ends at %+v:\n%s", seed, saved, diff)
		}
	}
	if reread == 0 {
		t.Error("no stream was too large to be kept")
	}
}

func offsets(records []*kgo.Record) (list []int64) {
	for _, record := range records {
		list = append(list, record.Offset)
	}
	return list
}

func TestAnOpenStreamKeepsNoFetchInMemory(t *testing.T) {
	fetch := []byte("keyvalueheader")
	a := NewAssembler(Position{}, 1<<20)
	a.Add(nil, []*kgo.Record{{
		Key: fetch[:3], Value: fetch[3:8], Headers: []kgo.RecordHeader{{Key: "h", Value: fetch[8:]}},
		Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Transactional: true}),
	}}, 1)
	clear(fetch)
	ended := a.Add(nil, []*kgo.Record{{Offset: 1, Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Transactional: true, Control: true})}}, 2)
	if r := ended[0].Records[0]; string(r.Key)+string(r.Value)+string(r.Headers[0].Value) != "keyvalueheader" {
		t.Errorf("the record is now %+v", r)
	}
}
