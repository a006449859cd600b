package e2e

import (
	"slices"
	"testing"

	"penstock/e2e/client"
)

func TestARecordThatRepeatsANameWhichATableReadsGoesToItsErrors(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	s.Topic("shops", 1, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy(`
sow:
  - {name: shops-$ID}
  - {name: latest-$ID, source: orders-$ID, key: [/id], version: /at/seq}
  - {name: public-$ID, source: latest-$ID, filter: /public = TRUE, select: {id: /id, qty: /qty}}
  - {name: total-$ID, source: latest-$ID, select: {qty: SUM(/qty)}}
  - {name: placed-$ID, source: latest-$ID, join: {table: shops-$ID, key: [/shop], as: by}, filter: /id > 6, select: {id: /id}}
`)}
	const (
		key     = `{"id":1,"at":{"seq":1},"\u0069d":2}`
		version = `{"id":3,"at":{"seq":1,"seq":2}}`
		filter  = `{"id":4,"at":{"seq":1},"public":true,"public":false}`
		column  = `{"id":5,"at":{"seq":1},"public":true,"qty":10,"qty":20}`
		join    = `{"id":7,"at":{"seq":1},"shop":1,"shop":2}`
		delta   = `{"id":8,"qty":4,"qty":5}`
		unread  = `{"id":8,"at":{"seq":1,"by":1,"by":2},"public":true,"qty":3,"note":1,"note":2}`
	)
	writer := tableWriter(t, u.p.Conn(), "")
	for _, value := range []string{key, version, filter, column, join, unread} {
		writer.MustSend(client.Record{Topic: orders, Value: value})
	}
	writer.MustSend(client.Record{Topic: orders, Value: delta, Headers: []client.Header{{Key: "penstock-op", Value: "merge"}}})
	u.expectRows("latest-$ID", filter, column, join, unread)
	u.expectRows("public-$ID", `{"id":8,"qty":3}`)
	u.expectRows("total-$ID", `{"qty":3}`)
	u.expectRows("placed-$ID", `{"id":8}`)
	for table, want := range map[string][]string{"latest": {key, version, delta}, "public": {filter, column}, "total": {column}, "placed": {join}} {
		// A view that starts again may report a row twice.
		got := slices.Compact(slices.Sorted(slices.Values(client.Values(s.ReadAll(s.Name(table)+".errors", client.ReadCommitted)))))
		if !slices.Equal(got, want) {
			t.Errorf("the errors topic of %s has %q, not %q", table, got, want)
		}
	}
}
