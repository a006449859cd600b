package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"penstock/e2e/client"
)

const keySchemaHeader = "__key_schema_id"

func namesKeySchema(header client.Header) bool { return header.Key == keySchemaHeader }

// awaitKeySchemas waits for a topic to have a tombstone for a reason, and checks the key's schema in all of its records.
func (u tableUser) awaitKeySchemas(topic, reason string, want ...client.Header) {
	u.t.Helper()
	var log []client.Record
	u.Until(fmt.Sprintf("a tombstone in %s with the reason %q", topic, reason), func() bool {
		log = u.ReadAll(u.fill(topic), client.ReadCommitted)
		return slices.ContainsFunc(log, func(r client.Record) bool {
			return r.Tombstone && (reason == "" || slices.Contains(r.Headers, client.Header{Key: "penstock-reason", Value: reason}))
		})
	})
	for _, record := range log {
		got := slices.DeleteFunc(slices.Clone(record.Headers), func(h client.Header) bool { return !namesKeySchema(h) })
		if !slices.Equal(got, want) {
			u.t.Errorf("%s has %+v, whose key's schema should be %q", topic, record, want)
		}
	}
}

func TestEveryRecordOfAKeyNamesItsSchemaUnlessTheKeyIsReplaced(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	u := tableUser{s, t, s.StartProxy(`
sow:
  - {name: rekeyed-$ID, source: orders-$ID, key: [/id]}
`)}
	u.call(http.StatusCreated, "", "PUT /v1/sow/latest-$ID/definition", `{"source":"orders-$ID"}`)
	u.call(http.StatusCreated, "", "PUT /v1/sow/open-$ID/definition", `{"source":"latest-$ID","filter":"/open = TRUE","select":{"id":"/id"}}`)
	schema := client.Header{Key: keySchemaHeader, Value: "\x00\x00\x00\x00\x07"}
	order := func(key, value string, more ...client.Header) client.Record {
		return client.Record{Topic: orders, Key: key, Value: value, Headers: append(more, schema)}
	}
	writer := tableWriter(t, u.p.Conn(), "")
	writer.MustSend(order("\x02", `{"id":1,"open":true}`), order("\x04", `{"id":2,"open":true}`), order("\x06", `{"id":3,"open":true}`))
	u.expectRows("open-$ID", `{"id":1}`, `{"id":2}`, `{"id":3}`)

	// The next maintainers have only the topics to learn the schemas from.
	u.p.Stop()
	u.p.Start()
	writer = tableWriter(t, u.p.Conn(), "")
	writer.MustSend(order("\x02", `{"id":1,"open":false}`, client.Header{Key: "penstock-ttl", Value: "1s"}))
	u.awaitKeySchemas("latest-$ID", "expired", schema)
	u.awaitKeySchemas("rekeyed-$ID", "expired")
	u.expectRows("open-$ID", `{"id":2}`, `{"id":3}`)

	u.call(http.StatusOK, `{"deleted":1}`, "DELETE /v1/sow/latest-$ID?filter=/id=2", "")
	u.awaitKeySchemas("orders-$ID", "", schema)
	u.awaitKeySchemas("open-$ID", "deleted", schema)
	u.call(http.StatusOK, "", "PUT /v1/sow/open-$ID/definition", `{"source":"latest-$ID","filter":"/id < 0"}`)
	u.awaitKeySchemas("open-$ID", "rebuild", schema)
	u.call(http.StatusOK, "", "PUT /v1/sow/latest-$ID/definition", `{"source":"orders-$ID","version":"/none"}`)
	u.awaitKeySchemas("latest-$ID", "rebuild", schema)
}
