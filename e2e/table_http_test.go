package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// tableUser runs commands and calls against one proxy. In their text, $ID is the scenario's.
type tableUser struct {
	*harness.Scenario
	t *testing.T
	p *harness.Proxy
}

func (u tableUser) fill(text string) string { return strings.ReplaceAll(text, "$ID", u.ID) }

func (u tableUser) start(input string, args ...string) *harness.Program {
	for i := range args {
		args[i] = u.fill(args[i])
	}
	command := u.Command(append(args, "--server", u.p.AdminAddr, "--token", u.p.Token)...)
	command.Stdin = strings.NewReader(input)
	return u.Spawn(command)
}

func (u tableUser) run(code int, want, input string, args ...string) {
	u.t.Helper()
	if got := u.start(input, args...).Wait(); got.Code != code || !strings.Contains(got.Stdout+got.Stderr, u.fill(want)) {
		u.t.Fatalf("%q: got %+v, want status %d and %q", args, got, code, want)
	}
}

func (u tableUser) call(status int, want, operation, body string) string {
	u.t.Helper()
	method, path, _ := strings.Cut(u.fill(operation), " ")
	got, answer := u.p.HTTP(method, path, u.fill(body))
	if got != status || !strings.Contains(answer, u.fill(want)) {
		u.t.Fatalf("%s: got %d %s, want %d and %s", operation, got, answer, status, want)
	}
	return answer
}

func (u tableUser) expectRows(table string, want ...string) {
	u.t.Helper()
	var answer struct {
		Records []struct{ Value json.RawMessage }
	}
	harness.Must(u.t, json.Unmarshal([]byte(u.p.AwaitStatus("/v1/sow/"+u.fill(table), http.StatusOK)), &answer))
	var got []string
	for _, record := range answer.Records {
		got = append(got, string(record.Value))
	}
	if fmt.Sprint(got) != u.fill(fmt.Sprint(want)) {
		u.t.Fatalf("%s holds %s, not %s", table, got, want)
	}
}

// watch returns a function that checks the next event's name, and some of its data.
func (u tableUser) watch(path string, headers ...string) func(name, data string) {
	next, stop := iter.Pull2(u.p.Events(u.Context(), u.fill(path), headers...))
	u.t.Cleanup(stop)
	return func(name, data string) {
		u.t.Helper()
		event, err, _ := next()
		for err == nil && event.Name == "" && name != "" {
			event, err, _ = next()
		}
		if err != nil || event.Name != name || !strings.Contains(event.Data, u.fill(data)) {
			u.t.Fatalf("got %+v, %v; want %s with %s", event, err, name, data)
		}
	}
}

func TestTablesAreDefinedFilledAndEmptiedFromTheCommandLine(t *testing.T) {
	s := suite.Begin(t)
	s.Topic("orders", 3)
	a, b := tableUser{s, t, s.StartProxy("")}, tableUser{s, t, s.StartProxy("")}
	a.run(0, "latest-$ID", "", "sow", "create", "latest-$ID", "--source", "orders-$ID", "--key", "/id")
	b.run(0, "sums-$ID", "", "sow", "create", "sums-$ID", "--source", "latest-$ID", "--group-by", "/g", "--select", "g=/g", "--select", "q=SUM(/q)")
	a.run(2, "filter: column 5", "", "sow", "create", "bad-$ID", "--source", "latest-$ID", "--filter", "/q >")
	a.expectRows("sums-$ID")
	watch := a.start("", "sow", "watch", "latest-$ID", "--filter", "/id = 1", "--delta")
	s.Until("the end of the snapshot", func() bool { return strings.Contains(watch.Stdout.String(), "snapshot_end") })

	lines := "\uFEFF" + `{"id":1,"g":"x","q":1}` + "\r\n\r\n" + `{"id":2,"g":"x","q":2}` + "\n" + `{"id":3,"g":"y","q":3}` + "\n" + `{"id":4,"g":"y","q":4}`
	a.run(0, "4", lines, "publish", "orders-$ID", "--key-from", "/id")
	b.run(0, "1", `{"id":1,"q":10}`, "publish", "orders-$ID", "--key-from", "/id", "--delta")
	b.expectRows("sums-$ID", `{"g":"x","q":12}`, `{"g":"y","q":7}`)
	b.run(0, "{\"id\":1}\n{\"id\":4}\n", "", "sow", "query", "latest-$ID", "--order-by", "/q DESC", "--limit", "2", "--select", "/id", "-o", "values")
	a.run(1, "lines written: 1\nlines not written: 2 to the end", "{\"id\":2}\nnonsense\n", "publish", "orders-$ID", "--key-from", "/id", "--delete")
	a.run(0, "2", "", "sow", "delete", "latest-$ID", "--filter", "/g = 'y'")
	a.expectRows("sums-$ID", `{"g":"x","q":10}`)
	b.run(0, "1", "", "sow", "delete", "latest-$ID", "1")
	b.run(1, "has no key", "", "sow", "delete", "latest-$ID", "1")
	b.run(2, "give a filter", "", "sow", "delete", "latest-$ID", "--filter", " ")
	b.run(1, "is a view", "", "sow", "delete", "sums-$ID", "x")
	b.run(1, "belongs to Penstock", "{}", "publish", "latest-$ID")

	// Deleted rows stay so, and a watch lasts until its table is dropped.
	const seen = "snapshot_end\nupdate\t1\t{\"id\":1,\"g\":\"x\",\"q\":1}\nupdate\t1\t{\"q\":10}\nremove\t1\tdeleted\n"
	s.Until("the watcher's lines", func() bool { return watch.Stdout.String() == seen })
	a.run(0, "1", `{"id":5,"g":"z","q":5}`, "publish", "orders-$ID")
	a.run(0, "latest-$ID", "", "sow", "rebuild", "latest-$ID")
	a.awaitChange("sums-$ID", "")
	b.expectRows("sums-$ID", `{"g":"z","q":5}`)
	a.run(1, "drop that first", "", "sow", "drop", "latest-$ID")
	a.run(0, "sums-$ID", "", "sow", "drop", "sums-$ID")
	b.call(404, "there is no table", "GET /v1/sow/sums-$ID", "")
	a.run(0, "latest-$ID", "", "sow", "drop", "latest-$ID")
	if got := watch.Wait(); got.Code != 1 || !strings.Contains(got.Stderr, "(dropped)") {
		t.Errorf("the watcher ended with %+v", got)
	}
}

