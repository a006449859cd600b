package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/internal/wake"
	"penstock/wire/records"
)

// log is the topic "t", whose records have their offsets for keys.
type log struct {
	*testing.T
	fake     *kfake.Cluster
	client   *kafka.Client
	topic    kafka.Topic
	producer *kgo.Client
	ends     []int
}

func newLog(t *testing.T, partitions int32, codec kgo.CompressionCodec) *log {
	t.Parallel()
	l := &log{T: t, fake: testkit.Kafka(t, kfake.SeedTopics(partitions, "t")), ends: make([]int, partitions)}
	l.client = testkit.Connect(t, l.fake)
	l.topic = testkit.Must(l.client.Describe(testkit.Context(t), "t"))(t)
	l.producer = testkit.Client(t, l.fake.ListenAddrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(0))
	return l
}

// write adds so many records to every partition.
func (l *log) write(count, size int) {
	var list []*kgo.Record
	value := make([]byte, size)
	for partition := range l.ends {
		for range count {
			list = append(list, &kgo.Record{Topic: "t", Partition: int32(partition), Key: []byte(strconv.Itoa(l.ends[partition])), Value: value})
			l.ends[partition]++
		}
	}
	if err := l.producer.ProduceSync(testkit.Context(l), list...).FirstErr(); err != nil {
		l.Error(err)
	}
}

func (l *log) subscribe(from int64) *kafka.Subscription {
	s := l.client.Subscribe()
	l.Cleanup(s.Close)
	for partition := range l.topic.Leaders {
		s.Add(l.topic, int32(partition), from)
	}
	return s
}

// expect reads every record between two offsets, once and in order.
func (l *log) expect(s *kafka.Subscription, from, to int, each func()) {
	next, ctx := slices.Repeat([]int{from}, len(l.topic.Leaders)), testkit.Context(l)
	for slices.Min(next) < to {
		pieces, err := s.Next(ctx)
		for _, piece := range pieces {
			err = errors.Join(err, piece.Err)
			for _, record := range piece.Records {
				if want := strconv.Itoa(next[piece.Partition]); string(record.Key) != want {
					err = fmt.Errorf("partition %d gave %s, want %s", piece.Partition, record.Key, want)
				}
				next[piece.Partition]++
			}
		}
		if each(); err != nil {
			l.Errorf("at %v: %v", next, err)
			return
		}
	}
	s.Keep(0)
}

func (l *log) count(key kmsg.Key) *atomic.Int32 {
	var count atomic.Int32
	l.fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		count.Add(1)
		return nil, nil, false
	})
	return &count
}

func TestSubscribersAtDifferentPlacesEachGetEveryRecordWhileLeadersMoveAndSessionsEnd(t *testing.T) {
	l := newLog(t, 6, kgo.Lz4Compression())
	l.write(100, 100)
	var fetches atomic.Int32
	l.fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		l.fake.KeepControl()
		fetch := request.(*kmsg.FetchRequest)
		return &kmsg.FetchResponse{Version: fetch.Version, ErrorCode: kerr.FetchSessionIDNotFound.Code}, nil, fetch.SessionEpoch > 0 && fetches.Add(1)%3 == 0
	})
	var readers sync.WaitGroup
	for _, from := range []int{0, 0, 37, 100} {
		s := l.subscribe(int64(from))
		readers.Go(func() { l.expect(s, from, 400, func() {}) })
	}
	for round := range 30 {
		l.write(10, 100)
		if round%5 == 4 {
			l.fake.ShufflePartitionLeaders()
		}
	}
	readers.Wait()
}

func TestReadingStaysWithinTheBudgetAndAStuckSubscriberHoldsUpNoOther(t *testing.T) {
	for name, codec := range map[string]kgo.CompressionCodec{"plain": kgo.NoCompression(), "zstd": kgo.ZstdCompression()} {
		t.Run(name, func(t *testing.T) {
			const count, size = 40, 100_000
			l := newLog(t, 8, codec)
			l.client.SetReadBudget(kafka.MinReadBudget)
			l.write(count, size)
			for from := range int64(5) {
				stuck := l.subscribe(from * 7)
				testkit.Must(stuck.Next(testkit.Context(t)))(t)
			}
			l.expect(l.subscribe(0), 0, count, func() {
				if used, limit := l.client.ReadBudget(); used > limit+1<<20 { // a batch comes whole
					t.Errorf("%d bytes are in use, of %d", used, limit)
				}
			})
		})
	}
}

