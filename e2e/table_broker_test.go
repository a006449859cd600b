//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/kafka"
)

func TestTablesLoadFromALogThatTheCleanerHasCompacted(t *testing.T) {
	s := suite.Begin(t)
	topic := s.Topic("prices", 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0")
	writer := tableWriter(t, s.Direct, "")
	price := func(key string, value int) client.Record {
		return client.Record{Topic: topic, Key: key, Value: fmt.Sprintf(`{"id":%q,"price":%d}`, key, value)}
	}
	writer.MustSend(price("first", 0), price("kept", 0), price("gone", 0))
	for _, end := range []func(*client.Producer) error{(*client.Producer).Commit, (*client.Producer).Abort} {
		producer := tableWriter(t, s.Direct, s.Name("writer"))
		harness.Must(t, producer.Begin())
		producer.MustSend(price("first", 1))
		harness.Must(t, end(producer))
	}
	writer.MustSend(price("first", 2), client.Record{Topic: topic, Key: "gone", Tombstone: true})
	// The cleaner leaves the last segment alone, so each look starts another.
	s.Until("the cleaner to leave one value of the first key", func() bool {
		writer.MustSend(price("last", 0))
		others := func(r client.Record) bool { return r.Key != "first" }
		return len(slices.DeleteFunc(s.ReadAll(topic, client.ReadUncommitted), others)) == 1
	})
	writer.MustSend(price("last", 1), price("last", 2))

	p := s.StartProxy("sow: [{name: prices-$ID}, {name: copy-$ID, source: prices-$ID, key: [/id]}]")
	for _, table := range []string{topic, s.Name("copy")} {
		p.AwaitStatus("/v1/sow/"+table+"?limit=0", 200)
		s.AwaitTopic(table)
		consumer := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: table, Topics: []string{table}})
		var got []string
		for _, r := range consumer.AwaitRecords(3) {
			got = append(got, r.Value)
		}
		if want := []string{price("kept", 0).Value, price("first", 2).Value, price("last", 2).Value}; !slices.Equal(got, want) {
			t.Errorf("table %s gave %v, want %v", table, got, want)
		}
	}
}

// A job's progress and the control log are read this way, from a remembered leader.
func TestTheProxysOwnReadsAreRefusedByAFormerLeader(t *testing.T) {
	s := suite.Begin(t)
	name := s.Topic("moved", 1)
	own, err := kafka.New(kafka.Config{Brokers: strings.Split(s.Direct.Bootstrap, ",")})
	harness.Must(t, err)
	t.Cleanup(own.Close)
	s.Place(name, 0, 1, 2, 3)
	topic, err := own.Describe(s.Context(), name)
	harness.Must(t, err)
	s.Place(name, 0, 2, 3, 1)
	s.Eventually("the former leader to refuse", func() error {
		if _, _, err := (kafka.Fetch{Topic: topic}).Do(s.Context(), own.Kafka()); !errors.Is(err, kerr.FencedLeaderEpoch) {
			return errors.Join(errors.New("the fetch was not fenced"), err)
		}
		return nil
	})
}
