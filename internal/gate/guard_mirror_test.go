package gate_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
)

func TestAMirrorsCopiesOfOwnedTopicsAreLeftOutAndTheRestIsWritten(t *testing.T) {
	const internal = "_penstock.jobs"
	n, ctx := testkit.NewNode(t, testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(1, internal, "table", "users"))), testkit.Context(t)
	n.Cluster.Own("test", "table")
	address := n.Serve()
	write := func(clientID string, topics ...string) error {
		client := testkit.Client(t, []string{address}, kgo.ClientID(clientID))
		var records []*kgo.Record
		for _, topic := range topics {
			records = append(records, &kgo.Record{Topic: topic})
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	}
	if err := errors.Join(write("connector-producer-MirrorSourceConnector-0", internal, "users", "table"), write("connector-producer-backup-0", internal, "users")); err != nil {
		t.Error(err)
	}
	if err := write("connector-producer-orders-0", "table"); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("another connector's write to a table gave %v", err)
	}
	ends := testkit.Must(n.Cluster.Admin().ListEndOffsets(ctx, internal, "table", "users"))(t)
	for topic, want := range map[string]int64{internal: 0, "table": 0, "users": 2} {
		if got := ends[topic][0].Offset; got != want {
			t.Errorf("%s has %d records, want %d", topic, got, want)
		}
	}
}
