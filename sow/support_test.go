package sow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/internal/job"
	"penstock/internal/publish"
	"penstock/internal/setting"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/deletion"
	"penstock/sow/internal/edit"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/query"
	"penstock/sow/internal/read"
	"penstock/sow/internal/tableset"
)

// world is an embedded cluster, with a producer that goes to it directly.
type world struct {
	*kfake.Cluster
	t        *testing.T
	producer *kgo.Client
	registry *format.Registry
	limits   limits
}

func newWorld(t *testing.T, brokers int) *world {
	t.Helper()
	t.Parallel()
	w := &world{Cluster: testkit.Kafka(t, kfake.NumBrokers(brokers)), t: t, limits: limits{MaxMemoryBytes: defaultTotalMemoryBytes}}
	w.producer = w.client()
	return w
}

func (w *world) client(options ...kgo.Opt) *kgo.Client {
	defaults := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)}
	return testkit.Client(w.t, w.ListenAddrs(), append(defaults, options...)...)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) topic(name string, partitions int32, policy string) {
	w.t.Helper()
	w.must(w.CreateTopic(name, partitions, map[string]string{"cleanup.policy": policy}))
}

// records reads "key=value", "=value" with no key, and "key" with a null value.
func records(topic string, partition int32, texts ...string) []*kgo.Record {
	list := make([]*kgo.Record, len(texts))
	for i, text := range texts {
		key, value, hasValue := strings.Cut(text, "=")
		list[i] = &kgo.Record{Topic: topic, Partition: partition}
		if key != "" {
			list[i].Key = []byte(key)
		}
		if hasValue {
			list[i].Value = []byte(value)
		}
	}
	return list
}

func texts(list []*kgo.Record) []string {
	var out []string
	for _, record := range list {
		if record.Value == nil {
			out = append(out, string(record.Key))
		} else {
			out = append(out, fmt.Sprintf("%s=%s", record.Key, record.Value))
		}
	}
	return out
}

func (w *world) write(topic string, partition int32, texts ...string) {
	w.t.Helper()
	w.must(w.producer.ProduceSync(testkit.Context(w.t), records(topic, partition, texts...)...).FirstErr())
}

// begin leaves a transaction open, and returns the function that ends it.
func (w *world) begin(list []*kgo.Record) func(kgo.TransactionEndTry) {
	w.t.Helper()
	client := w.client(kgo.TransactionalID(fmt.Sprintf("%p", list[0])))
	w.must(client.BeginTransaction())
	w.must(client.ProduceSync(testkit.Context(w.t), list...).FirstErr())
	return func(how kgo.TransactionEndTry) { w.must(client.EndTransaction(testkit.Context(w.t), how)) }
}

// versions writes several values of each key, and returns the last ones.
func (w *world) versions(topic string, partition int32, keys, times int) (last []string) {
	w.t.Helper()
	for version := range times {
		last = nil
		for key := range keys {
			last = append(last, fmt.Sprintf("k%d.%03d=%0100d", partition, key, version))
		}
		w.write(topic, partition, last...)
	}
	return last
}

// node is one proxy.
type node struct {
	*testkit.Node
	server
	w       *world
	jobs    *job.Runner
	addr    string
	dataDir string
}

type nodeOptions struct {
	noTables, noJobs bool
	limits           fetch.Limits
	logs             zapcore.Core
	// dataDir is that of an earlier proxy.
	dataDir string
	// onChange hears of each change to the control log before the tables do.
	onChange func(*node)
}

func (w *world) proxy(defs ...define.Definition) *node {
	w.t.Helper()
	return w.proxyWith(nodeOptions{}, defs...)
}

func (w *world) proxyWith(options nodeOptions, defs ...define.Definition) *node {
	w.t.Helper()
	dataDir := cmp.Or(options.dataDir, w.t.TempDir()) // first, so that it outlasts the proxy
	n := &node{w: w, Node: testkit.NewNode(w.t, w.Cluster, func(c *control.Config) { c.RunsJobs = !options.noJobs })}
	n.dataDir = dataDir
	if options.limits == (fetch.Limits{}) {
		options.limits = fetch.Limits{Pins: maxPins, PinAge: maxPinAge, SyncWait: testkit.Patience, HeldKeys: maxHeldKeys}
	}
	if options.logs != nil {
		n.Logger = zap.New(options.logs)
	}
	n.jobs = job.New(job.Config{Cluster: n.Cluster, Control: n.Control, Logger: n.Logger, Metrics: n.Metrics})
	book := filters.New(w.registry, n.Logger, n.Metrics)
	editor := fetches.New(n.Cluster, book)
	host := &feature.Host{
		Copies: copies.New(n.Cluster, n.Control, book, n.Logger), Filters: book,
		Fetches: editor, Cluster: n.Cluster, Control: n.Control, Jobs: n.jobs, Registry: cmp.Or(w.registry, new(format.Registry)), Logger: n.Logger, Metrics: n.Metrics,
	}
	if !options.noTables {
		host.Roles = []string{role}
	}
	if options.onChange != nil {
		n.Control.OnChange(func(control.Change) { options.onChange(n) })
	}
	n.server = newServer(host, options.limits)
	n.reload(defs...)
	n.Go(n.jobs.Run)
	n.Go(n.tables.Run)
	n.addr = n.Serve(editor)
	return n
}

func (n *node) reload(defs ...define.Definition) {
	n.w.t.Helper()
	own := &settings{Tables: defs, Limits: n.w.limits, DataDir: n.dataDir}
	n.w.must(own.Validate(&feature.Config{SchemaRegistry: new(format.RegistryConfig)}))
	n.configure(own)
	n.Join(own.Policy().Governs...)
}