const tableTokensConfig = `
admin:
  timeout: 10s
  tokens:
    - {name: ops, token: ops-token-0123456789, role: admin}
    - {name: shop, token: shop-token-0123456789, role: admin, topics: ["shop.*"]}
    - {name: page, token: page-token-0123456789}
leases:
  - {topic: orders-$ID, grace: 0s}
sow:
  - {name: shop.latest-$ID, source: orders-$ID, key: [/id]}
  - {name: shop.all-$ID, source: "shop.in.*-$ID", key: [TOPIC(), /id]}
`

func beginWithTokens(t *testing.T) tableUser {
	s := suite.Begin(t)
	s.Topic("orders", 1)
	p := s.NewProxy()
	p.Token = "ops-token-0123456789"
	p.Configure(tableTokensConfig)
	p.Start()
	return tableUser{s, t, p}
}

func TestTablesAreWrittenOverHTTPWithinLeasesAndRights(t *testing.T) {
	u := beginWithTokens(t)
	const post = "POST /v1/topics/orders-$ID/records"
	u.call(200, `{"status":"written","partition":0,"offset":1}`, post, `{"records":[{"value":{"id":1}},{"value":{"id":2},"headers":{"penstock-ttl":"0"}}]}`)
	u.call(400, "value is missing", post, `{"records":[{"key":"1"}]}`)
	u.expectRows("shop.latest-$ID", `{"id":1}`, `{"id":2}`)

	holder := tableWriter(t, leaseConn(u.p, "holder"), "")
	u.Until("the lease to come free", func() bool { return holder.Send(client.Record{Topic: u.Name("orders"), Value: `{"id":3}`}).Err == nil })
	u.call(409, "holder", post, `{"records":[{"value":{"id":4}}]}`)
	u.call(409, "holder", "DELETE /v1/sow/shop.latest-$ID/keys/1", "")
	holder.Close()
	u.Until("the holder to be gone", func() bool { return u.call(200, "", "GET /v1/leases", "") == "{\"leases\":[]}\n" })
	u.call(200, `{"deleted":2}`, "DELETE /v1/sow/shop.latest-$ID?filter="+url.QueryEscape("/id < 3"), "")
	u.expectRows("shop.latest-$ID", `{"id":3}`)

	eu, us := u.Topic("shop.in.eu", 1), u.Topic("shop.in.us", 1)
	u.p.Token = "shop-token-0123456789"
	for _, topic := range []string{eu, us} {
		u.call(200, "written", "POST /v1/topics/"+topic+"/records", `{"records":[{"value":{"id":1}}]}`)
	}
	u.expectRows("shop.all-$ID", `{"id":1}`, `{"id":1}`)
	u.call(200, `{"deleted":1}`, "DELETE /v1/sow/shop.all-$ID/keys/"+url.PathEscape(`["`+us+`",1]`), "")
	if inEU, inUS := u.ReadAll(eu, client.ReadCommitted), u.ReadAll(us, client.ReadCommitted); len(inEU) != 1 || len(inUS) != 2 {
		t.Errorf("the sources hold %v and %v", inEU, inUS)
	}
	u.call(403, "table's source", "DELETE /v1/sow/shop.latest-$ID/keys/3", "")
	u.call(403, "no rights", "POST /v1/sow/shop.latest-$ID/rebuild", "")
	for _, definition := range []string{`{"source":"orders-$ID"}`, `{"source":"*"}`, `{"source":"shop.latest-$ID","join":{"table":"secret","key":["/id"],"as":"s"}}`} {
		u.call(403, "no rights", "PUT /v1/sow/shop.leak-$ID/definition", definition)
	}
	u.call(400, `did you mean \"filter\"`, "PUT /v1/sow/shop.few-$ID/definition", `{"source":"shop.latest-$ID","fliter":"/id > 2"}`)
	u.call(201, `"kind":"view"`, "PUT /v1/sow/shop.few-$ID/definition", `{"source":"shop.latest-$ID","filter":"/id > 2"}`)
	u.call(200, `"filter":"/id > 1"`, "PUT /v1/sow/shop.few-$ID/definition", `{"source":"shop.latest-$ID","filter":"/id > 1"}`)
	u.expectRows("shop.few-$ID", `{"id":3}`)
	u.p.AwaitLog(`"filter":"/id > 1"`)
}

