package e2e

import (
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/e2e/client"
)

func TestATombstoneWithAStructKeyDeletesItsRow(t *testing.T) {
	s := suite.Begin(t)
	orders, events := s.Topic("orders", 3), s.Topic("events", 1)
	u := tableUser{s, t, s.StartProxy(`
sow:
  - {name: latest-$ID, source: orders-$ID, key: [/id]}
  - {name: wrapped-$ID, source: events-$ID, key: ['COALESCE(/payload/after/id, /payload/before/id)']}
`)}
	// Kafka Connect's JSON converter wraps keys and values, unless it is told not to.
	const wrappedKey = `{"schema":{"type":"struct","fields":[{"type":"int32","field":"id"}]},"payload":{"id":2}}`
	tableWriter(t, u.p.Conn(), "").MustSend(
		client.Record{Topic: orders, Key: `{"id":1}`, Value: `{"id":1}`},
		client.Record{Topic: orders, Key: `{"id":2}`, Value: `{"id":2}`},
		client.Record{Topic: orders, Key: `{"id":2}`, Tombstone: true},
		client.Record{Topic: orders, Key: `{"customer":1}`, Tombstone: true},
		client.Record{Topic: orders, Key: `{"id":9}`, Tombstone: true},
		client.Record{Topic: events, Key: wrappedKey, Value: `{"payload":{"before":null,"after":{"id":2},"op":"c"}}`},
		client.Record{Topic: events, Key: wrappedKey, Value: `{"payload":{"before":{"id":2},"after":null,"op":"d"}}`},
		client.Record{Topic: events, Key: wrappedKey, Tombstone: true},
	)
	u.expectRows("latest-$ID", `{"id":1}`)
	u.expectRows("wrapped-$ID")
	u.awaitCount("latest-$ID", "unmatched_tombstones", 2)
	u.awaitCount("wrapped-$ID", "unmatched_tombstones", 0)
	list := u.start("", "sow", "list").Wait().Stdout
	if !regexp.MustCompile(`OUTDATED +TIES +UNMATCHED.*\nlatest-.* ready +1 +\d+ +0 +0 +2\b`).MatchString(list) {
		t.Errorf("sow list does not show the counts:\n%s", list)
	}
}

func TestKeysInAnyFormatAreReadJoinedOnAndDeleted(t *testing.T) {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	registry.SeedSchema("a", 1, 1, sr.Schema{Schema: `{"type":"record","name":"Key","fields":[{"name":"id","type":"int"}]}`})
	registry.SeedSchema("p", 1, 2, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Key { int32 id = 1; }`})
	for format, keys := range map[string][2]string{
		"json":     {`{"id":1}`, `{ "id": 2 }`},
		"avro":     {"\x00\x00\x00\x00\x01\x02", "\x00\x00\x00\x00\x01\x04"},
		"protobuf": {"\x00\x00\x00\x00\x02\x00\x08\x01", "\x00\x00\x00\x00\x02\x00\x08\x02"},
	} {
		t.Run(format, func(t *testing.T) {
			s := suite.Begin(t)
			customers, orders := s.Topic("customers", 2, "cleanup.policy=compact"), s.Topic("orders", 1)
			u := tableUser{s, t, s.StartProxy(`
schema_registry: {url: "` + registry.URL() + `"}
sow:
  - {name: customers-$ID, key_format: ` + format + `}
  - {name: latest-$ID, source: orders-$ID, key: [/id], key_format: ` + format + `}
  - name: placed-$ID
    source: latest-$ID
    join: {table: customers-$ID, key: [/customer], as: by}
    select: {id: /id, name: /by/name}
`)}
			writer := tableWriter(t, u.p.Conn(), "")
			writer.MustSend(
				client.Record{Topic: customers, Key: keys[0], Value: `{"name":"fig"}`},
				client.Record{Topic: customers, Key: keys[1], Value: `{"name":"pear"}`},
				client.Record{Topic: orders, Key: keys[0], Value: `{"id":1,"customer":2}`},
				client.Record{Topic: orders, Key: keys[1], Value: `{"id":2,"customer":1}`},
			)
			u.expectRows("placed-$ID", `{"id":1,"name":"pear"}`, `{"id":2,"name":"fig"}`)
			for _, spelling := range []string{"2", `{"id": 2}`} {
				u.call(http.StatusOK, `"key":"{\"id\":2}","value":{"name":"pear"}`, "GET /v1/sow/customers-$ID/keys/"+url.PathEscape(spelling), "")
			}
			reader := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{Conn: u.p.Conn(), Group: s.Name("readers"), Topics: []string{customers}})
			if got := reader.AwaitRecords(2); got[0].Key != keys[0] || got[1].Key != keys[1] {
				t.Errorf("a consumer got %+v, and not the keys as they were written", got)
			}

			writer.MustSend(client.Record{Topic: orders, Key: keys[1], Tombstone: true})
			u.call(http.StatusOK, `{"deleted":1}`, "DELETE /v1/sow/customers-$ID/keys/2", "")
			u.expectRows("placed-$ID", `{"id":1,"name":null}`)
			if log := s.ReadAll(customers, client.ReadCommitted); log[len(log)-1].Key != keys[1] {
				t.Errorf("the topic ends in %+v", log[len(log)-1])
			}
		})
	}
}
