package sow

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/testkit"
	"penstock/proxy"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
)

func (n *node) define(def define.Definition) error {
	_, err := n.edit(allowAll).Define(testkit.Context(n.w.t), def)
	return err
}

func TestATableIsGuardedAsACopyFromTheMomentThatItCanBeFound(t *testing.T) {
	w := ordersWorld(t)
	var found atomic.Bool
	n := w.proxyWith(nodeOptions{onChange: func(n *node) {
		if _, known := n.tables.Status("orders.sow"); known && !found.Swap(true) && n.host.Copies.Wants(kmsg.Fetch) == proxy.Ignore {
			t.Error("the table can be found, and no copy is guarded")
		}
	}})
	if w.must(n.define(ordersTable())); !found.Load() {
		t.Error("the table was not found")
	}
}

func TestATableThatIsDefinedOnOneProxyIsOnEveryProxyUntilItIsDropped(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `={"id":1,"q":9}`, `={"id":2,"q":1}`)
	a, b := w.proxy(), w.proxy()
	w.must(a.define(ordersTable()))
	w.must(b.define(wide("/q > 5")))
	rows, err := a.read(testkit.Context(t), of("wide"))
	w.must(err)
	same(t, rows, `1={"id":1,"q":9}`)
	w.must(a.define(wide("/q < 5")))
	same(t, b.rows("wide"), `2={"id":2,"q":1}`)
	err = testkit.Client(t, []string{b.addr}).ProduceSync(testkit.Context(t), records("wide", 0, "1=forged")...).FirstErr()
	if !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a client's write to the view gave %v", err)
	}

	a.Stop()
	later := w.proxy()
	expectError(t, later.edit(allowAll).Drop(t.Context(), "orders.sow"), "the table wide is made from orders.sow")
	w.must(later.edit(allowAll).Drop(t.Context(), "wide"))
	if _, err := b.read(testkit.Context(t), of("wide")); !errors.Is(err, failure.ErrUnknownTable) {
		t.Errorf("a dropped table gave %v", err)
	}
	w.write("orders", 0, `={"id":3,"q":1}`)
	w.must(b.define(wide("/q < 5")))
	same(t, later.rows("wide"), `2={"id":2,"q":1}`, `3={"id":3,"q":1}`)
}

func TestADefinitionThatWouldDoHarmIsRefused(t *testing.T) {
	w := ordersWorld(t)
	w.topic("payments", 1, "compact")
	w.topic("audit.errors", 1, "delete")
	w.topic("fresh", 1, "delete")
	w.write("payments", 0, "a=1")
	w.write("audit.errors", 0, "a=1")
	n := w.proxy(ordersTable())
	w.must(n.define(wide("/q > 5")))
	w.must(n.define(define.Definition{Name: "wider", Source: "wide"}))
	for want, def := range map[string]define.Definition{
		"is in the config file":          ordersTable("/sku"),
		"the topic payments exists":      {Name: "payments", Source: "orders"},
		"the topic fresh exists":         {Name: "fresh", Source: "orders"},
		"the topic audit.errors exists":  {Name: "audit", Source: "orders"},
		"it would break the table":       {Name: "orders", Source: "elsewhere"},
		"in a circle":                    {Name: "wide", Source: "wider"},
		"the definition: filter: column": wide("/q >"),
		"add schema_registry":            {Name: "typed", Source: "orders", Format: "avro"},
	} {
		expectError(t, n.define(def), want)
	}
	expectError(t, n.edit(allowAll).Drop(t.Context(), "orders.sow"), "is in the config file")
	if n.Cluster.Owns("payments") || len(n.tables.List()) != 3 {
		t.Errorf("a refused definition left %+v", n.tables.List())
	}
}

func TestAStoredDefinitionKeepsItsMeaningAndANewerOneBlocksOnlyItself(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `={"id":1,"q":2}`)
	n := w.proxy(ordersTable())
	_, err := n.Control.Apply(testkit.Context(t), control.Command{Put: []control.Put{
		{Key: "sow/table/total", Value: `{"format":1,"rule":{"name":"total","source":"orders.sow","select":{"z":"SUM(/q)","a":"COUNT(*)"},"history":"1h"}}`},
		{Key: "sow/rebuild/total", Value: `{"format":1,"rebuild":{"id":"AAAAAAAAAAAA"}}`},
		{Key: "sow/table/a.newer", Value: `{"format":2,"rule":[]}`},
		{Key: "sow/edition", Value: `{"format":1,"edition":"BBBBBBBBBBBB"}`},
	}})
	w.must(err)
	same(t, n.rows("total"), `total={"z":2,"a":1}`)
	n.awaitState("blocked", "upgrade this proxy")
	// A release that spelled this otherwise would rebuild every table.
	const revision = `v1 source=orders.sow key=[] "z"=[SUM(/q)] "a"=[COUNT(*)] on=fd1f5cbda3e2414cb0d70d3d rebuild=AAAAAAAAAAAA`
	if got := n.tables.Entries()["total"].Table.Revision; got != revision {
		t.Errorf("the revision is %s", got)
	}

	n.reload()
	if status, _ := n.tables.Status("total"); status.State != "blocked" {
		t.Errorf("a view whose table left the config is %+v", status)
	}
	w.must(n.edit(allowAll).Drop(t.Context(), "total"))
}

func TestARefusalNamesNoTableThatTheCallerMayNotKnow(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(define.Definition{Name: "shop.secret"})
	w.must(n.define(ordersTable()))
	w.must(n.define(define.Definition{Name: "view.secret", Source: "orders.sow", Filter: "/q > 1"}))
	public := func(def define.Definition) error {
		if strings.Contains(fmt.Sprint(def.InputNames()), "secret") {
			return errors.New("not allowed")
		}
		return nil
	}
	_, suggestion := n.edit(public).Define(t.Context(), define.Definition{Name: "x", Source: "shop.secre", Filter: "/q > 1"})
	_, clash := n.edit(func(def define.Definition) error {
		return public(define.Definition{Name: strings.TrimSuffix(def.Name, "secret.errors")})
	}).Define(t.Context(), define.Definition{Name: "view.secret.errors"})
	for _, err := range []error{suggestion, clash, n.edit(public).Drop(t.Context(), "orders.sow")} {
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAGlobLeavesOutWhatADroppedTableLeftBehind(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders.eu", 1, "delete")
	w.write("orders.eu", 0, `={"id":1,"q":9}`)
	n := w.proxy(define.Definition{Name: "orders.sow", Source: "orders.*", Key: []string{"/id"}})
	w.must(n.define(define.Definition{Name: "orders.wide", Source: "orders.sow", Filter: "/q > 5"}))
	n.rows("orders.wide")
	w.write("orders.eu", 0, `={"id":1,"q":1}`)
	same(t, n.rows("orders.wide"))
	w.must(n.edit(allowAll).Drop(t.Context(), "orders.wide"))
	same(t, n.rows("orders.sow"), `1={"id":1,"q":1}`)
}
