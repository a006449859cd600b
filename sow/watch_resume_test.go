package sow

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature/api/apitest"
	"penstock/sow/internal/define"
	"penstock/sow/internal/read"
	"penstock/sow/internal/watch"
)

const pricesPath = "/v1/sow/prices"

func randomWrites(random *rand.Rand) (texts []string) {
	if random.IntN(12) == 0 { // enough to use up a page's spare rows
		for _, key := range random.Perm(90)[:80+random.IntN(11)] {
			texts = append(texts, fmt.Sprint("k", key))
		}
		return texts
	}
	for range 1 + random.IntN([]int{3, 120}[random.IntN(2)]) {
		text := fmt.Sprint("k", random.IntN(90))
		if random.IntN(10) > 0 {
			q := []any{random.IntN(20), random.IntN(20), random.IntN(20), `"7"`, "null", "[3,12]"}[random.IntN(6)]
			text += fmt.Sprintf(`={"q":%v,"a":"%c","n":%d}`, q, 'x'+random.IntN(3), random.IntN(1000))
		}
		texts = append(texts, text)
	}
	return texts
}

func TestAScreenEqualsItsQueryWhereverItsConnectionBreaks(t *testing.T) {
	w, random := newWorld(t, 1), rand.New(rand.NewPCG(5, 6))
	w.topic("prices", 3, "compact")
	w.topic("prizes", 120, "compact") // too many for an id on every batch
	var nodes []*node
	var servers []string
	for _, indexes := range [][]string{nil, {"/q", "/n"}} {
		n := w.proxy(define.Definition{Name: "prices", Index: indexes}, define.Definition{Name: "prizes"})
		n.query(of("prices", "prizes"))
		nodes, servers = append(nodes, n), append(servers, n.serveHTTP())
	}
	screens := []*screen{
		newScreen(t, pricesPath, "filter=/q = 7", ""),
		newScreen(t, pricesPath, "filter=/q > 11 AND /a IN ('x', 'y')&select=/q, /a", "delta=true&consistency=local"),
		newScreen(t, pricesPath, "filter=/q < 5", "delta=true&conflate=2ms"),
		newScreen(t, pricesPath, "filter="+slowly("/q = 12"), "delta=true"),
		newScreen(t, "/v1/sow-search", "tables=^pri&filter=/q BETWEEN 2 AND 4", "conflate=1ms"),
		newScreen(t, "/v1/sow-search", "tables=^pri&order_by=/q DESC&limit=6&offset=1", ""),
		newScreen(t, pricesPath, "order_by=/n&limit=5", ""),
		newScreen(t, pricesPath, "order_by=/q DESC, /a&limit=8&offset=3&select=/q, /n", "delta=true"),
		newScreen(t, pricesPath, "filter=/a = 'x'&order_by=/q&limit=4", "delta=true&conflate=2ms&consistency=local"),
		newScreen(t, pricesPath, "limit=3&offset=2", ""),
		newScreen(t, pricesPath, "filter="+slowly("/q > 15")+"&order_by=/n DESC&limit=2", ""),
	}
	answers, counts := map[*screen][]string{}, map[string]int{}
	for range 40 {
		for range 1 + random.IntN(3) {
			table, partitions := "prices", 3
			if random.IntN(4) == 0 {
				table, partitions = "prizes", 2
			}
			w.writeBatch(table, int32(random.IntN(partitions)), randomWrites(random))
			nodes[0].query(read.Query{Tables: []string{table}, Limit: new(0)})
			for _, s := range screens {
				answers[s] = append(answers[s], s.answer(servers[1]))
			}
		}
		for _, s := range screens {
			if random.IntN(6) == 0 {
				s.disconnect()
				continue
			}
			for !s.settled || spellRows(s.rows) != answers[s][len(answers[s])-1] {
				switch event := s.next(); {
				case event == "":
					s.connectFor(servers[random.IntN(2)], random.IntN(1<<(9+random.IntN(7))))
				case event == "page_end" && s.path == pricesPath && !slices.Contains(answers[s], spellRows(s.rows)):
					t.Fatalf("%s never answered %s", s.query, spellRows(s.rows))
				}
			}
		}
	}
	for _, s := range screens {
		for _, event := range s.events {
			counts[event]++
			if strings.HasPrefix(event, "end") || strings.HasPrefix(event, "reset") && event != "reset incomplete" && event != "reset page" {
				t.Errorf("%s got %s", s.query, event)
			}
		}
	}
	for _, event := range []string{"resumed", "reset incomplete", "reset page", "page_end"} {
		if counts[event] < 5 {
			t.Errorf("%s came only %d times", event, counts[event])
		}
	}
}

