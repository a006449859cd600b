package sow

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/feature/api/apitest"
	"penstock/internal/format"
	"penstock/internal/gate/filters"
	"penstock/internal/gate/filters/filtertest"
	"penstock/internal/setting"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/deletion"
	"penstock/sow/internal/query"
)

const (
	deskFilter = `filters: [{topic: prices, filter: "/desk IN ('a', 7)"}]`
	cardMask   = `
rulesets: [{name: mask, actions: [{json: {steps: [{op: set, selector: $.card, value: "0", type: number}, {op: set, selector: $.desk, value: mine}]}}]}]
filters: [{topic: prices, filter: "/desk IN ('a', 7)", ruleset: mask}]`
)

func pricesProxy(w *world, config string) *node {
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices", Index: []string{"/desk", "/card", "/q"}})
	filtertest.Configure(w.t, n.host.Filters, config)
	n.rows("prices")
	testkit.Eventually(w.t, "the indexes", func() bool { return !strings.Contains(fmt.Sprint(n.tables.List()[0].Indexes), "building") })
	return n
}

// twins is a table with a filter, and one with none that is given only what the first shows.
type twins struct {
	*rand.Rand
	all, shown *node
	masks      bool
}

// write never lets a key that begins with h be shown.
func (tw twins) write() {
	var all, shown []string
	for range 1 + tw.IntN(40) {
		key, desk := fmt.Sprint("k", tw.IntN(30)), []string{`"a"`, `"a"`, `"7"`, `["a",7,"7"]`, `"b"`, `null`, ""}[tw.IntN(7)]
		if tw.IntN(4) == 0 {
			key, desk = "h"+key, `"b"`
		}
		const row = `%s={"desk":%s,"card":%d,"q":%d}`
		card, q := 1+tw.IntN(9), tw.IntN(20)
		stored, seen := fmt.Sprintf(row, key, desk, card, q), fmt.Sprintf(row, key, `"mine"`, 0, q)
		if desk == "" {
			stored = key
		}
		if !strings.ContainsAny(desk, "a7") {
			seen = key
		} else if !tw.masks {
			seen = stored
		}
		all, shown = append(all, stored), append(shown, seen)
	}
	tw.all.w.writeBatch("prices", 0, all)
	tw.shown.w.writeBatch("prices", 0, shown)
}

func (tw twins) pick(choices ...string) string { return choices[tw.IntN(len(choices))] }

func (tw twins) randomCall() string {
	key, given := tw.pick("k", "k", "hk")+fmt.Sprint(tw.IntN(30)), url.Values{}
	if tw.IntN(6) == 0 {
		return pricesPath + "/keys/" + key + tw.pick("", "?select=/card")
	}
	given.Set("filter", tw.pick("", "", "/card = 0", "/card > 4", "/desk = 'mine'", "/desk = 'b'", "/desk = 7", "/q < 7", "/q = 3 AND /card < 5", "KEY() LIKE 'k1%'", "KEY() < 'k'"))
	if tw.IntN(5) == 0 {
		return pricesPath + "/count?" + given.Encode()
	}
	given.Set("order_by", tw.pick("", "", "/card", "/card DESC, /q", "/desk", "/desk DESC", "/q DESC", "KEY() DESC"))
	given.Set("select", tw.pick("", "/card, /desk"))
	given.Set("offset", tw.pick("", "1", "5"))
	given.Set("limit", tw.pick("", "1", "4"))
	given.Set("after", tw.pick("", "", key))
	return tw.pick(pricesPath+"?", "/v1/sow-search?tables=pri&") + given.Encode()
}

func answerOf(t *testing.T, address string) string {
	t.Helper()
	response, err := http.Get(address)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.Status + string(body)
}

