package history

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/index"
)

func TestATableThatDoesNotFitInOnePageIsReadWholeWithOneRowForEachKey(t *testing.T) {
	kafka := testkit.Kafka(t, kfake.NumBrokers(1))
	settings := map[string]string{"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime", "min.compaction.lag.ms": "3600000"}
	if err := kafka.CreateTopic("prices", 3, settings); err != nil {
		t.Fatal(err)
	}
	random, model := rand.New(rand.NewPCG(9, 9)), map[string]string{}
	var records []*kgo.Record
	began := time.Now().Add(-time.Minute).UnixMilli()
	for i := range 2000 {
		key := fmt.Sprintf("%03d", random.IntN(200))
		record := &kgo.Record{Topic: "prices", Key: []byte(key), Partition: random.Int32N(3), Timestamp: time.UnixMilli(began + int64(i))}
		if delete(model, key); random.IntN(4) > 0 {
			record.Value, model[key] = fmt.Append(nil, i), fmt.Sprint(key, "=", i)
		}
		records = append(records, record)
	}
	// The embedded broker stamps only the markers of transactions.
	ctx, client := testkit.Context(t), testkit.Client(t, kafka.ListenAddrs(), kgo.TransactionalID("writer"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, records...).FirstErr(), client.EndTransaction(ctx, kgo.TryCommit)); err != nil {
		t.Fatal(err)
	}
	past, err := Open(testkit.Context(t), testkit.NewNode(t, kafka).Cluster, client, Table{Name: "prices", Window: time.Hour}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	past.pageBytes = 2000
	var got []string
	pages := 0
	for rows, err := range past.Pages(testkit.Context(t), func(index.Row) (bool, error) { return true, nil }) {
		if pages++; err != nil {
			t.Fatal(err)
		}
		for row := range rows {
			got = append(got, row.Key()+"="+string(row.ValueBytes()))
		}
	}
	if want := slices.Sorted(maps.Values(model)); !slices.Equal(got, want) || pages < 5 {
		t.Errorf("%d pages gave\n%v, not\n%v", pages, got, want)
	}
}
