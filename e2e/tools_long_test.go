//go:build kafka && long

package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestKafkasToolsPrintTheSameThroughTheProxy(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy("")
	topic, group := s.Name("tooled"), s.Name("readers")

	kafkaTool(t, s, p.Conn(), "TopicCommand", "--create", "--topic", topic, "--partitions", "3", "--config", "retention.ms=86400001")
	s.AwaitTopic(topic)
	producer := s.JavaCommand("org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", p.Addr, "--topic", topic)
	producer.Stdin = strings.NewReader("one\ntwo\nthree\n")
	s.Spawn(producer).Wait()
	read := kafkaTool(t, s, p.Conn(), "consumer.ConsoleConsumer", "--topic", topic, "--group", group, "--from-beginning", "--max-messages", "3")
	if got := slices.Sorted(strings.FieldsSeq(read)); !slices.Equal(got, []string{"one", "three", "two"}) {
		t.Errorf("the console consumer printed %q", read)
	}

	for _, tool := range []struct {
		class, prints string
		args          []string
	}{
		{"TopicCommand", "PartitionCount: 3", []string{"--describe", "--topic", topic}},
		{"ConfigCommand", "retention.ms=86400001", []string{"--describe", "--topic", topic}},
		{"GetOffsetShell", topic + ":2:", []string{"--topic", topic}},
		{"consumer.group.ConsumerGroupCommand", topic, []string{"--describe", "--group", group}},
		{"ClusterTool", "Cluster ID: ", []string{"cluster-id"}},
	} {
		run := func(conn client.Conn) []string {
			return slices.Sorted(strings.Lines(kafkaTool(t, s, conn, tool.class, tool.args...)))
		}
		direct, proxied := run(s.Direct), run(p.Conn())
		if diff := cmp.Diff(direct, proxied); diff != "" || !strings.Contains(strings.Join(proxied, ""), tool.prints) {
			t.Errorf("%s should print %q, and printed %q (-direct +proxied):\n%s", tool.class, tool.prints, proxied, diff)
		}
	}
}

func TestKafkaStreamsCountsExactlyOnce(t *testing.T) {
	bothRoutes(t, func(t *testing.T, s *harness.Scenario, conn client.Conn) {
		const words, repeats = 5, 40
		input, output := s.Topic("words", 2), s.Topic("counts", 2)
		var sent []client.Record
		want := map[string][]string{}
		for i := range int32(words * repeats) {
			word := fmt.Sprint("word", i%words)
			sent = append(sent, client.Record{Topic: input, Partition: i % 2, Value: word})
			want[word] = append(want[word], strconv.Itoa(len(want[word])+1))
		}
		suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct}).MustSend(sent...)

		counts := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{
			Conn: s.Direct, Group: s.Name("readers"), Topics: []string{output}, Isolation: client.ReadCommitted,
		})
		s.Spawn(s.JavaCommand("CountingStream", conn.Bootstrap, s.Name("counter"), input, output, t.TempDir()))
		got := map[string][]string{}
		for _, r := range counts.AwaitRecords(len(sent)) {
			got[r.Key] = append(got[r.Key], r.Value)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("counts differ (-want +got):\n%s", diff)
		}
	})
}
