package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestARecordThatNoRuleTakesGoesToTheErrorsTopicAloneWithItsReason(t *testing.T) {
	s := suite.Begin(t)
	source, out, errorsTopic := s.Topic("in", 1), s.Topic("out", 1), s.Name("route")+".errors"
	p := s.StartProxy("routes: [{name: route-$ID, source: in-$ID, rules: [{all: [/n > 0], to: {kafka: {topic: out-$ID}}}]}]")
	newStreamWriter(t, s, source, "writer").write(0, `{"n":1}`, `{"n":0}`, `{"n":2,`, `{"n":3}`).end(kgo.TryCommit)
	harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), &kgo.Record{Topic: source, Key: []byte("gone")}).FirstErr())
	awaitHandled(s, p, 5, out, errorsTopic)
	p.Stop()
	p.Start()
	newStreamWriter(t, s, source, "").write(0, `{"n":4}`)
	status := awaitHandled(s, p, 6, out, errorsTopic)
	expectCommitted(t, s, out, `{"n":1}`, `{"n":3}`, `{"n":4}`)
	kept := expectCommitted(t, s, errorsTopic, `{"n":0}`, `{"n":2,`, "")
	reasons := []string{"offset 1: the record matches no rule", "offset 2: the record matches no rule: the value is not JSON", "offset 5: the record matches no rule: it is a tombstone"}
	if !slices.EqualFunc(kept, reasons, func(record client.Record, reason string) bool {
		return strings.HasPrefix(routeHeader(record, "__dlq.errors.message"), reason)
	}) || kept[2].Key != "gone" {
		t.Errorf("the errors topic has %+v", kept)
	}
	if got := fmt.Sprint(status.Unmatched, status.Discarded, status.RolledBack); got != "3 0 0" || status.LastError == nil {
		t.Errorf("the status is %+v", status)
	}
	_, tried := p.HTTP(http.MethodPost, "/v1/rules/evaluate", `{"route":"`+s.Name("route")+`","records":[{"value":{"n":0}}]}`)
	if !strings.Contains(tried, `"verdict":"errors"`) {
		t.Errorf("the trial gave %s", tried)
	}
}

func TestARecordThatConditionsCannotJudgeIsNotRoutedAsIfItLackedTheirFields(t *testing.T) {
	s := suite.Begin(t)
	source, out, errorsTopic := s.Topic("in", 1), s.Topic("out", 1), s.Name("route")+".errors"
	p := s.StartProxy(`
routes:
  - name: route-$ID
    source: in-$ID
    rules:
      - {any: [/secret = true, /a = /b], to: {discard: true}}
      - {to: {kafka: {topic: out-$ID}}}
`)
	list := "[" + strings.Repeat("1,", 5000) + "1]"
	unjudged := []string{`{"secret":true,"cut":"sho`, ` [{"secret":true}`, "\uFEFF" + `{"secret":true}`, `{"a":` + list + `,"b":` + list + `}`, `{"secret":false,"secret":true}`}
	others := []string{`{"secret":false,"unread":1,"unread":2}`, "<order/>", "[INFO] started"}
	newStreamWriter(t, s, source, "").write(0, slices.Concat(unjudged, others)...)
	awaitHandled(s, p, len(unjudged)+len(others), out, errorsTopic)
	expectCommitted(t, s, out, others...)
	expectCommitted(t, s, errorsTopic, unjudged...)
}

func TestARouteDropsWhatNoRuleTakesOnlyIfItIsToldTo(t *testing.T) {
	s := suite.Begin(t)
	source, out, errorsTopic := s.Topic("in", 1), s.Topic("out", 1), s.Name("route")+".errors"
	p := s.StartProxy("routes: [{name: route-$ID, source: in-$ID, default: discard, rules: [{all: [/n > 0], to: {kafka: {topic: out-$ID}}}]}]")
	newStreamWriter(t, s, source, "").write(0, `{"n":0}`, `{"n":2,`, `{"n":3}`)
	if status := awaitHandled(s, p, 3, out, errorsTopic); status.Discarded != 2 {
		t.Errorf("the status is %+v", status)
	}
	expectCommitted(t, s, out, `{"n":3}`)
	expectCommitted(t, s, errorsTopic)
}
