//go:build kafka

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/harness"
	"penstock/internal/testkit"
)

const everyRoutePolicies = callerPolicies + `
rulesets: [{name: positive, match: /id > 0}]
inspect: [{topic: checked-$ID, ruleset: positive}]
routes:
  - {name: route-$ID, source: pay-$ID, start: earliest, rules: [{all: [/id = 1], to: {kafka: {topic: routed-$ID}}}]}`

// neededRight is a call with the least ACLs that allow it, as "Operation resource" or "Operation group:name". With
// one missing it must get 403 or, if it lists, leave out what it shows. The calls are made in this order.
type neededRight struct {
	route, call, acls, shows string
}

func neededRights() []neededRight {
	const group, tried = "/v1/groups/{group}", `"records":[{"value":{"id":1}}]}`
	const worker, member = "Read group:workers, Read queue", "Read group:plain, Read pay"
	return []neededRight{
		{"GET /v1/status", "", "Describe cluster", ""},
		{"GET /v1/clients", "", "Describe cluster", ""},
		{"GET /metrics", "", "Describe cluster", ""},
		{"POST /v1/reload", "", "Alter cluster", ""},
		{"GET /debug/pprof/{profile}", "/debug/pprof/goroutine", "Alter cluster", ""},
		{"POST /v1/rules/evaluate", `/v1/rules/evaluate {"ruleset":"positive",` + tried, "Alter cluster", ""},
		{"POST /v1/rules/evaluate", `/v1/rules/evaluate {"topic":"checked-$ID",` + tried, "Read checked, Write checked", ""},
		{"POST /v1/rules/evaluate", `/v1/rules/evaluate {"route":"route-$ID",` + tried, "Read pay, Write pay, Read routed", ""},
		{"GET /v1/routes", "", "Describe pay, Describe routed", "route-"},
		{"GET /v1/routes/{route}", "/v1/routes/route-$ID", "Describe pay, Describe routed", ""},

		{"GET /v1/sow", "", "Describe table", "table-"},
		{"GET /v1/sow/{table}", "/v1/sow/table-$ID", "Read table", ""},
		{"GET /v1/sow/{table}/count", "/v1/sow/table-$ID/count", "Read table", ""},
		{"GET /v1/sow/{table}/keys/{key}", "/v1/sow/table-$ID/keys/1", "Read table", ""},
		{"GET /v1/sow/{table}/watch", "/v1/sow/table-$ID/watch", "Read table", ""},
		{"GET /v1/sow-search", "/v1/sow-search?tables=.", "Read table", "4111"},
		{"GET /v1/sow-search/watch", "/v1/sow-search/watch?tables=.", "Read table", "4111"},
		{"POST /v1/sow/{table}/rebuild", "/v1/sow/table-$ID/rebuild", "Alter table, Read pay", ""},
		{"PUT /v1/sow/{table}/definition", `/v1/sow/mine-$ID/definition {"source":"pay-$ID","key":["/id"]}`, "Alter mine, Create mine*, Write mine*, Read pay", ""},
		{"PUT /v1/sow/{table}/definition", `/v1/sow/mine-$ID/definition {"source":"unmade-$ID","key":["/id"]}`,
			"Alter mine, Create mine*, Write mine*, Read pay, Read unmade, Create unmade", ""},
		{"DELETE /v1/sow/{table}/definition", "/v1/sow/mine-$ID/definition", "Alter mine, Read unmade", ""},

		{"GET /v1/groups", "", "Describe group:workers, Describe queue", "workers-"},
		{"GET " + group, "/v1/groups/workers-$ID", "Describe group:workers, Describe queue", ""},
		{"POST " + group + "/consume", `/v1/groups/workers-$ID/consume {"timeout":"0s"}`, worker, ""},
		{"POST " + group + "/consume", `/v1/groups/workers-$ID/consume {"timeout":"0s","dead_letters":true}`, worker + ", Read queue.dlq, Delete queue.dlq", ""},
		{"POST " + group + "/ack", `/v1/groups/workers-$ID/ack {"ids":[]}`, worker, ""},
		{"POST " + group + "/ack", `/v1/groups/workers-$ID/ack {"ids":["dead-0"]}`, worker + ", Delete queue.dlq", ""},
		{"POST " + group + "/nack", `/v1/groups/workers-$ID/nack {"ids":[]}`, worker, ""},
		{"POST " + group + "/reject", `/v1/groups/workers-$ID/reject {"ids":[]}`, worker, ""},
		{"POST " + group + "/extend", `/v1/groups/workers-$ID/extend {"ids":[]}`, worker, ""},
		{"POST " + group + "/reset", `/v1/groups/workers-$ID/reset {"strategy":"to-earliest","dry_run":true}`, worker + ", Read pay", ""},
		{"GET " + group + "/dead-letters", "/v1/groups/workers-$ID/dead-letters", "Describe group:workers, Describe queue, Read queue.dlq", ""},
		{"POST " + group + "/dead-letters/redrive", "/v1/groups/workers-$ID/dead-letters/redrive", worker + ", Delete queue.dlq", ""},
		{"DELETE " + group + "/dead-letters", "/v1/groups/workers-$ID/dead-letters", worker + ", Delete queue.dlq", ""},
		{"PUT " + group + "/bindings/{topic}", `/v1/groups/plain-$ID/bindings/pay-$ID {"strategy":"to-earliest"}`, member, ""},
		{"POST " + group + "/skip", "/v1/groups/plain-$ID/skip", member, ""},
		{"POST " + group + "/pause", "/v1/groups/plain-$ID/pause", member, ""},
		{"POST " + group + "/resume", "/v1/groups/plain-$ID/resume", member, ""},
		{"PUT " + group, `/v1/groups/plain-$ID {"type":"exclusive"}`, member + ", Delete group:plain", ""},
		{"POST " + group + "/consume", `/v1/groups/plain-$ID/consume {"timeout":"0s","topics":["checked-$ID"]}`, member + ", Read checked", ""},
		{"POST " + group + "/leave", "/v1/groups/plain-$ID/leave", member, ""},
		{"PUT " + group + "/bindings/{topic}", "/v1/groups/idle-$ID/bindings/pay-$ID", "Read group:idle, Read pay", ""},
		{"DELETE " + group + "/bindings/{topic}", "/v1/groups/idle-$ID/bindings/pay-$ID", "Delete group:idle, Read pay", ""},
		{"PUT " + group, `/v1/groups/more-$ID {"type":"shared","source":"pay-$ID","queue_topic":"extra-$ID"}`,
			"Read group:more, Delete group:more, Read pay, Create extra*, Write extra*", ""},
		{"DELETE " + group, "/v1/groups/more-$ID?discard=true", "Delete group:more, Read extra, Delete extra*", ""},
		{"PUT " + group, `/v1/groups/more-$ID {"type":"shared","source":"absent-$ID","queue_topic":"extra2-$ID","lanes":1}`,
			"Read group:more, Delete group:more, Read absent, Create absent, Create extra2*, Write extra2*", ""},

		{"POST /v1/topics/{topic}/records", strings.TrimPrefix(publishCard, "POST "), "Write pay", ""},
		{"GET /v1/leases", "", "Describe pay", "pay-"},
		{"GET /v1/leased-topics", "", "Describe pay", "pay-"},
		{"DELETE /v1/leases/{topic}/{partition}", "/v1/leases/pay-$ID/0", "Alter pay", ""},
		{"DELETE /v1/leases/{topic}", "/v1/leases/pay-$ID", "Alter pay", ""},
		{"DELETE /v1/sow/{table}", "/v1/sow/table-$ID?filter=/id=2", "Read table, Write pay", ""},
		{"DELETE /v1/sow/{table}/keys/{key}", "/v1/sow/table-$ID/keys/1", "Read table, Write pay", ""},
	}
}

