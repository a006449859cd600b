package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"penstock/e2e/harness"
)

func TestOneFilterBindsEveryHTTPRouteThatTellsOfRecords(t *testing.T) {
	s := suite.Begin(t)
	s.Topic("orders", 1)
	const config = `
admin:
  tokens: [{name: operator, token: operator-hunter2-hunter2, role: admin}, {name: fx, token: fx-desk-hunter2-hunter2, role: admin}]
rulesets: [{name: mask, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}]
sow:
  - {name: latest-$ID, source: orders-$ID, key: [/id], index: [/desk]}
  - {name: copy-$ID, source: orders-$ID, key: [/id]}
subscriptions:
  - {group: ordered-$ID, type: exclusive}
  - {group: queue-$ID, type: shared, source: orders-$ID, start: earliest, lanes: 1}
routes:
  - {name: route-$ID, source: orders-$ID, default: errors, rules: [{name: never, all: [/id = 0], to: {kafka: {topic: never-$ID}}}]}
filters:
  - {topic: latest-$ID, principals: ["Token:fx"], filter: "CONCAT('Token:', /desk) = PRINCIPAL()", ruleset: mask}
  - {topic: orders-$ID, principals: ["Token:fx"], filter: "/desk = 'fx'", ruleset: mask}`
	p := s.NewProxy()
	p.Token = "operator-hunter2-hunter2"
	p.Configure(config)
	p.Start()
	bearer := func(token string) func() tableUser {
		return func() tableUser {
			p.Token = token
			return tableUser{s, t, p}
		}
	}
	operator, fx, browser := bearer(p.Token), bearer("fx-desk-hunter2-hunter2"), bearer("")
	publish := func(desk string, ids ...int) {
		for _, id := range ids {
			operator().call(200, "written", "POST /v1/topics/orders-$ID/records", fmt.Sprintf(`{"records":[{"value":{"id":%d,"desk":%q,"card":"4111"}}]}`, id, desk))
		}
	}
	publish("rates", 1)
	publish("fx", 2, 3)
	publish("rates", 4)

	fx().expectRows("latest-$ID", `{"id":2,"desk":"fx"}`, `{"id":3,"desk":"fx"}`)
	fx().call(404, "has no key", "GET /v1/sow/latest-$ID/keys/1", "")
	fx().call(200, `{"count":0}`, "GET /v1/sow/latest-$ID/count?filter=/card='4111'", "")
	operator().call(200, `{"count":4}`, "GET /v1/sow/latest-$ID/count?filter=/card='4111'", "")
	fx().call(403, "filtered for Token:fx", "GET /v1/sow/copy-$ID", "")

	// consume gives the values of a batch, and the body that acknowledges it.
	consume := func(want string) (ack string) {
		t.Helper()
		var batch struct {
			Messages []struct {
				ID    string
				Value json.RawMessage
			}
		}
		harness.Must(t, json.Unmarshal([]byte(fx().call(200, "", "POST /v1/groups/ordered-$ID/consume", `{"topics":["orders-$ID"],"timeout":"0s"}`)), &batch))
		var got string
		var ids []string
		for _, message := range batch.Messages {
			got, ids = got+string(message.Value), append(ids, message.ID)
		}
		if got != want {
			t.Fatalf("the batch has %s, not %s", got, want)
		}
		return `{"ids":["` + strings.Join(ids, `","`) + `"]}`
	}
	const both = `{"id":2,"desk":"fx"}{"id":3,"desk":"fx"}`
	consume(both)
	operator().call(200, `"current_offset":1,`, "GET /v1/groups/ordered-$ID", "")
	fx().call(200, `"accepted":2`, "POST /v1/groups/ordered-$ID/ack", consume(both))
	operator().call(200, `"current_offset":4,`, "GET /v1/groups/ordered-$ID", "")
	publish("rates", 5, 6)
	consume("")
	operator().call(200, `"current_offset":6,`, "GET /v1/groups/ordered-$ID", "")

	for call, body := range map[string]string{
		"POST /v1/groups/queue-$ID/consume": "", "POST /v1/groups/queue-$ID/ack": `{"ids":["1"]}`, "POST /v1/groups/queue-$ID/reset": `{"strategy":"to-latest"}`,
		"GET /v1/groups/queue-$ID/dead-letters": "", "DELETE /v1/groups/queue-$ID/dead-letters": "", "POST /v1/groups/queue-$ID/dead-letters/redrive": "",
		"DELETE /v1/groups/queue-$ID?discard=true": "", "PUT /v1/groups/other-$ID": `{"type":"shared","source":"orders-$ID"}`,
		"PUT /v1/sow/other-$ID/definition": `{"source":"orders-$ID"}`,
	} {
		fx().call(http.StatusForbidden, "Token:fx", call, body)
	}
	operator().call(200, "4111", "POST /v1/groups/queue-$ID/consume", `{"max_messages":1,"timeout":"30s"}`)

	s.Until("the route's first error", func() bool {
		return strings.Contains(operator().call(200, "", "GET /v1/routes/route-$ID", ""), `"message":"partition 0`)
	})
	fx().call(200, `"message":"the reason is shown only`, "GET /v1/routes/route-$ID", "")

	var ticket struct{ Ticket string }
	harness.Must(t, json.Unmarshal([]byte(fx().call(200, "", "POST /v1/tickets", "")), &ticket))
	expect := browser().watch("/v1/sow/latest-$ID/watch?ticket=" + ticket.Ticket)
	expect("record", `{"id":2,"desk":"fx"}`)
	expect("record", `{"id":3,"desk":"fx"}`)
	expect("snapshot_end", "2")
	publish("rates", 1, 2)
	publish("fx", 7)
	expect("remove", `"key":"2","reason":"match"`)
	expect("update", `{"id":7,"desk":"fx"}`)
	consume(`{"id":7,"desk":"fx"}`)
	fx().call(200, `{"deleted":2}`, "DELETE /v1/sow/latest-$ID?filter=TRUE", "")
	operator().call(200, `{"count":5}`, "GET /v1/sow/latest-$ID/count", "")
	expect("remove", `"key":"3","reason":"deleted"`)
	expect("remove", `"key":"7","reason":"deleted"`)

	p.Configure(strings.NewReplacer("= PRINCIPAL()", "IS NULL", "/desk = 'fx'", "FALSE").Replace(config))
	operator().call(200, "", "POST /v1/reload", "")
	expect("end", "has just changed")
	consume("") // the batch that was not acknowledged is hidden now
}
