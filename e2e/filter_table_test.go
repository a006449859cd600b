package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	// dealTables has one table in place, on disk, and one that is made from a source.
	dealTables = `
cluster: {heartbeat_timeout: 3s}
data_dir: data
sow:
  - {name: table-kept-$ID, index: [/desk], storage: disk}
  - {name: table-made-$ID, source: deals-$ID, key: [/id], index: [/desk]}
`
	eastDeskOnly = `
rulesets: [{name: no-card, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}]
filters: [{topic: table-*, filter: /desk = 'east', ruleset: no-card}]
`
)

// dealBook writes the same rows to both of dealTables.
type dealBook struct {
	*harness.Scenario
	t          *testing.T
	c          client.Client
	p          *harness.Proxy
	tables     []string
	source     string
	partitions int32
	writer     *client.Producer
}

func beginDealBook(t *testing.T, s *harness.Scenario, c client.Client, config string, partitions int32) *dealBook {
	b := &dealBook{
		Scenario: s, t: t, c: c, partitions: partitions, source: s.Topic("deals", partitions),
		writer: suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct, Codec: "gzip"}), // which every client reads
		tables: []string{s.Topic("table-kept", partitions, "cleanup.policy=compact", "min.compaction.lag.ms=3600000"), s.Name("table-made")},
	}
	b.p = s.StartProxy(dealTables + config)
	b.awaitCurrent()
	s.AwaitTopic(b.tables[1])
	return b
}

func (b *dealBook) awaitCurrent() {
	b.t.Helper()
	for _, table := range b.tables {
		b.p.AwaitStatus("/v1/sow/"+table+"?limit=0", 200)
	}
}

// write takes rows as "KEY DESK QTY", and deletes as "KEY".
func (b *dealBook) write(rows ...string) {
	b.t.Helper()
	var records []client.Record
	for _, row := range rows {
		parts := strings.Fields(row)
		r := client.Record{Key: parts[0], Partition: int32(parts[0][len(parts[0])-1]) % b.partitions, Tombstone: len(parts) == 1}
		if !r.Tombstone {
			r.Value = fmt.Sprintf(`{"id":%q,"desk":%q,"qty":%s,"card":"4111"}`, parts[0], parts[1], parts[2])
			r.Headers = []client.Header{{Key: "desk", Value: parts[1]}}
		}
		for _, r.Topic = range []string{b.tables[0], b.source} {
			records = append(records, r)
		}
	}
	b.writer.MustSend(records...)
}

// dealReader is a member of a group that reads both tables.
type dealReader struct {
	*client.Consumer
	b    *dealBook
	want []string
}

func (b *dealBook) read(p *harness.Proxy, group, ownFilter string) *dealReader {
	conn := p.Conn()
	if ownFilter != "" {
		conn.ClientID = "reader?filter=" + ownFilter
	}
	// kafka-go's ReadMessage commits first, and drops the record if the reply to that is lost with a proxy.
	config := client.ConsumerConfig{Conn: conn, Group: b.Name(group), Topics: b.tables, ManualCommit: b.c.Name == client.KafkaGo}
	return &dealReader{b: b, Consumer: b.c.Consumer(b.t, config)}
}

// dealOf spells a row as dealBook.write takes it, with "card" after it unless that is masked. A tombstone is "KEY left", if it is for a match, or "KEY".
func dealOf(r client.Record) string {
	if !r.Tombstone {
		return strings.NewReplacer(`{"id":"`, "", `","desk":"`, " ", `","qty":`, " ", `,"card":"4111"`, " card", "}", "").Replace(r.Value)
	}
	spelled := r.Key
	for _, header := range r.Headers {
		switch header {
		case client.Header{Key: "penstock-reason", Value: "match"}:
			spelled += " left"
		case client.Header{Key: "penstock-reason", Value: "deleted"}:
		default:
			spelled += fmt.Sprint(" with ", header)
		}
	}
	return spelled
}

// expect checks the next records of each table, which has one partition, and that they have the offsets of the broker's.
func (r *dealReader) expect(want ...string) {
	b := r.b
	b.t.Helper()
	r.want = append(r.want, want...)
	for _, table := range b.tables {
		var got []string
		b.Eventually("the records of "+table, func() error {
			got = nil
			for _, record := range tableRecordsOf(table, r.Records()) {
				got = append(got, dealOf(record))
			}
			if len(got) < len(r.want) && slices.Equal(got, r.want[:len(got)]) {
				return fmt.Errorf("got %q, want %q; errors: %v", got, r.want, r.Errors())
			}
			return nil
		})
		if !slices.Equal(got, r.want) {
			b.t.Fatalf("%s gave %q, want %q", table, got, r.want)
		}
	}
}

func (r *dealReader) expectRealOffsets() {
	r.b.t.Helper()
	for _, table := range r.b.tables {
		log := r.b.ReadAll(table, client.ReadCommitted)
		for _, got := range tableRecordsOf(table, r.Records()) {
			if !slices.ContainsFunc(log, func(stored client.Record) bool { return stored.Offset == got.Offset && stored.Key == got.Key }) {
				r.b.t.Errorf("the broker has no record like %+v", got)
			}
		}
	}
}

func (r *dealReader) leave() {
	r.b.t.Helper()
	harness.Must(r.b.t, r.Commit())
	r.Close()
}

func (b *dealBook) awaitSure(p *harness.Proxy) {
	b.t.Helper()
	b.Until("the proxy to know which rows its readers hold", func() bool { return p.Metric("penstock_sow_unsure_readers") == 0 })
}