// writeBatch makes one change set of the records.
func (w *world) writeBatch(topic string, partition int32, texts []string) {
	w.t.Helper()
	producer := w.client(kgo.ManualFlushing())
	defer producer.Close()
	var done kgo.FirstErrPromise
	for _, record := range records(topic, partition, texts...) {
		producer.Produce(w.t.Context(), record, done.Promise())
	}
	w.must(producer.Flush(w.t.Context()))
	w.must(done.Err())
}

func TestAResumedWatchGetsOnlyWhatItMissed(t *testing.T) {
	w, n := watchWorld(t)
	w.write("prices", 0, `same={"q":9}`, `goes={"q":9}`, `expires={"q":9}`, `leaves={"q":9}`)
	n.rows("prices")
	s := newScreen(t, pricesPath, "filter=/q > 5", "").connect(n.serveHTTP())
	s.expect("record expires", "record goes", "record leaves", "record same", "snapshot_end")
	w.write("prices", 0, `seen={"q":9}`)
	s.expect("update seen").disconnect()
	w.write("prices", 0, "goes", `leaves={"q":1}`, `new={"q":7}`, `new={"q":8}`)
	w.writeWith("penstock-reason=expired", "prices", 0, "expires")
	w.begin(records("prices", 0, `aborted={"q":9}`))(kgo.TryAbort)
	w.Compact()
	other := w.proxy(define.Definition{Name: "prices"})
	other.rows("prices")
	s.connect(other.serveHTTP()).expect("remove expires expired", "remove goes deleted", "remove leaves match", "update new", "resumed")
	s.connect(n.serveHTTP()).expect("resumed")
}

func TestAProxyThatIsBehindCatchesUpBeforeItResumesAWatch(t *testing.T) {
	w, n := watchWorld(t)
	n.rows("prices")
	server := n.serveHTTP()
	s := newScreen(t, pricesPath, "", "consistency=local").connect(server).expect("snapshot_end")
	s.disconnect()
	// Fetches are held until the proxy asks where the topic ends.
	held, asked := make(chan struct{}), make(chan struct{})
	hold, ask := sync.OnceFunc(func() { close(held) }), sync.OnceFunc(func() { close(asked) })
	defer ask()
	w.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		hold()
		w.SleepControl(func() { <-asked })
		return nil, nil, false
	})
	w.write("prices", 0, "a=1")
	<-held
	w.write("prices", 0, "b=1")
	w.ControlKey(int16(kmsg.ListOffsets), func(kmsg.Request) (kmsg.Response, error, bool) {
		ask()
		return nil, nil, false
	})
	s.connect(server).expect("update a", "update b", "resumed")
}

func TestAWatchThatCannotBeResumedSaysWhy(t *testing.T) {
	many := make([]string, 5000)
	for i := range many {
		many[i] = fmt.Sprintf("%01000d", i)
	}
	for reason, meanwhile := range map[string]func(*world, *screen){
		"invalid": func(_ *world, s *screen) { s.id = s.id[:len(s.id)-2] },
		"different": func(w *world, _ *screen) {
			w.must(w.DeleteTopic("prices"))
			w.topic("prices", 1, "compact")
		},
		"truncated": func(w *world, _ *screen) { w.must(w.DeleteRecords("prices", 0, 1)) },
		"too_many":  func(w *world, _ *screen) { w.write("prices", 0, many...) },
		"expired": func(w *world, _ *screen) {
			w.write("prices", 0, "b=1", "b", "c=1")
			w.write("prices", 0, "d=1")
			w.Compact()
		},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newWorld(t, 1)
			w.must(w.CreateTopic("prices", 1, map[string]string{"cleanup.policy": "compact,delete", "delete.retention.ms": "0"}))
			w.write("prices", 0, "a=1")
			n := w.proxy(define.Definition{Name: "prices"})
			n.rows("prices")
			server := n.serveHTTP()
			s := newScreen(t, pricesPath, "", "").connect(server).expect("record a", "snapshot_end")
			s.disconnect()
			meanwhile(w, s)
			n.rows("prices")
			s.connect(server).expect("reset " + reason)
			for s.next() != "snapshot_end" {
				if s.body == nil {
					t.Fatalf("the stream ended after %q", s.events)
				}
			}
			same(t, []string{spellRows(s.rows)}, s.answer(server))
			s.query = "filter=TRUE"
			s.connect(server).expect("reset different")
		})
	}
}

func TestAnEventSourceThatComesBackToAProxyThatIsNotReadyIsToldToTryAgain(t *testing.T) {
	w := newWorld(t, 1)
	n := w.proxyWith(nodeOptions{noTables: true}, define.Definition{Name: "prices"})
	s := newScreen(t, pricesPath, "", "")
	s.id = "1.mine"
	if s.connect(n.serveHTTP()).expect("end unavailable"); s.id != "1.mine" {
		t.Errorf("the id is now %q", s.id)
	}
}