func TestAFilteredCallerGetsTheAnswersOfATableOfOnlyItsMaskedRows(t *testing.T) {
	timestamp, cursor := regexp.MustCompile(`"timestamp":"[^"]*"`), regexp.MustCompile(`"next":"([^"]*)"`)
	for name, config := range map[string]string{"filter": deskFilter, "mask": cardMask} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			other := &world{Cluster: testkit.Kafka(t), t: t, limits: w.limits}
			tw := twins{rand.New(rand.NewPCG(17, uint64(len(name)))), pricesProxy(w, config), pricesProxy(other, "filters: []"), name == "mask"}
			filtered, model := tw.all.serveHTTP(), tw.shown.serveHTTP()
			var compare func(call string)
			compare = func(call string) {
				got, want := answerOf(t, filtered+call), answerOf(t, model+call)
				if timestamp.ReplaceAllString(got, "") != timestamp.ReplaceAllString(want, "") {
					t.Fatalf("%s:\n got %s\nwant %s", call, got, want)
				}
				if next := cursor.FindStringSubmatch(got); next != nil && strings.Contains(call, "after=&") {
					compare(strings.Replace(call, "after=&", "after="+next[1]+"&", 1))
				}
			}
			screens := []*screen{
				newScreen(t, pricesPath, "", "delta=true"),
				newScreen(t, pricesPath, "filter=/card < 5 AND /q > 3", ""),
				newScreen(t, pricesPath, "filter=/desk IN ('mine', 'b', 7)&select=/card", "conflate=1ms"),
				newScreen(t, pricesPath, "order_by=/card DESC, /q&limit=3&offset=1", "delta=true"),
			}
			for range 15 {
				tw.write()
				for range 30 {
					compare(tw.randomCall())
				}
				for _, s := range screens {
					if tw.IntN(5) == 0 {
						s.disconnect()
						continue
					}
					for want := s.answer(model); !s.settled || spellRows(s.rows) != want; {
						if s.next() == "" {
							s.connect(filtered)
						}
					}
					if at := slices.IndexFunc(s.events, func(event string) bool { return strings.Contains(event, " hk") }); at >= 0 {
						t.Fatalf("%s got %s", s.query, s.events[at])
					}
				}
			}
		})
	}
}

func TestAPlanAndAStatusTellNothingOfHiddenRows(t *testing.T) {
	w := newWorld(t, 1)
	n := pricesProxy(w, deskFilter)
	w.write("prices", 0, `mine={"desk":"a","card":1}`)
	for i := range 50 {
		w.write("prices", 0, fmt.Sprintf(`h%d={"desk":"b","card":2}`, i))
	}
	caller := apitest.As(t, n.routes(), "ann")
	present, absent := caller.Expect(200, `"index":"/desk"`, "GET /v1/sow/prices?explain=true&filter=/card=2"), caller.Expect(200, "", "GET /v1/sow/prices?explain=true&filter=/card=3")
	if present != absent || strings.Contains(present, "candidates") {
		t.Errorf("the plans are %s and %s", present, absent)
	}
	if status := caller.Expect(200, `"restricted":true`, "GET /v1/sow"); strings.Contains(status, `"rows"`) || strings.Contains(status, `"memory_bytes"`) || strings.Contains(status, `"bytes"`) {
		t.Errorf("got %s", status)
	}
	const scanned = "penstock_sow_query_scanned_rows_total"
	before := n.metric(scanned, "")
	if caller.Expect(200, `{"count":1}`, "GET /v1/sow/prices/count"); n.metric(scanned, "") != before+1 {
		t.Errorf("a count read %v rows, though an index serves the filter", n.metric(scanned, "")-before)
	}
}

func TestAFilteredWatchResumesOnlyWhereItsKeysAreKnown(t *testing.T) {
	w := newWorld(t, 1)
	n := pricesProxy(w, deskFilter)
	server := n.serveHTTP()
	w.write("prices", 0, `moves={"desk":"a"}`, `stays={"desk":"a"}`, `hidden={"desk":"b"}`)
	s := newScreen(t, pricesPath, "", "").connect(server).expect("record moves", "record stays", "snapshot_end")
	w.write("prices", 0, "hidden", `moves={"desk":"b"}`, "moves", `stays={"desk":"a","q":1}`)
	s.expect("remove moves match", "update stays").disconnect()
	s = newScreen(t, pricesPath, "", "").connect(server).expect("record stays", "snapshot_end")
	s.disconnect()
	w.write("prices", 0, `new={"desk":"a"}`)
	s.connect(server).expect("update new", "resumed").disconnect()
	w.write("prices", 0, `new={"desk":"b"}`)
	s.connect(server).expect("reset filter", "record stays", "snapshot_end")

	filtertest.Configure(t, n.host.Filters, strings.Replace(deskFilter, "[{", "[{topic: other, filter: 'FALSE'}, {", 1))
	w.write("prices", 0, `stays={"desk":"a","q":2}`)
	s.expect("update stays")
	filtertest.Configure(t, n.host.Filters, cardMask)
	s.expect("end unavailable").connect(server).expect("reset different", "record stays", "snapshot_end")
	filtertest.Configure(t, n.host.Filters, "filters: []")
	s.expect("end unavailable").connect(server).expect("reset different", "record new", "record stays", "snapshot_end")
	filtertest.Configure(t, n.host.Filters, deskFilter)
	s.expect("end unavailable")
}