func (b *dealBook) hasLedger() bool {
	topics, err := b.Admin.ListTopics(b.Context())
	harness.Must(b.t, err)
	return slices.ContainsFunc(topics.Sorted(), func(d kadm.TopicDetail) bool { return d.Topic == "_penstock."+b.ID+".shown" })
}

func TestAFilteredTableGivesItsMatchingRowsByIndexAndThenTheirChanges(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		b := beginDealBook(t, s, c, eastDeskOnly, 1)
		rows := []string{"a east 1", "moved east 1", "b west 1", "small east 0", "a east 2", "b east 1", "c east 1", "gone east 1", "moved west 1"}
		for i := range 200 {
			rows = append(rows, fmt.Sprint("other", i, " west 1"))
		}
		b.write(append(rows, "gone")...)

		r := b.read(b.p, "group", "/qty > 0 AND /card IS NULL")
		r.expect("a east 2", "b east 1", "c east 1")
		if found, scanned := b.p.Metric("penstock_sow_filtered_rows_total", `access="index"`), b.p.Metric("penstock_sow_filtered_rows_total", `access="scan"`); found < 8 || found > 40 || scanned > 0 {
			t.Errorf("%v rows were found by index, and %v by a scan; want about 4 a table", found, scanned)
		}

		b.write("new west 1", "other1 west 2", "other2", "a west 2", "a west 3", "a", "b east 0", "c", "moved west 2", "small east 5", "moved east 3")
		r.expect("a left", "b left", "c", "small east 5", "moved east 3")
		r.expectRealOffsets()
		if errs := r.Errors(); len(errs) > 0 {
			t.Errorf("the consumer reported %v", errs)
		}
	})
}

// leaveWhileAway has two rows stop matching while their reader is away, and every proxy is lost. The reader was never allowed "secret".
func leaveWhileAway(b *dealBook, meanwhile func()) {
	b.write("a east 1", "secret west 1", "b east 1", "c east 1")
	r := b.read(b.p, "group", "")
	r.expect("a east 1", "b east 1", "c east 1")
	b.write("late east 1")
	r.expect("late east 1")
	r.leave()

	b.write("a west 1", "secret west 2", "a west 2", "late west 1", "gone west 1", "gone", "c")
	b.awaitCurrent()
	b.p.Kill()
	meanwhile()
	b.p.Start()
	b.write("d east 1")
	b.awaitCurrent()
	r = b.read(b.p, "group", "")
	r.expect("a left", "late left", "c", "d east 1")

	b.awaitSure(b.p)
	b.write("secret west 3", "a west 3", "b west 1", "e east 1")
	r.expect("b left", "e east 1")
}

func TestARowThatLeftWhileItsReaderWasAwayIsRemovedAfterEveryProxyWasKilled(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		leaveWhileAway(beginDealBook(t, s, c, eastDeskOnly, 1), func() {})
	})
}

func TestAnOwnFilterAloneFollowsATableWithNoLedger(t *testing.T) {
	b := beginDealBook(t, suite.Begin(t), suite.Client(t, client.FranzGo), "", 1)
	b.write("a east 1", "b east 9", "c west 9", "d west 1")
	r := b.read(b.p, "group", "/qty > 5")
	r.expect("b east 9 card", "c west 9 card")
	b.write("new east 1", "b east 2", "a east 7")
	r.expect("b left", "a east 7 card")
	r.leave()

	b.write("c west 1", "c west 2", "d west 8")
	b.awaitCurrent()
	r = b.read(b.p, "group", "/qty > 5")
	r.expect("c left", "d west 8 card")
	b.awaitSure(b.p)
	b.write("newer east 1", "a east 1")
	r.expect("a left")
	if scanned := b.p.Metric("penstock_sow_filtered_rows_total", `access="scan"`); scanned == 0 || b.hasLedger() {
		t.Errorf("%v rows were scanned, and there is a ledger: %v", scanned, b.hasLedger())
	}
}

func TestAProxyThatDoesNotHoldAFilteredTableRemovesOnlyTheRowsThatWereAllowed(t *testing.T) {
	b := beginDealBook(t, suite.Begin(t), suite.Client(t, client.FranzGo), eastDeskOnly, 1)
	sidecar := b.StartProxy(strings.Replace(dealTables, "3s}", "3s, roles: []}", 1) + eastDeskOnly)
	b.write("a east 1", "secret west 1", "b east 1", "a east 2")
	r := b.read(b.p, "group", "")
	r.expect("b east 1", "a east 2")
	r.leave()

	b.write("secret west 2", "a west 1", "a west 2", "c east 1")
	r = b.read(sidecar, "group", "")
	r.expect("a left", "c east 1")
	b.write("secret", "b west 1", "c")
	r.expect("b left", "c")

	// From the beginning it has no snapshot, and gives each version that matches.
	b.read(sidecar, "another", "").expect("a east 1", "b east 1", "a east 2", "a left", "c east 1", "b left", "c")
	if !b.hasLedger() {
		t.Error("there is no ledger")
	}
}

func TestAResumedReaderLearnsNoKeyOfARowThatItsMaskWithholds(t *testing.T) {
	b := beginDealBook(t, suite.Begin(t), suite.Client(t, client.FranzGo), `
rulesets: [{name: fails-in-the-west, match: /desk = 'west', actions: [{json: {steps: [{op: set, selector: $.qty.deeper, value: x}]}}]}]
filters: [{topic: table-*, ruleset: fails-in-the-west}]
`, 1)
	b.write("a east 1", "secret west 1", "b east 1")
	r := b.read(b.p, "group", "")
	r.expect("a east 1 card", "b east 1 card")
	r.leave()
	b.write("secret west 2", "a west 1", "secret", "c east 1")
	b.read(b.p, "group", "").expect("a left", "c east 1 card")
}