func TestClosedSubscriptionsGiveAllTheirMemoryBack(t *testing.T) {
	l := newLog(t, 3, kgo.ZstdCompression())
	l.write(100, 100_000)
	s := l.subscribe(0)
	testkit.Eventually(t, "records to be held", func() bool {
		return slices.ContainsFunc(testkit.Must(s.Next(testkit.Context(t)))(t), func(p kafka.Piece) bool { return p.Weight > 0 })
	})
	s.Close()
	if used, _ := l.client.ReadBudget(); used != 0 {
		t.Errorf("%d bytes are still in use", used)
	}
}

func TestACursorSaysWhatRetentionTookAndWhatIsTooLarge(t *testing.T) {
	l := newLog(t, 1, kgo.ZstdCompression())
	l.client.SetReadBudget(kafka.MinReadBudget)
	l.write(5, 1)
	l.producer = testkit.Client(t, l.fake.ListenAddrs(), kgo.ProducerBatchMaxBytes(8<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	l.write(1, 3<<20)
	if err := l.fake.DeleteRecords("t", 0, 3); err != nil {
		t.Fatal(err)
	}
	var skipped int64
	for s := l.subscribe(1); ; {
		piece := testkit.Must(s.Next(testkit.Context(t)))(t)[0]
		if skipped += piece.Skipped; piece.Err != nil {
			if !errors.Is(piece.Err, records.ErrTooLarge) || skipped != 2 {
				t.Errorf("got %v after %d offsets were skipped", piece.Err, skipped)
			}
			return
		}
	}
}

func TestQuestionsAskedTogetherShareRequests(t *testing.T) {
	const askers = 300
	l := newLog(t, 3, kgo.NoCompression())
	counts := map[kmsg.Key]*atomic.Int32{}
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.ListOffsets, kmsg.DescribeConfigs} {
		counts[key] = l.count(key)
	}
	var asking sync.WaitGroup
	for i := range askers {
		asking.Go(func() {
			ctx := testkit.Context(t)
			_, missing := l.client.Describe(ctx, fmt.Sprint("missing", i))
			_, offsetsErr := l.client.Offsets(ctx, l.topic, kafka.HighWatermark)
			_, configsErr := l.client.Configs(ctx, "t")
			if !errors.Is(missing, kerr.UnknownTopicOrPartition) || offsetsErr != nil || configsErr != nil {
				t.Errorf("got %v, %v and %v", missing, offsetsErr, configsErr)
			}
		})
	}
	asking.Wait()
	for key, count := range counts {
		if count.Load() > askers/2 {
			t.Errorf("%d askers took %d %s requests", askers, count.Load(), key.Name())
		}
	}
}

func TestAWatchTellsOfATopicThatIsMadeAgainAndOfOneThatMatches(t *testing.T) {
	l := newLog(t, 1, kgo.NoCompression())
	known, matching := wake.New(), wake.New()
	defer l.client.Watch(kafka.Watch{Topics: []kafka.Topic{l.topic}, Changed: known})()
	defer l.client.Watch(kafka.Watch{Match: func(name string) bool { return name == "new" }, Changed: matching})()
	if err := l.fake.CreateTopic("new", 1, nil); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "news of the topic that matches", func() bool { return len(matching) > 0 })
	if len(known) > 0 {
		t.Error("a topic that has not changed was reported")
	}
	if err := errors.Join(l.fake.DeleteTopic("t"), l.fake.CreateTopic("t", 1, nil)); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "news of the topic that was made again", func() bool { return len(known) > 0 })
}

func TestAProducerKeepsOrderAcrossLeaderMovesUntilItIsFenced(t *testing.T) {
	l := newLog(t, 4, kgo.NoCompression())
	ctx := testkit.Context(t)
	open := func() *kafka.Producer {
		producer := testkit.Must(l.client.NewProducer(ctx, "job"))(t)
		producer.Open(l.topic, 200)
		return producer
	}
	first := open()
	for round := range 5 {
		var list []*kgo.Record
		for i := range 40 {
			list = append(list, &kgo.Record{Topic: "t", Partition: int32(i % 4), Key: []byte(strconv.Itoa(round*10 + i/4)), Value: make([]byte, 50)})
		}
		l.fake.ShufflePartitionLeaders()
		if err := errors.Join(first.Write(ctx, list), first.Renew(ctx)); err != nil || list[39].Offset != int64(round*10+9) {
			t.Fatalf("the last record of round %d has the offset %d: %v", round, list[39].Offset, err)
		}
	}
	l.expect(l.subscribe(0), 0, 50, func() {})
	if err := open().Fence(ctx, l.topic); err != nil {
		t.Fatal(err)
	}
	if err := first.Write(ctx, []*kgo.Record{{Topic: "t"}}); !errors.Is(err, kerr.InvalidProducerEpoch) || first.Err() == nil {
		t.Errorf("a fenced producer got %v", err)
	}
}
