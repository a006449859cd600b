package sow

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/fetch"
)

// fetcher sends fetches by name, one by one, on one connection to the only broker.
type fetcher struct {
	t      *testing.T
	broker *kgo.Broker
	// session and epoch follow the replies, as in a client.
	session, epoch         int32
	maxBytes, maxPartition int32
}

func (n *node) fetcher(epoch int32) *fetcher {
	client := testkit.Client(n.w.t, []string{n.addr}, fetchVersion(12))
	return &fetcher{t: n.w.t, broker: client.Broker(0), epoch: epoch, maxBytes: 1 << 20, maxPartition: 1000}
}

// at is an offset in a topic's first partition.
type at struct {
	topic  string
	offset int64
}

type fetched struct {
	err     error
	records []string
	next    int64
	bytes   int
}

// fetch gives the partitions by topic, and the reply's own error under "".
func (f *fetcher) fetch(places ...at) map[string]fetched {
	f.t.Helper()
	request := kmsg.NewPtrFetchRequest()
	request.SessionID, request.SessionEpoch, request.MaxBytes = f.session, f.epoch, f.maxBytes
	offsets := map[string]int64{}
	for _, place := range places {
		p := kmsg.NewFetchRequestTopicPartition()
		p.FetchOffset, p.PartitionMaxBytes, offsets[place.topic] = place.offset, f.maxPartition, place.offset
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: place.topic, Partitions: []kmsg.FetchRequestTopicPartition{p}})
	}
	reply, err := request.RequestWith(testkit.Context(f.t), f.broker)
	if err != nil {
		f.t.Fatal(err)
	}
	if f.session = reply.SessionID; f.session != 0 {
		f.epoch++
	} else {
		f.epoch = min(f.epoch, 0)
	}
	result := map[string]fetched{"": {err: kerr.ErrorForCode(reply.ErrorCode)}}
	for _, topic := range reply.Topics {
		p := &topic.Partitions[0]
		found, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offsets[topic.Topic]}, p, kgo.DefaultDecompressor(), nil)
		result[topic.Topic] = fetched{found.Err, texts(found.Records), next, len(p.RecordBatches)}
	}
	return result
}

// drain reads a table from an offset to its end, without a session's errors.
func (f *fetcher) drain(topic string, offset, end int64) (all []string) {
	f.t.Helper()
	for ctx := testkit.Context(f.t); offset < end; {
		got := f.fetch(at{topic, offset})
		if got[""].err != nil || got[topic].err != nil || ctx.Err() != nil {
			f.t.Fatalf("at offset %d: %+v", offset, got)
		}
		all, offset = append(all, got[topic].records...), max(offset, got[topic].next)
	}
	return all
}

func (f *fetcher) expectNoSession(places ...at) {
	f.t.Helper()
	if got := f.fetch(places...); got[""].err != kerr.FetchSessionIDNotFound { //nolint:errorlint // never wrapped
		f.t.Fatalf("got %+v, want the session to be gone", got)
	}
}

// pricesWorld has a table of 30 keys at offsets 60 to 89, and a plain topic.
func pricesWorld(t *testing.T, options nodeOptions) (w *world, n *node, rows []string) {
	t.Helper()
	w = newWorld(t, 1)
	w.topic("prices", 1, "compact")
	w.topic("other", 1, "delete")
	return w, w.proxyWith(options, define.Definition{Name: "prices"}), w.versions("prices", 0, 30, 3)
}

func TestASnapshotIsOneMomentAndTheBrokersSessionReturnsAfterIt(t *testing.T) {
	w, n, rows := pricesWorld(t, nodeOptions{})
	f := n.fetcher(0)
	first := f.fetch(at{"prices", 0}, at{"other", 0})["prices"]
	if f.session == 0 || first.bytes > 1000 || len(first.records) < 2 {
		t.Fatalf("got %+v in session %d", first, f.session)
	}
	w.write("prices", 0, "k0.029", "k0.000=new")
	w.write("other", 0, "x=1")
	second := f.fetch(at{"prices", first.next})
	same(t, second["other"].records, "x=1")
	same(t, slices.Concat(first.records, second["prices"].records, f.drain("prices", second["prices"].next, 90)), rows...)

	f.expectNoSession(at{"prices", 90})
	same(t, f.fetch(at{"prices", 90}, at{"other", 1})["prices"].records, "k0.029", "k0.000=new")
	f.fetch(at{"prices", 92})
	if got := f.fetch(); len(got) != 1 || got[""].err != nil || f.epoch != 3 {
		t.Fatalf("an idle fetch in the broker's session gave %+v, at epoch %d", got, f.epoch)
	}

	f.expectNoSession(at{"prices", 0})
	if again := f.drain("prices", 0, 92); len(again) != 29 {
		t.Errorf("after a seek to the start, got %d rows: %v", len(again), again)
	}
}