func TestHistoryShowsEachRowAsItWasAllowedThen(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.History = time.Hour
	n := w.proxy(def)
	filtertest.Configure(t, n.host.Filters, strings.Replace(cardMask, "prices", "orders.sow", 1))
	n.moment("orders.sow")
	w.write("orders", 0, `={"id":1,"desk":"a","card":5}`, `={"id":2,"desk":"a","card":5}`, `={"id":2,"desk":"b","card":5}`)
	at := fmt.Sprint("at=", n.moment("orders.sow").UnixMilli())
	w.write("orders", 0, `={"id":1,"desk":"b"}`, `={"id":2,"desk":"a"}`)
	caller := apitest.As(t, n.routes(), "ann")
	caller.Expect(200, `{"id":1,"desk":"mine","card":0}`, "GET /v1/sow/orders.sow/keys/1?"+at)
	caller.Expect(404, "no key", "GET /v1/sow/orders.sow/keys/2?"+at)
	caller.Expect(200, `{"count":1}`, "GET /v1/sow/orders.sow/count?"+at)
	caller.Expect(200, `{"count":0}`, "GET /v1/sow/orders.sow/count?filter=/card=5&"+at)
}

func TestAFilteredDeleteSparesARowThatIsHiddenOrBecomesSo(t *testing.T) {
	for name, table := range map[string]define.Definition{"in place": {Name: "prices"}, "from a source": {Name: "prices", Source: "quotes"}} {
		t.Run(name, func(t *testing.T) {
			w, source := newWorld(t, 1), table.InputNames()[0]
			w.topic(source, 1, "compact")
			n := w.proxy(table)
			filtertest.Configure(t, n.host.Filters, cardMask)
			const hidden = `={"desk":"b","card":5}`
			w.write(source, 0, `goes={"desk":"a","card":5}`, `named={"desk":"a","card":5}`, `moves={"desk":"a","card":5}`, "hidden"+hidden)
			n.rows("prices")
			filter, err := n.host.Filters.For(filters.Reader{}, "prices")
			w.must(err)
			restrictions, err := query.Restrict(map[string]*filters.Filter{"prices": filter})
			w.must(err)
			defer restrictions.Close()
			remove := func(request deletion.Request, meanwhile func()) int {
				request.Table, request.Restrictions = "prices", restrictions
				return n.delete(request, meanwhile)
			}
			counts := []int{
				remove(deletion.Request{Filter: "/card = 5"}, func() {}),
				remove(deletion.Request{Key: new("hidden")}, func() {}),
				remove(deletion.Request{Key: new("moves")}, sync.OnceFunc(func() { w.write(source, 0, "moves"+hidden) })),
				remove(deletion.Request{Key: new("named")}, func() {}),
				remove(deletion.Request{Filter: "/card = 0"}, func() {}),
			}
			if same(t, n.rows("prices"), "hidden"+hidden, "moves"+hidden); !slices.Equal(counts, []int{0, 0, 0, 1, 1}) {
				t.Errorf("the deletes counted %v", counts)
			}
		})
	}
}

