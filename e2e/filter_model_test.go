package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	cardMask    = "rulesets: [{name: mask, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}]\n"
	modelConfig = cardMask + `
filters:
  - {topic: all-$ID, filter: /n >= 0, ruleset: mask}
  - {topic: few-$ID, filter: /n % 100 = 7, ruleset: mask, client_filter: true}
  - {topic: none-$ID, filter: /n < 0}
  - {topic: head-$ID, filter: /part = 'head'}
  - {topic: open-$ID, client_filter: true}
`
	// storedCard is in every record that the model writes.
	storedCard = `,"card":"4111"`
)

// modelTopic says in Go what modelConfig shows of a topic.
type modelTopic struct {
	base string
	// round is how many records one write gives each partition. The first ten are its head, and the rest its tail.
	round  int
	shows  func(n int) bool
	masked bool
}

var (
	keepsAll   = modelTopic{"all", 12, func(int) bool { return true }, true}
	keepsFew   = modelTopic{"few", 500, func(n int) bool { return n%100 == 7 }, true}
	keepsNone  = modelTopic{"none", 200, func(int) bool { return false }, false}
	keepsHead  = modelTopic{"head", 200, func(n int) bool { return n%200 < 10 }, false}
	unfiltered = modelTopic{"plain", 5, func(int) bool { return true }, false}
)

// filterModel writes numbered records straight to the brokers, and knows which of them a reader must be shown.
type filterModel struct {
	*harness.Scenario
	t          *testing.T
	topics     []modelTopic
	partitions int32
	// writers has one for each codec, and they take turns.
	writers []*kgo.Client
	rounds  int
	shown   []client.Record
}

func newFilterModel(t *testing.T, s *harness.Scenario, c client.Client, partitions int32, topics ...modelTopic) *filterModel {
	m := &filterModel{Scenario: s, t: t, topics: slices.Clone(topics), partitions: partitions}
	for _, topic := range topics {
		s.Topic(topic.base, partitions)
	}
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression()}
	if c.Has(client.AllCodecs) {
		codecs = append(codecs, kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression())
	}
	for _, codec := range codecs {
		// Small batches, so that some are hidden whole.
		m.writers = append(m.writers, s.Franz(s.Direct, kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(4096)))
	}
	return m
}

func (m *filterModel) names() (names []string) {
	for _, topic := range m.topics {
		names = append(names, m.Name(topic.base))
	}
	return names
}

// write gives every partition a round of records.
func (m *filterModel) write() {
	m.t.Helper()
	m.shown = append(m.shown, m.writeWith(m.writers[m.rounds%len(m.writers)])...)
}

// writeWith returns the records of the round that pass the filters, as a reader sees them.
func (m *filterModel) writeWith(writer *kgo.Client) (shown []client.Record) {
	m.t.Helper()
	var all, passing []*kgo.Record
	masked := map[string]bool{}
	for _, topic := range m.topics {
		masked[m.Name(topic.base)] = topic.masked
		for partition := range m.partitions {
			for i := range topic.round {
				n, part := m.rounds*topic.round+i, "tail"
				if i < 10 {
					part = "head"
				}
				record := &kgo.Record{
					Topic: m.Name(topic.base), Partition: partition, Key: fmt.Append(nil, "k", n),
					Value:   fmt.Appendf(nil, `{"n":%d,"part":%q%s}`, n, part, storedCard),
					Headers: []kgo.RecordHeader{{Key: "trace", Value: fmt.Append(nil, n)}},
				}
				if all = append(all, record); topic.shows(n) {
					passing = append(passing, record)
				}
			}
		}
	}
	m.rounds++
	harness.Must(m.t, writer.ProduceSync(m.Context(), all...).FirstErr())
	for _, stored := range passing {
		record := client.FromFranz(stored)
		if masked[record.Topic] {
			record.Value = strings.Replace(record.Value, storedCard, "", 1)
		}
		shown = append(shown, record)
	}
	return shown
}

// put writes one value to the first partition of the first topic, and returns it as it is stored.
func (m *filterModel) put(value string) client.Record {
	m.t.Helper()
	stored, err := m.writers[0].ProduceSync(m.Context(), &kgo.Record{Topic: m.names()[0], Value: []byte(value)}).First()
	harness.Must(m.t, err)
	return client.FromFranz(stored)
}

// member configures a member of the group readers, which reads every topic of the model.
func (m *filterModel) member(conn client.Conn) client.ConsumerConfig {
	return client.ConsumerConfig{Conn: conn, Group: m.Name("readers"), Topics: m.names()}
}

type recordPlace struct {
	client.Partition
	offset int64
}

func placeOf(r client.Record) recordPlace {
	return recordPlace{client.Partition{Topic: r.Topic, Partition: r.Partition}, r.Offset}
}

