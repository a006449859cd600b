package shown

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

// world is a cluster whose ledgers share a clock, which a test may put forward.
type world struct {
	*testing.T
	ctx     context.Context
	cluster *kafka.Client
	ahead   time.Duration
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return &world{T: t, ctx: testkit.Context(t), cluster: testkit.NewNode(t, testkit.Kafka(t, kfake.NumBrokers(1))).Cluster}
}

func (w *world) now() time.Time { return time.Now().Add(w.ahead) }

// proxy gives the set of one audience, on a proxy that has just started.
func (w *world) proxy(limit int64) *Set {
	l := New(w.cluster, limit)
	l.now = w.now
	return l.Open("orders", "east")
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// expect asks for the keys from 0 to 9.
func (w *world) expect(s *Set, partition int32, want ...Key) {
	w.Helper()
	found, err := s.Among(w.ctx, partition, []Key{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, w.now())
	w.must(err)
	maps.DeleteFunc(found, func(_ Key, shown bool) bool { return !shown })
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, want) {
		w.Fatalf("partition %d has %v, want %v", partition, got, want)
	}
}

// expectStored checks every key of the first partition that was written, in order.
func (w *world) expectStored(want ...Key) {
	w.Helper()
	var got []Key
	s := w.proxy(0)
	w.must(s.inTurn(w.ctx, w.now(), func() error { return s.scan(w.ctx, 0, func(key Key, _ int64) { got = append(got, key) }) }))
	if !slices.Equal(got, want) {
		w.Fatalf("the topic has %v, want %v", got, want)
	}
}

func TestAnotherProxyFindsTheKeysOfTheSameAudienceTableAndPartition(t *testing.T) {
	w := newWorld(t)
	first, second := w.proxy(100), w.proxy(100)
	w.expect(second, 0)
	w.must(first.Add(w.ctx, 0, []Key{2, 1, 2}))
	w.must(first.Add(w.ctx, 1, []Key{3}))
	w.must(first.ledger.Open("orders", "west").Add(w.ctx, 0, []Key{4}))
	w.must(first.ledger.Open("prices", "east").Add(w.ctx, 0, []Key{5}))
	w.expect(second, 0, 1, 2)
	w.expect(second, 1, 3)
}

func TestAKeyIsWrittenAgainOnlyAfterADayAndForgottenUnlessRenewed(t *testing.T) {
	w := newWorld(t)
	s := w.proxy(100)
	w.must(s.Add(w.ctx, 0, []Key{1, 2}))
	w.ahead = rewriteAge - time.Minute
	w.must(w.proxy(100).Add(w.ctx, 0, []Key{1, 3}))
	w.must(s.RenewAll(w.ctx, 0))
	w.expectStored(1, 2, 3)
	w.ahead = 24 * time.Hour
	w.must(s.RenewAll(w.ctx, 0))
	w.expectStored(1, 2, 3, 1, 2)
	w.ahead += retention + 3*RenewEvery
	w.must(s.Renew(w.ctx, 0, []Key{2}))
	w.expect(s, 0, 2)
	if s.release(); s.ledger.room.Load() != 100 || len(s.ledger.sets) > 0 {
		t.Errorf("an unused set leaves room for %d keys, and %d sets", s.ledger.room.Load(), len(s.ledger.sets))
	}
}

func TestASetBeyondTheLimitAnswersAndRenewsFromTheTopic(t *testing.T) {
	w := newWorld(t)
	s := w.proxy(2)
	w.must(s.Add(w.ctx, 0, []Key{1, 2, 3, 4}))
	w.must(s.Add(w.ctx, 1, []Key{5}))
	if kept := len(s.written[0]) + len(s.written[1]); kept != 2 {
		t.Errorf("%d keys are in memory", kept)
	}
	w.expect(s, 0, 1, 2, 3, 4)
	w.ahead = 24 * time.Hour
	w.must(s.RenewAll(w.ctx, 0))
	w.must(s.RenewAll(w.ctx, 0))
	w.expectStored(1, 2, 3, 4, 1, 2, 3, 4)
}

func TestManyKeysAreSplitIntoRecords(t *testing.T) {
	w := newWorld(t)
	keys := make([]Key, 5*maxRecordKeys)
	for i := range keys {
		keys[i] = KeyOf([]byte{byte(i), byte(i >> 8), byte(i >> 16)})
	}
	w.must(w.proxy(0).Add(w.ctx, 0, keys))
	w.expectStored(slices.Sorted(slices.Values(keys))...)
}

func TestADeletedTopicIsMadeAgainWithWhatIsRenewed(t *testing.T) {
	w := newWorld(t)
	s := w.proxy(100)
	w.must(s.Add(w.ctx, 0, []Key{1, 2}))
	_, err := w.cluster.Admin().DeleteTopic(w.ctx, s.topic.Name)
	w.must(err)
	w.ahead = RenewEvery
	w.must(s.Renew(w.ctx, 0, []Key{1}))
	w.expectStored(1)
	w.expect(s, 0, 1, 2)
}

func TestForeignRecordsAreIgnoredAndANewerFormatIsAnError(t *testing.T) {
	w := newWorld(t)
	s := w.proxy(100)
	w.must(s.Add(w.ctx, 0, []Key{1}))
	write := func(value string) {
		w.must(w.cluster.Append(w.ctx, &s.topic, &kgo.Record{Partition: partitionOf(s.name), Key: []byte(s.name), Value: []byte(value), Timestamp: w.now()}))
	}
	write("not JSON")
	write(`{"keys":"AAAAAAAAAAI="}`)
	w.expect(s, 0, 1)
	write(`{"format":2,"keys":{}}`)
	if _, err := s.Among(w.ctx, 0, []Key{1}, w.now()); err == nil || !strings.Contains(err.Error(), "upgrade this proxy") {
		t.Errorf("got %v", err)
	}
}

func TestARecordOfFormat1IsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	partition, keys, err := decode(samples.Record("shown"))
	if want := []Key{KeyOf([]byte("7")), KeyOf([]byte("order-8"))}; err != nil || partition != 2 || !slices.Equal(keys, want) {
		t.Fatalf("got %v of partition %d, and %v", keys, partition, err)
	}
	samples.ExpectRecord("shown", encode(nameOf("orders.sow", "east"), partition, keys, time.Now()))
}

func FuzzDecode(f *testing.F) {
	f.Add(encode("name", 1, []Key{1, 2}, time.Time{}).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		partition, keys, _ := decode(&kgo.Record{Value: value})
		if again, same, err := decode(encode("name", partition, keys, time.Time{})); err != nil || again != partition || !slices.Equal(same, keys) {
			t.Errorf("%v of %d came back as %v of %d, with %v", keys, partition, same, again, err)
		}
	})
}
