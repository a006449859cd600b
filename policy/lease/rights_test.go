package lease

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func TestAClientThatMayNotWriteTakesAndLearnsNothing(t *testing.T) {
	r := newRig(t, long)
	var readOnly atomic.Bool
	r.kafka.ControlKey(int16(kmsg.Metadata), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		if asked, ok := request.(*kmsg.MetadataRequest); !ok || !asked.IncludeTopicAuthorizedOperations || !readOnly.Load() {
			return nil, nil, false
		}
		return &kmsg.MetadataResponse{Version: request.GetVersion(), Topics: []kmsg.MetadataResponseTopic{{
			Topic: new(ledger), Partitions: []kmsg.MetadataResponseTopicPartition{{Partition: 0}, {Partition: 1}},
			AuthorizedOperations: 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDescribe,
		}}}, nil, true
	})
	a := r.node()
	a.plain("ann").write(at(0, "a"), accepted)
	readOnly.Store(true)
	reader := a.plain("bob")
	for partition := range int32(2) {
		if message := reader.write(batch{ledger, partition, 0, "b"}, kerr.TopicAuthorizationFailed.Code); message != "" {
			t.Errorf("the reader was told %q", message)
		}
	}
	if got := a.metric("grants_total"); got != 1 {
		t.Errorf("got %v grants, want only the writer's", got)
	}
}

func TestWritesThatCannotLandTakeNoLease(t *testing.T) {
	a := newRig(t, long).node()
	p := a.plain("ann")
	for _, b := range []batch{{ledger, 3, 0, ""}, {ledger, -1, 0, ""}, {"ledger.missing", 0, 0, ""}} {
		p.write(b, kerr.UnknownTopicOrPartition.Code)
	}
	p.send(at(0, "once"), at(0, "twice"))
	p.expect(kerr.InvalidRequest.Code, kerr.InvalidRequest.Code)

	cut := p.request(at(0, "cut"))
	cut.Topics[0].Partitions[0].Records = []byte("short")
	p.transmit(p.frame(cut))
	p.expect(kerr.InvalidRecord.Code)

	p.version, p.topicIDs["ledger.missing"] = 13, [16]byte{1}
	p.write(batch{"ledger.missing", 0, 0, ""}, kerr.UnknownTopicID.Code)
	if got := a.metric("grants_total"); got != 0 {
		t.Errorf("got %v grants", got)
	}
}

func TestALeaseWhoseFirstWriteTheBrokerRejectsEndsAtOnce(t *testing.T) {
	a := newRig(t, long).node()
	p := a.plain("ann")
	damaged := p.request(at(0, "value"))
	damaged.Topics[0].Partitions[0].Records[17]++ // the checksum
	p.transmit(p.frame(damaged))
	p.expect(kerr.CorruptMessage.Code)
	a.awaitEmptyState()
	a.awaitMetric("withdrawals_total", 1)

	// A holder that has written does not lose its lease to a bad batch.
	p.write(at(0, "value"), accepted)
	p.transmit(p.frame(damaged))
	p.expect(kerr.CorruptMessage.Code)
	a.plain("bob").write(at(0, "b"), refused)
}

func TestAClientThatHasNotAuthenticatedTakesAndLearnsNothing(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(2, ledger), kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "secret"))
	login := kgo.SASL(plain.Auth{User: "ann", Pass: "secret"}.AsMechanism())
	own, err := kafka.New(kafka.Config{Brokers: fake.ListenAddrs(), Options: []kgo.Opt{login}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(own.Close)
	a := startNode(t, fake, ruleList{{Topic: ledger}}, func(config *control.Config) { config.Cluster = own })
	a.address = a.Serve(a.instance.Interceptors...)
	holder := testkit.Client(t, []string{a.address}, login, kgo.ClientID("app"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := holder.ProduceSync(testkit.Context(t), &kgo.Record{Topic: ledger}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	for partition := range int32(2) {
		stranger := &producer{t: t, name: "app", id: -1, version: 9, acks: -1}
		stranger.dial(a.address)
		stranger.send(batch{ledger, partition, 0, "x"})
		if reply, err := io.ReadAll(stranger.conn); len(reply) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %q, %v; want only the end of the connection", reply, err)
		}
	}
	if got := a.awaitLeases("app:held")[0].Principal; got != "User:ann" || a.metric("grants_total") != 1 {
		t.Errorf("the holder is %s, after %v grants", got, a.metric("grants_total"))
	}
}