// awaitAll waits until the consumers have between them every record that is shown, and fails at any other.
// It returns how many they have more than once.
func (m *filterModel) awaitAll(when string, consumers ...*client.Consumer) (repeats int) {
	m.t.Helper()
	want := map[recordPlace]client.Record{}
	for _, r := range m.shown {
		want[placeOf(r)] = r
	}
	m.Eventually("every matching record "+when, func() error {
		seen, count := map[recordPlace]bool{}, 0
		for _, consumer := range consumers {
			for _, r := range consumer.Records() {
				if w := want[placeOf(r)]; !cmp.Equal(r, w) {
					m.t.Fatalf("%s, a consumer got %.300s, and the model has %.300s", when, fmt.Sprint(r), fmt.Sprint(w))
				}
				seen[placeOf(r)], count = true, count+1
			}
		}
		if repeats = count - len(seen); len(seen) == len(want) {
			return nil
		}
		first := m.shown[slices.IndexFunc(m.shown, func(r client.Record) bool { return !seen[placeOf(r)] })]
		errs := consumers[len(consumers)-1].Errors()
		return fmt.Errorf("%d are missing, first %v; the last errors are %v", len(want)-len(seen), placeOf(first), errs[max(0, len(errs)-3):])
	})
	return repeats
}

// expectOnce is awaitAll for consumers that have no cause to repeat a record, to change their order or to fail.
func (m *filterModel) expectOnce(when string, consumers ...*client.Consumer) {
	m.t.Helper()
	if repeats := m.awaitAll(when, consumers...); repeats > 0 {
		m.t.Fatalf("%s, %d records came again", when, repeats)
	}
	last := map[client.Partition]int64{}
	for _, consumer := range consumers {
		for _, r := range consumer.Records() {
			at := placeOf(r)
			if at.offset < last[at.Partition] {
				m.t.Fatalf("%s, %v came after offset %d", when, at, last[at.Partition])
			}
			last[at.Partition] = at.offset
		}
		if errs := consumer.Errors(); len(errs) > 0 {
			m.t.Fatalf("%s, a consumer had the errors %v", when, errs)
		}
	}
}

// commits asks the brokers themselves.
func (m *filterModel) commits(group string) (offsets kadm.OffsetResponses) {
	m.t.Helper()
	m.Eventually("the commits of "+group, func() (err error) {
		offsets, err = m.Admin.FetchOffsets(m.Context(), group)
		return err
	})
	return offsets
}

// awaitNoLag passes over a partition that has no commit and shows nothing, since most clients commit only what they are given.
func (m *filterModel) awaitNoLag(group string) {
	m.t.Helper()
	m.Eventually(group+" to have no lag at the brokers", func() error {
		ends, err := m.Admin.ListEndOffsets(m.Context(), m.names()...)
		committed := m.commits(group)
		ends.Each(func(end kadm.ListedOffset) {
			commit, found := committed.Lookup(end.Topic, end.Partition)
			due := found && commit.At >= 0 || slices.ContainsFunc(m.shown, func(r client.Record) bool { return r.Topic == end.Topic })
			if due && commit.At != end.Offset {
				err = errors.Join(err, fmt.Errorf("%s/%d is at %d of %d", end.Topic, end.Partition, commit.At, end.Offset))
			}
		})
		return err
	})
}

// crash kills a group's only member, and has the coordinator drop it as it would when its session ran out.
func (m *filterModel) crash(consumer *client.Consumer, group string) {
	m.t.Helper()
	consumer.Kill()
	described, err := m.Admin.DescribeGroups(m.Context(), group)
	harness.Must(m.t, err)
	leave := &kmsg.LeaveGroupRequest{Group: group}
	for _, member := range described[group].Members {
		leave.Members = append(leave.Members, kmsg.LeaveGroupRequestMember{MemberID: member.MemberID})
	}
	left, err := leave.RequestWith(m.Context(), m.writers[0])
	harness.Must(m.t, err)
	harness.Must(m.t, kerr.ErrorForCode(left.ErrorCode))
}

// awaitRequests waits until a proxy has had so many more requests of one kind.
func (m *filterModel) awaitRequests(p *harness.Proxy, api kmsg.Key, more float64) {
	m.t.Helper()
	want := requestsAt(p, api) + more
	m.Until(fmt.Sprint(more, " more of ", api.Name()), func() bool { return requestsAt(p, api) >= want })
}

func requestsAt(p *harness.Proxy, api kmsg.Key) float64 {
	return p.Metric("penstock_requests_total", fmt.Sprintf("api=%q", api.Name()))
}

// withOwnFilter puts a consumer's own filter in its client id.
func withOwnFilter(conn client.Conn, filter string) client.Conn {
	conn.ClientID = "reader?filter=" + filter
	return conn
}