func (n neededRight) operation() string {
	if method, _, _ := strings.Cut(n.route, " "); n.call != "" {
		return method + " " + n.call
	}
	return n.route
}

func parseRight(t *testing.T, s *harness.Secured, text string) harness.Right {
	operation, resource, _ := strings.Cut(text, " ")
	resource, prefixed := strings.CutSuffix(resource, "*")
	base, suffix, dotted := strings.Cut(strings.TrimPrefix(resource, "group:"), ".")
	right := onTopic(testkit.Must(kmsg.ParseACLOperation(operation))(t), s.Name(base))
	switch right.Prefixed = prefixed; {
	case resource == "cluster":
		right.Resource, right.Name = kmsg.ACLResourceTypeCluster, "kafka-cluster"
	case strings.HasPrefix(resource, "group:"):
		right.Resource = kmsg.ACLResourceTypeGroup
	case dotted:
		right.Name += "." + suffix
	}
	return right
}

// everyRouteFixture makes principals as they are needed, since the test cluster takes any unsigned token.
type everyRouteFixture struct {
	t       *testing.T
	s       *harness.Secured
	nobody  httpCaller
	holders map[string]httpCaller
}

func (x everyRouteFixture) holderOf(acls ...string) httpCaller {
	key := strings.Join(acls, ", ")
	if _, made := x.holders[key]; !made {
		x.holders[key] = x.nobody.as(x.s.User(fmt.Sprint("operator", len(x.holders)), "OAUTHBEARER"))
		for _, acl := range acls {
			x.s.Grant(x.holders[key].name, parseRight(x.t, x.s, acl))
		}
	}
	return x.holders[key]
}