func TestAClientThatStopsShortOfASnapshotsEndIsMovedThere(t *testing.T) {
	w, n, rows := pricesWorld(t, nodeOptions{})
	w.begin(records("prices", 0, "k0.000=aborted"))(kgo.TryAbort)
	f := n.fetcher(-1)
	same(t, f.drain("prices", 0, 92), rows...)
	if got := f.fetch(at{"prices", 90})["prices"]; len(got.records) != 0 || got.next != 92 || n.metric("penstock_sow_pins", "") != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestASessionDoesNotMoveToAnotherConnection(t *testing.T) {
	_, n, _ := pricesWorld(t, nodeOptions{})
	for _, topic := range []string{"prices", "other"} {
		before, after := n.fetcher(0), n.fetcher(0)
		before.fetch(at{topic, 0})
		after.session, after.epoch = before.session, before.epoch
		after.expectNoSession()
	}
}

func TestAConsumerThatLosesItsPinMissesNothing(t *testing.T) {
	for name, lose := range map[string]func(*node, *fetcher) *fetcher{
		"by reconnecting": func(n *node, _ *fetcher) *fetcher { return n.fetcher(-1) },
		"by a seek":       func(_ *node, f *fetcher) *fetcher { f.fetch(at{"prices", 3}); return f },
		"by a reload":     func(n *node, f *fetcher) *fetcher { n.reload(define.Definition{Name: "another"}); return f },
	} {
		t.Run(name, func(t *testing.T) {
			w, n, _ := pricesWorld(t, nodeOptions{})
			w.write("prices", 0, "z=1", "z=2")
			f := n.fetcher(-1)
			next := f.fetch(at{"prices", 0})["prices"].next
			if rest := lose(n, f).drain("prices", next, 92); int64(len(rest)) != 92-next {
				t.Errorf("from offset %d, got %v", next, rest)
			}
		})
	}
}

func TestPinsAreBoundedInNumber(t *testing.T) {
	_, n, rows := pricesWorld(t, nodeOptions{limits: fetch.Limits{Pins: 1, PinAge: time.Hour, SyncWait: testkit.Patience}})
	holder := n.consume("prices", kgo.FetchMaxPartitionBytes(1))
	holder.take(1)
	if got := n.fetcher(-1).drain("prices", 0, 90); len(got) != 90 || n.metric("penstock_sow_snapshots_total", "too_many_pins") != 1 {
		t.Errorf("with no pin to be had, got %d records", len(got))
	}
	holder.Close()
	testkit.Eventually(t, "the pin to go with its connection", func() bool { return n.metric("penstock_sow_pins", "") == 0 })
	same(t, n.fetcher(-1).drain("prices", 0, 90), rows...)
}

func TestAnIdlePinExpires(t *testing.T) {
	_, n, _ := pricesWorld(t, nodeOptions{limits: fetch.Limits{Pins: 1, PinAge: time.Millisecond, SyncWait: testkit.Patience}})
	n.fetcher(0).fetch(at{"prices", 0})
	testkit.Eventually(t, "the pin to expire", func() bool {
		return n.metric("penstock_sow_snapshots_total", "expired") == 1 && n.metric("penstock_sow_pins", "") == 0
	})
}

func TestTheBrokerDecidesOnEveryChunk(t *testing.T) {
	for _, c := range []struct{ broker, client *kerr.Error }{
		{kerr.TopicAuthorizationFailed, kerr.TopicAuthorizationFailed},
		{kerr.NotLeaderForPartition, kerr.NotLeaderForPartition},
		{kerr.FencedLeaderEpoch, kerr.FencedLeaderEpoch},
		{kerr.OffsetOutOfRange, kerr.NotLeaderForPartition},
	} {
		t.Run(c.broker.Message, func(t *testing.T) {
			w, n, rows := pricesWorld(t, nodeOptions{})
			f := n.fetcher(-1)
			first := f.fetch(at{"prices", 0})["prices"]
			refuseNextFetchByName(w.Cluster, c.broker)
			if got := f.fetch(at{"prices", first.next})["prices"]; got.err != error(c.client) || got.bytes != 0 { //nolint:errorlint // never wrapped
				t.Fatalf("got %+v, want %v", got, c.client)
			}
			same(t, append(first.records, f.drain("prices", first.next, 90)...), rows...)
		})
	}
}

// refuseNextFetchByName spares the proxy's own fetches, which use topic ids.
func refuseNextFetchByName(kafka *kfake.Cluster, cause *kerr.Error) {
	kafka.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.GetVersion() != 12 {
			return nil, nil, false
		}
		p := kmsg.NewFetchResponseTopicPartition()
		p.ErrorCode = cause.Code
		topic := kmsg.FetchResponseTopic{Topic: "prices", Partitions: []kmsg.FetchResponseTopicPartition{p}}
		return &kmsg.FetchResponse{Version: 12, Topics: []kmsg.FetchResponseTopic{topic}}, nil, true
	})
}