func TestAPageSaysWhyRowsLeaveAndNeedsNoQueryUntilItsSpareRowsAreGone(t *testing.T) {
	w, n := watchWorld(t)
	var rows, deletes []string
	for i := range 100 {
		rows, deletes = append(rows, fmt.Sprintf(`k%d={"q":%d}`, i, i)), append(deletes, fmt.Sprint("k", i))
	}
	w.write("prices", 0, rows...)
	n.rows("prices")
	s := newScreen(t, pricesPath, "filter=/q IS NOT NULL&order_by=/q&limit=2", "").connect(n.serveHTTP()).expect("record k0", "record k1", "snapshot_end")
	scanned := n.metric("penstock_sow_query_scanned_rows_total", "")
	for _, step := range [][]string{
		{`first={"q":-1}`, "remove k1 page", "update first"},
		{`first={"q":0.5}`, "update first"},
		{`first={}`, "remove first match", "update k1"},
		{"k0", "remove k0 deleted", "update k2"},
	} {
		w.write("prices", 0, `k99={"q":100}`, step[0])
		s.expect(append(step[1:], "page_end")...)
	}
	if now := n.metric("penstock_sow_query_scanned_rows_total", ""); now != scanned {
		t.Errorf("%v rows were scanned", now-scanned)
	}
	w.writeBatch("prices", 0, deletes[:90])
	s.expect("remove k2 deleted", "remove k1 deleted", "update k90", "update k91", "page_end")
	w.write("prices", 0, `late={"q":90.5}`)
	s.expect("remove k91 page")
	// The page is again as it was at the last page_end, but the reader's is not.
	w.write("prices", 0, "late")
	s.connect(n.serveHTTP()).expect("reset incomplete", "record k90", "record k91", "snapshot_end")
	// It has all rows now, so it needs no query.
	scanned = n.metric("penstock_sow_query_scanned_rows_total", "")
	w.writeBatch("prices", 0, deletes[90:])
	s.expect("remove k91 deleted", "remove k90 deleted", "page_end")
	if now := n.metric("penstock_sow_query_scanned_rows_total", ""); now != scanned {
		t.Errorf("%v rows were scanned", now-scanned)
	}
}

func TestAPageIsNotToldOfWritesBeyondItAndIsReadAfreshIfItFallsBehind(t *testing.T) {
	w, n := watchWorld(t)
	w.producer = w.client(kgo.ProducerBatchMaxBytes(20_000_000), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i := range 40 {
		w.write("prices", 0, fmt.Sprintf("k%02d=1", i))
	}
	page := n.watch(read.Query{Tables: []string{"prices"}, Limit: new(1)}, watch.Options{})
	keen := n.watch(read.Query{Tables: []string{"prices"}, Select: "1 AS k"}, watch.Options{ChangesOnly: true})
	write := func(text string) (held float64) {
		w.write("prices", 0, text)
		keen.expect(text[:3] + `={"k":1}`)
		return n.metric("penstock_sow_watch_backlog_bytes", "")
	}
	if held := write("k39=2"); held != 0 {
		t.Errorf("%v bytes await the page", held)
	}
	for range 9 {
		write("k00=" + strings.Repeat("x", 4<<20))
	}
	if held := write("k00=last"); held != 0 {
		t.Errorf("%v bytes await the page", held)
	}
	page.expect("k00=1", "k00=last")
}

func TestAPageOfLargeRowsGivesUpItsSpareRowsAndThenIsRefused(t *testing.T) {
	w, n := watchWorld(t)
	w.producer = w.client(kgo.ProducerBatchMaxBytes(20_000_000), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i := range 9 {
		w.write("prices", 0, fmt.Sprintf("k%d=%s", i, strings.Repeat("x", 4<<20)))
	}
	q := read.Query{Tables: []string{"prices"}, Select: "1 AS k", Offset: 6, Limit: new(1)}
	page := n.watch(q, watch.Options{})
	w.write("prices", 0, "k0")
	page.expect(`k6={"k":1}`, "k6 page", `k7={"k":1}`)
	q.Offset = 7
	_, err := n.reader.Watch(t.Context(), q, watch.Options{})
	expectError(t, err, "take over 32 MiB")
}

func TestAPageThatCannotBeKeptIsRefused(t *testing.T) {
	client := apitest.As(t, idleTables(t, define.Definition{Name: "prices"}).routes(), "viewer")
	for query, want := range map[string]string{
		"order_by=/q": "needs a limit of 1 to 1000", "offset=1": "needs a limit", "limit=0": "needs a limit", "limit=1001": "needs a limit",
		"limit=10&offset=9991": "first 10000 rows", "limit=1&snapshot=false": "leave out snapshot=false", "limit=1&order_by=NOW()": "order_by: NOW()",
	} {
		client.Expect(400, want, "GET /v1/sow/prices/watch?"+query)
	}
}
