package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"penstock/e2e/client"
)

func TestTablesResumeAWatchOnAnotherProxyAndFromTheCommandLine(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 3)
	const config, path = "sow: [{name: latest-$ID, source: orders-$ID, key: [/id], index: [/q]}]", "/v1/sow/latest-$ID/watch?filter=/q>0"
	b := tableUser{s, t, s.StartProxy(config)}
	writer := tableWriter(t, s.Direct, "")
	write := func(values ...string) {
		for _, value := range values {
			writer.MustSend(client.Record{Topic: orders, Value: value})
		}
		b.p.AwaitStatus("/v1/sow/"+s.Name("latest"), http.StatusOK)
	}
	write(`{"id":1,"q":1}`, `{"id":2,"q":2}`, `{"id":3,"q":3}`)
	a := tableUser{s, t, s.StartProxy(config)}
	a.p.AwaitStatus("/v1/sow/"+s.Name("latest"), http.StatusOK)

	var id string
	for event, err := range a.p.Events(s.Context(), a.fill(path)) {
		if id = event.ID; err != nil || event.Name == "snapshot_end" {
			break
		}
	}
	all := a.start("", "sow", "watch", "latest-$ID", "--filter", "/q > 0")
	top := a.start("", "sow", "watch", "latest-$ID", "--order-by", "/q DESC", "--limit", "2", "--select", "/q")
	awaitEnd := func(what string, output interface{ String() string }, want string) {
		t.Helper()
		s.Until(what, func() bool { return strings.HasSuffix(output.String(), want) })
	}
	awaitEnd("the snapshot", &all.Stdout, "snapshot_end\n")
	awaitEnd("the page", &top.Stdout, "record\t0\t3\t{\"q\":3}\nrecord\t1\t2\t{\"q\":2}\nsnapshot_end\n")
	write(`{"id":2,"q":4}`)
	awaitEnd("a move", &top.Stdout, "snapshot_end\nupdate\t1>0\t2\t{\"q\":4}\npage_end\n")
	awaitEnd("an update", &all.Stdout, "update\t2\t{\"id\":2,\"q\":4}\n")

	a.p.Signal(syscall.SIGTERM)
	a.p.Wait()
	write(`{"id":1,"q":0}`, `{"id":4,"q":1}`)
	expect := b.watch(path, "Last-Event-ID", id)
	expect("remove", `"key":"1","reason":"match"`)
	expect("update", `{"id":2,"q":4}`)
	expect("update", `{"id":4,"q":1}`)
	expect("resumed", `{"changes":3}`)
	b.watch(path+"0", "Last-Event-ID", id)("reset", `"reason":"different"`)

	a.p.Start()
	awaitEnd("the missed changes", &all.Stdout, "\"q\":4}\nremove\t1\tmatch\nupdate\t4\t{\"id\":4,\"q\":1}\nresumed\n")
	awaitEnd("the same page", &top.Stdout, "page_end\nresumed\n")
}
