//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func ownClient(t *testing.T, s *harness.Scenario) *kafka.Client {
	own := testkit.Must(kafka.New(kafka.Config{Brokers: strings.Split(s.Direct.Bootstrap, ",")}))(t)
	t.Cleanup(own.Close)
	return own
}

func TestKafkaTakesAnOldEpochsPlainWritesUntilAPartitionHasSeenTheNewOne(t *testing.T) {
	s := suite.Begin(t)
	own, ctx := ownClient(t, s), s.Context()
	topic := testkit.Must(own.Describe(ctx, s.Topic("fenced", 2)))(t)
	open := func() *kafka.Producer {
		producer := testkit.Must(own.NewProducer(ctx, s.Name("owner")))(t)
		producer.Open(topic, 1<<20)
		return producer
	}
	write := func(producer *kafka.Producer, partition int32) error {
		return producer.Write(ctx, []*kgo.Record{{Topic: topic.Name, Partition: partition, Value: []byte("v")}})
	}
	first, second, third := open(), open(), open()
	harness.Must(t, errors.Join(write(first, 0), write(second, 0), write(first, 1)))
	if err := write(first, 0); !errors.Is(err, kerr.InvalidProducerEpoch) {
		t.Errorf("after a newer epoch's write, the old one got %v", err)
	}
	harness.Must(t, third.Fence(ctx, topic))
	if err := write(second, 1); !errors.Is(err, kerr.InvalidProducerEpoch) {
		t.Errorf("after a fence, the old epoch got %v", err)
	}
	harness.Must(t, write(third, 1))
}

func TestATableOutlivesItsProgressAndStopsAtARecordOverTheReadBudget(t *testing.T) {
	const config = "cluster: {read_memory_bytes: %s}\nsow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]"
	s := suite.Begin(t)
	source, table, own := s.Topic("orders", 1), s.Name("latest"), ownClient(t, s)
	u := tableUser{s, t, s.StartProxy(fmt.Sprintf(config, "4MiB"))}
	write := func(id int) {
		testkit.Produce(t, own, &kgo.Record{Topic: source, Value: fmt.Appendf(nil, `{"id":%d}`, id)})
	}
	write(1)
	u.expectRows("latest-$ID", `{"id":1}`)

	jobs := "_penstock." + s.ID + ".jobs"
	before := testkit.Must(own.Describe(s.Context(), jobs))(t)
	deleteOnBroker(t, s, jobs)
	u.p.AwaitLog("it goes on from what this proxy remembers")
	s.Until("the jobs topic to be back", func() bool {
		now, err := own.Describe(s.Context(), jobs)
		return err == nil && now.ID != before.ID
	})
	write(2)
	u.expectRows("latest-$ID", `{"id":1}`, `{"id":2}`)

	large := s.Franz(s.Direct, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(8<<20))
	harness.Must(t, large.ProduceSync(s.Context(), &kgo.Record{Topic: source, Value: fmt.Appendf(nil, `{"id":3%s}`, strings.Repeat(" ", 3<<20))}).FirstErr())
	s.Until("the table to stop", func() bool {
		return strings.Contains(u.call(200, "", "GET /v1/sow", ""), "cluster.read_memory_bytes (4194304)")
	})
	u.p.Configure(fmt.Sprintf(config, "16MiB"))
	u.p.AwaitStatus("/v1/sow/"+table+"/keys/3", 200)
	if log := s.ReadAll(table, client.ReadCommitted); len(log) != 3 {
		t.Errorf("three writes gave %d rows", len(log))
	}
}
