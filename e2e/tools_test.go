//go:build kafka

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// bothRoutes is directAndProxied for a scenario that brings its own client.
func bothRoutes(t *testing.T, test func(*testing.T, *harness.Scenario, client.Conn)) {
	t.Parallel()
	t.Run("direct", func(t *testing.T) {
		s := suite.Begin(t)
		test(t, s, s.Direct)
	})
	t.Run("proxied", func(t *testing.T) {
		s := suite.Begin(t)
		test(t, s, s.StartProxy("").Conn())
	})
}

// kafkaTool runs one of Kafka's command-line tools, and returns what it printed.
func kafkaTool(t *testing.T, s *harness.Scenario, conn client.Conn, class string, args ...string) string {
	t.Helper()
	outcome := s.Spawn(s.JavaCommand("org.apache.kafka.tools."+class, append(args, "--bootstrap-server", conn.Bootstrap)...)).Wait()
	if outcome.Code != 0 {
		t.Fatalf("%s %v: %+v", class, args, outcome)
	}
	return outcome.Stdout
}

func TestAdminCallsChangeAndReadTheSameThroughTheProxy(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy("")
	ctx, proxied := s.Context(), kadm.NewClient(s.Franz(p.Conn()))
	topic, group, writer := s.Topic("administered", 1), s.Name("readers"), s.Name("writer")
	producer := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: p.Conn(), TransactionalID: writer})
	harness.Must(t, producer.Begin())
	producer.MustSend(numberedRecords(topic, 1, 0, 5)...)

	third := kadm.Offsets{topic: {0: {Topic: topic, At: 3, LeaderEpoch: -1}}}
	deleted, err := proxied.DeleteRecords(ctx, third)
	harness.Must(t, errors.Join(err, deleted.Error()))
	harness.Must(t, proxied.CommitAllOffsets(ctx, group, third))
	_, err = proxied.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "segment.ms", Value: new("7654321")}}, topic)
	harness.Must(t, err)
	grown, err := proxied.CreatePartitions(ctx, 2, topic)
	harness.Must(t, errors.Join(err, grown.Error()))

	for shows, call := range map[string]func(*kadm.Client) (any, error){
		`"Partition":2`:      func(a *kadm.Client) (any, error) { return a.ListEndOffsets(ctx, topic) },
		`"Offset":3`:         func(a *kadm.Client) (any, error) { return a.ListStartOffsets(ctx, topic) },
		`"At":3`:             func(a *kadm.Client) (any, error) { return a.FetchOffsets(ctx, group) },
		`"7654321"`:          func(a *kadm.Client) (any, error) { return a.DescribeTopicConfigs(ctx, topic) },
		`"Ongoing"`:          func(a *kadm.Client) (any, error) { return a.DescribeTransactions(ctx, writer) },
		`"LastSequence":4`:   func(a *kadm.Client) (any, error) { return a.DescribeProducers(ctx, kadm.TopicsSet{topic: {0: {}}}) },
		`"IsInternal":false`: func(a *kadm.Client) (any, error) { return a.ListTopics(ctx, topic) },
	} {
		// A change reaches the brokers one by one.
		s.Eventually("both routes to show "+shows, func() error {
			want, directErr := inJSON(call(s.Admin))
			got, proxiedErr := inJSON(call(proxied))
			if err := errors.Join(directErr, proxiedErr); err != nil || got != want || !strings.Contains(got, shows) {
				return errors.Join(err, fmt.Errorf("direct %s, proxied %s", want, got))
			}
			return nil
		})
	}
	harness.Must(t, producer.Abort())
	_, err = proxied.DeleteGroup(ctx, group)
	harness.Must(t, err)
	_, err = proxied.DeleteTopic(ctx, topic)
	harness.Must(t, err)
}

func inJSON(value any, err error) (string, error) {
	text, encodeErr := json.Marshal(value)
	return string(text), errors.Join(err, encodeErr)
}

func TestEveryAPIAndVersionOfTheBrokerIsOnOffer(t *testing.T) {
	s := suite.Begin(t)
	direct := s.Dial(strings.Split(s.Direct.Bootstrap, ",")[0]).Versions()
	proxied := s.Dial(s.StartProxy("").Addr).Versions()
	for _, key := range slices.Sorted(maps.Keys(direct)) {
		if !slices.Equal(direct[key], proxied[key]) {
			t.Errorf("%s (%d): the broker offers %v and the proxy %v", kmsg.NameForKey(key.Int16()), key, direct[key], proxied[key])
		}
	}
}
