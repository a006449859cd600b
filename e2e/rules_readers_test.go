package e2e

import (
	"net/http"
	"strings"
	"testing"
)

func TestAFilteredCallerCannotTryAMask(t *testing.T) {
	s := suite.Begin(t)
	p := s.NewProxy()
	p.Token = "token-of-the-auditor"
	p.Configure(`
admin:
  tokens:
    - {name: auditor, token: token-of-the-auditor, role: read}
    - {name: desk, token: token-of-the-desk, role: read}
    - {name: narrow, token: token-of-the-narrow, role: read, topics: [orders-$ID]}
rulesets:
  - {name: valid, match: /card IS NOT NULL}
  - {name: mask, actions: [{json: {steps: [{op: set, selector: $.card, value: masked}]}}]}
inspect: [{topic: other-$ID, ruleset: valid, from_header: ["*"]}]
filters: [{topic: orders-$ID, principals: ["Token:desk"], ruleset: mask}]`)
	p.Start()
	const record, masked = `"records":[{"value":{"card":"4111"}}]`, `{"card":"masked"}`
	const asksForMask = `"topic":"other-$ID","records":[{"value":{"card":"4111"},"headers":{"penstock-rule":"mask"}}]`
	const asDesk = `"topic":"orders-$ID","principal":"Token:desk",` + record
	for _, c := range []struct {
		token, body string
		status      int
		want        string
	}{
		{"auditor", asDesk, http.StatusOK, masked}, {"auditor", asksForMask, http.StatusOK, masked},
		{"auditor", `"client_id":"a?filter=/q > 1",` + asDesk, http.StatusBadRequest, "client_filter"},
		{"desk", `"topic":"other-$ID",` + record, http.StatusOK, "accept"},
		{"desk", `"ruleset":"mask",` + record, http.StatusForbidden, "is not shown all"},
		{"desk", asksForMask, http.StatusForbidden, "is not shown all"}, {"desk", asDesk, http.StatusForbidden, "is not shown all"},
		{"narrow", asDesk, http.StatusForbidden, "held to some topics"},
	} {
		p.Token = "token-of-the-" + c.token
		status, text := p.HTTP(http.MethodPost, "/v1/rules/evaluate", "{"+strings.ReplaceAll(c.body, "$ID", s.ID)+"}")
		if status != c.status || !strings.Contains(text, c.want) {
			t.Errorf("%s, %s: got %d %s", c.token, c.body, status, text)
		}
	}
}