func (n *node) read(ctx context.Context, q read.Query) (rows []string, err error) {
	q.Consistency = cmp.Or(q.Consistency, tableset.Current)
	err = n.reader.Query(ctx, q, func(record query.Record) error {
		rows = append(rows, record.Row.Key()+"="+string(record.Value))
		return nil
	})
	return rows, err
}

// query asks again while the answer is "not now".
func (n *node) query(q read.Query) (rows []string) {
	n.w.t.Helper()
	var err error
	defer func() {
		if err != nil {
			n.w.t.Log(err)
		}
	}()
	testkit.Eventually(n.w.t, fmt.Sprint("a read of ", q.Tables), func() bool {
		rows, err = n.read(testkit.Context(n.w.t), q)
		return err == nil
	})
	return rows
}

func (n *node) rows(table string) []string {
	n.w.t.Helper()
	return n.query(of(table))
}

func of(tables ...string) read.Query { return read.Query{Tables: tables} }

func locally(table string) read.Query {
	return read.Query{Tables: []string{table}, Consistency: tableset.Local}
}

func allowAll(define.Definition) error { return nil }

func (n *node) edit(allow func(define.Definition) error) edit.Editor {
	return edit.Editor{Host: n.host, Tables: n.tables, Allow: allow, AllowSource: func(string) error { return nil }}
}

func (n *node) awaitState(state, reason string) {
	n.w.t.Helper()
	testkit.Eventually(n.w.t, fmt.Sprintf("the state %s, for %q", state, reason), func() bool {
		status := n.tables.List()[0]
		return status.State == state && strings.Contains(status.Reason, reason)
	})
}

// metric sums the series of a name that have a label with the value, if one is given.
func (n *node) metric(name, labelValue string) (sum float64) {
	n.w.t.Helper()
	families, err := n.Metrics.Gather()
	n.w.must(err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			matches := labelValue == ""
			for _, label := range series.GetLabel() {
				matches = matches || label.GetValue() == labelValue
			}
			if family.GetName() == name && matches {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

type consumer struct {
	*kgo.Client
	t *testing.T
}

func (n *node) consume(topic string, options ...kgo.Opt) consumer {
	defaults := []kgo.Opt{kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100 * time.Millisecond)}
	return consumer{testkit.Client(n.w.t, []string{n.addr}, append(defaults, options...)...), n.w.t}
}

func (c consumer) take(count int) (taken []*kgo.Record) {
	c.t.Helper()
	for ctx := testkit.Context(c.t); len(taken) < count; {
		fetches := c.PollRecords(ctx, count-len(taken))
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("after %d of %d records: %v\n%.2000s", len(taken), count, err, strings.Join(texts(taken), " "))
		}
		taken = append(taken, fetches.Records()...)
	}
	return taken
}

// expect checks the next records, in any order.
func (c consumer) expect(want ...string) {
	c.t.Helper()
	same(c.t, slices.Sorted(slices.Values(texts(c.take(len(want))))), slices.Sorted(slices.Values(want))...)
}

func same(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("\n got %d: %.3000s\nwant %d: %.3000s", len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
	}
}

// columns reads pairs of a name and an expression.
func columns(words ...string) (pairs setting.Pairs) {
	for pair := range slices.Chunk(words, 2) {
		pairs = append(pairs, setting.Pair{Key: pair[0], Value: pair[1]})
	}
	return pairs
}

// writeWith gives each record a header, as "name=value".
func (w *world) writeWith(header, topic string, partition int32, texts ...string) {
	w.t.Helper()
	name, value, _ := strings.Cut(header, "=")
	list := records(topic, partition, texts...)
	for _, record := range list {
		record.Headers = []kgo.RecordHeader{{Key: name, Value: []byte(value)}}
	}
	w.must(w.producer.ProduceSync(testkit.Context(w.t), list...).FirstErr())
}

// delete calls meanwhile before each of its writes.
func (n *node) delete(d deletion.Request, meanwhile func()) (deleted int) {
	n.w.t.Helper()
	d.Write = func(ctx context.Context, topic string, written []publish.Record) error {
		meanwhile()
		var list []*kgo.Record
		for _, r := range written {
			list = append(list, &kgo.Record{Topic: topic, Partition: max(r.Partition, 0), Key: r.Key, Value: r.Value, Timestamp: r.Timestamp, Headers: r.Headers})
		}
		return n.w.producer.ProduceSync(ctx, list...).FirstErr()
	}
	deleted, err := deletion.Run(testkit.Context(n.w.t), n.Cluster, n.tables, n.reader, d)
	n.w.must(err)
	return deleted
}

// awaitRows is for what comes about with time.
func (n *node) awaitRows(table string, want ...string) {
	n.w.t.Helper()
	testkit.Eventually(n.w.t, fmt.Sprintf("%s to hold %q", table, want), func() bool { return slices.Equal(n.rows(table), want) })
}

// events takes records, and spells a tombstone with its reason.
func (c consumer) events(count int) []string {
	c.t.Helper()
	taken := c.take(count)
	events := texts(taken)
	for i, record := range taken {
		for _, header := range record.Headers {
			if header.Key == "penstock-reason" {
				events[i] += " " + string(header.Value)
			}
		}
	}
	return events
}

// reasons takes rejected records, and checks how the reason of each begins.
func (c consumer) reasons(want ...string) {
	c.t.Helper()
	for i, record := range c.take(len(want)) {
		if got := string(record.Headers[len(record.Headers)-1].Value); !strings.HasPrefix(got, want[i]) {
			c.t.Errorf("%s was rejected since %s, not %s", record.Value, got, want[i])
		}
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}