func TestAMixedFetchKeepsToItsByteLimitAndStarvesNoTopic(t *testing.T) {
	w, n, rows := pricesWorld(t, nodeOptions{})
	w.producer = w.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range 30 {
		w.versions("other", 0, 5, 1)
	}
	f := n.fetcher(0)
	f.maxBytes = 1000
	var got []string
	for prices, other := int64(0), int64(0); prices < 90; {
		reply := f.fetch(at{"other", other}, at{"prices", prices})
		if size := reply["prices"].bytes + reply["other"].bytes; size > 1000 || size == 0 {
			t.Fatalf("got %d bytes: %+v", size, reply)
		}
		got, prices, other = append(got, reply["prices"].records...), max(prices, reply["prices"].next), max(other, reply["other"].next)
		if prices == 90 && (other == 0 || other == 150) {
			t.Errorf("the other topic was at %d of 150 when the snapshot ended", other)
		}
	}
	same(t, got, rows...)
}

func TestConsumersShareEncodedChunks(t *testing.T) {
	_, n, rows := pricesWorld(t, nodeOptions{})
	testkit.Eventually(t, "a chunk to come from the cache", func() bool {
		same(t, n.fetcher(-1).drain("prices", 0, 90), rows...)
		return n.metric("penstock_sow_chunk_cache_hits_total", "") > 0
	})
}

func TestAnAbortedWriteToAMaintainedTableIsHiddenFromUncommittedReaders(t *testing.T) {
	for name, options := range map[string]nodeOptions{"with an index": {}, "on a sidecar": {noTables: true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.topic("orders", 1, "delete")
			w.topic("other", 1, "delete")
			n := w.proxyWith(options, ordersTable())
			w.write("orders", 0, `={"id":1}`)
			c := n.consume("orders.sow", kgo.ConsumeTopics("orders.sow", "other"))
			c.expect(`1={"id":1}`)

			// The table has been idle, so the session no longer names it.
			w.write("other", 0, "x=1")
			c.expect("x=1")
			w.begin(slices.Concat(records("orders.sow", 0, "1=aborted"), records("other", 0, "x=aborted")))(kgo.TryAbort)
			c.expect("x=aborted")
			w.write("orders", 0, `={"id":2}`)
			c.expect(`2={"id":2}`)
		})
	}
}

func TestAConsumerThatTheLogStartCatchesUpWithMissesNoTombstone(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact,delete")
	n := w.proxy(define.Definition{Name: "prices"})
	w.write("prices", 0, "a=1")
	f := n.fetcher(-1)
	same(t, f.drain("prices", 0, 1), "a=1")
	w.write("prices", 0, "b=1")
	same(t, f.drain("prices", 1, 2), "b=1")

	w.write("prices", 0, "a", "c=1", "c=2")
	w.must(w.DeleteRecords("prices", 0, 2))
	same(t, n.rows("prices"), "c=2")
	same(t, f.drain("prices", 2, 5), "a", "c=1", "c=2")
	f.fetch(at{"prices", 5})
	same(t, f.drain("prices", 2, 5), "c=2")
}