func TestARestrictedCallerCanNeitherReadNorMakeACopy(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(ordersTable())
	filtertest.Configure(t, n.host.Filters, `filters: [{topic: orders, principals: ["Token:ann"], filter: /id = 1}]`)
	w.write("orders", 0, `={"id":2}`)
	n.rows("orders.sow")
	ann, bob := apitest.As(t, n.routes(), "ann"), apitest.As(t, n.routes(), "bob")
	for _, call := range []string{
		"GET /v1/sow/orders.sow", "GET /v1/sow/orders.sow/keys/2", "GET /v1/sow/orders.sow/count", "GET /v1/sow/orders.sow/watch",
		"DELETE /v1/sow/orders.sow/keys/2", "DELETE /v1/sow/orders.sow?filter=TRUE", "POST /v1/sow/orders.sow/rebuild", "POST /v1/sow/orders.sow/rebuild?dry_run=true",
		`PUT /v1/sow/copy/definition {"source":"orders"}`, `PUT /v1/sow/copy/definition?dry_run=true {"source":"ord*"}`,
		`PUT /v1/sow/copy/definition {"source":"orders.sow","filter":"TRUE"}`, `PUT /v1/sow/orders/definition {}`,
	} {
		ann.Expect(403, "Token:ann", call)
	}
	ann.Expect(200, "[\n]", "GET /v1/sow-search?tables=orders")
	bob.Expect(200, `{"id":2}`, "GET /v1/sow-search?tables=orders")
	bob.Expect(200, `"rows":1`, "GET /v1/sow")

	n.host.Filters.SetLacking([]setting.Pattern{"orders"})
	bob.Expect(503, "another penstock proxy", "GET /v1/sow-search?tables=orders")
}

func TestAFilterWaitsForTheRegistryAndMasksAvro(t *testing.T) {
	w, server := newWorld(t, 1), srfake.New()
	t.Cleanup(server.Close)
	server.SeedSchema("prices", 1, 1, sr.Schema{Schema: `{"type":"record","name":"P","fields":[{"name":"desk","type":"string"},{"name":"card","type":"int"}]}`})
	up := w.useRegistry(server)
	w.topic("prices", 1, "compact")
	const frame = "\x00\x00\x00\x00\x01"
	w.write("prices", 0, "mine="+frame+"\x02a\x12", "hidden="+frame+"\x02b\x12", "withheld=not avro")
	n := w.proxy(define.Definition{Name: "prices", Format: format.Avro})
	n.awaitState("ready", "")
	filtertest.Configure(t, n.host.Filters, cardMask)
	caller := apitest.As(t, n.routes(), "ann")
	caller.Expect(503, "schema registry", "GET /v1/sow/prices/count")
	up.Store(true)
	address := n.serveHTTP() + pricesPath
	testkit.Eventually(t, "the registry", func() bool { return strings.Contains(answerOf(t, address+"/count"), `{"count":1}`) })
	caller.Expect(200, `{"card":0,"desk":"mine"}`, "GET /v1/sow/prices/keys/mine")
}

func TestAHiddenRowDoesNotDecideWhichKeyIsMeant(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	w.write("prices", 0, `{"id":"5"}={"desk":"a"}`, `{"id":5}={"desk":"b"}`, `{"id":7}={"desk":"b"}`)
	n := w.proxy(define.Definition{Name: "prices", KeyFormat: format.JSON})
	n.rows("prices")
	filtertest.Configure(t, n.host.Filters, deskFilter)
	caller := apitest.As(t, n.routes(), "ann")
	caller.Expect(200, `{"desk":"a"}`, "GET /v1/sow/prices/keys/5")
	if hidden, absent := caller.Expect(200, "", "GET /v1/sow/prices?after=7"), caller.Expect(200, "", "GET /v1/sow/prices?after=8"); hidden != absent {
		t.Errorf("after a hidden key comes %s, and after an absent one %s", hidden, absent)
	}
}

func TestATablesReasonIsKeptFromACallerThatIsRestrictedOnItsSource(t *testing.T) {
	s := idleTables(t, ordersTable())
	filtertest.Configure(t, s.host.Filters, `filters: [{topic: orders.sow}, {topic: orders, principals: ["Token:ann"], filter: /id = 1}]`)
	for name, want := range map[string]string{"ann": reasonWithheld, "bob": "role"} {
		apitest.As(t, s.routes(), name).Expect(200, want, "GET /v1/sow")
		apitest.As(t, s.routes(), name).Expect(503, want, "GET /v1/sow/orders.sow")
	}
}