// allows reports whether a call shows or does what it is for.
func (n neededRight) allows(c httpCaller) (_ bool, answer string) {
	status, body := c.call(n.operation())
	if n.route == "GET /v1/sow-search/watch" && status == 200 {
		body, _ = c.follow(n.call)
	}
	if status != 403 && status != 404 && status != 409 && status/100 != 2 {
		c.t.Errorf("%s: got %d %s", n.operation(), status, body)
	}
	return status != 403 && strings.Contains(body, n.shows), fmt.Sprintf("%d %.300s", status, body)
}

func TestEveryRouteAsksForItsStatedACLs(t *testing.T) {
	s := suite.BeginSecured(t)
	s.Topic("checked", 1)
	produceDirectly(t, s, s.Topic("pay", 1), cardRecord, `{"id":2}`)
	_, nobody := startForCallers(t, s, passConfig(s), everyRoutePolicies)
	x := everyRouteFixture{t, s, nobody, map[string]httpCaller{}}
	x.holderOf("Read table").await(`"count":2`, "GET /v1/sow/table-$ID/count")

	gjson.Get(nobody.expect(200, "", "GET /openapi.json"), "paths").ForEach(func(path, item gjson.Result) bool {
		for method, operation := range item.Map() {
			route := strings.ToUpper(method) + " " + path.Str
			stated := slices.ContainsFunc(neededRights(), func(n neededRight) bool { return n.route == route })
			if operation.Get("x-role").Exists() && !stated && path.Str != "/v1/whoami" && path.Str != "/v1/tickets" {
				t.Errorf("%s has no stated right", route)
			}
		}
		return true
	})

	describer := nobody.as(s.User("describer", "OAUTHBEARER"))
	s.Grant(describer.name, onTopic(kmsg.ACLOperationDescribe, "*"), rightOnGroup(kmsg.ACLOperationDescribe, "*"))
	for _, n := range neededRights() {
		acls := strings.Split(n.acls, ", ")
		if allowed, answer := n.allows(x.holderOf()); allowed || n.shows != "" && strings.Contains(answer, s.ID) {
			t.Errorf("%s with no ACL: got %s", n.operation(), answer)
		}
		onlyDescribe := strings.Count(n.acls, "Describe") == len(acls) && n.acls != "Describe cluster"
		if allowed, answer := n.allows(describer); allowed != onlyDescribe || strings.Contains(answer, "4111") {
			t.Errorf("%s with Describe alone: got %s", n.operation(), answer)
		}
		for i, acl := range acls {
			if allowed, answer := n.allows(x.holderOf(slices.Delete(slices.Clone(acls), i, i+1)...)); allowed {
				t.Errorf("%s without %s: got %s", n.operation(), acl, answer)
			}
		}
		if allowed, answer := n.allows(x.holderOf(acls...)); !allowed {
			t.Errorf("%s with %s: got %s", n.operation(), n.acls, answer)
		}
	}

	s.Grant(describer.name, parseRight(t, s, "Alter cluster"))
	describer.await(`"whole_proxy":true`, "GET /v1/whoami")
	describer.expect(403, "admin.kafka_callers.operators", "POST /v1/reload")
}