func TestTablesAreWatchedAsABrowserWould(t *testing.T) {
	u := beginWithTokens(t)
	writer := tableWriter(t, u.Direct, "")
	writer.MustSend(client.Record{Topic: u.Name("orders"), Value: "{\"id\":1,\r\n\n\"text\":\"a\\n\\nevent: forged\"}"})
	u.expectRows("shop.latest-$ID", `{"id":1,   "text":"a\n\nevent: forged"}`)
	u.expectRows("shop.all-$ID")
	u.p.Token = "page-token-0123456789"
	var issued struct{ Ticket string }
	harness.Must(t, json.Unmarshal([]byte(u.call(200, "ticket", "POST /v1/tickets", "")), &issued))

	expect := u.watch("/v1/sow/shop.latest-$ID/watch?ticket=" + issued.Ticket)
	expect("record", `forged"},"encoding":"json"`)
	expect("snapshot_end", `{"records":1}`)
	again := u.watch("/v1/sow-search/watch?tables=^shop&select=/id&ticket="+issued.Ticket, "Last-Event-ID", "0")
	again("reset", "")
	again("record", `{"table":"shop.latest-$ID","key":"1","value":{"id":1},`)
	again("snapshot_end", "")
	for range 3 { // longer than admin.timeout
		expect("", "heartbeat")
	}
	writer.MustSend(client.Record{Topic: u.Name("orders"), Key: "1", Tombstone: true})
	expect("remove", `{"key":"1","reason":"deleted",`)
	again("remove", `{"table":"shop.latest-$ID","key":"1","reason":"deleted",`)
	u.p.Signal(syscall.SIGTERM)
	expect("end", "shutting down")
}

func TestTablesExpireRowsIgnoreOldVersionsAndKeepThemThroughARebuild(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	u := tableUser{s, t, s.StartProxy("sow: [{name: latest-$ID, source: orders-$ID, key: [/id], version: /v, ttl: 1s}]")}
	u.run(0, "2", `{"id":1,"v":2}`+"\n"+`{"id":1,"v":1}`, "publish", "orders-$ID", "--ttl", "0")
	u.run(0, "1", `{"id":2,"v":1}`, "publish", "orders-$ID")
	u.run(0, "1", `{"id":3,"v":1}`, "publish", "orders-$ID", "--ttl", "2s")
	for _, key := range []string{"2", "3"} {
		u.p.AwaitStatus("/v1/sow/"+s.Name("latest")+"/keys/"+key, http.StatusNotFound)
	}
	u.expectRows("latest-$ID", `{"id":1,"v":2}`)

	trimmed, err := s.Admin.DeleteRecords(s.Context(), kadm.Offsets{orders: {0: {Topic: orders, At: 1}}})
	harness.Must(t, errors.Join(err, trimmed.Error()))
	u.run(0, "latest-$ID", "", "sow", "rebuild", "latest-$ID")
	u.awaitChange("latest-$ID", "")
	u.expectRows("latest-$ID", `{"id":1,"v":2}`)
}
