package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
)

// The updates are in a transaction that is open when the delete looks at the rows, and ends
// once the tombstones are in the log. So they fall between the two, however fast the machine is.
func TestADeleteByFilterKeepsARowThatWasUpdatedMeanwhile(t *testing.T) {
	for kind, c := range map[string]struct{ rule, table string }{
		"from a source": {"{name: latest-$ID, source: orders-$ID, key: [/id]}", "latest-$ID"},
		"in place":      {"{name: orders-$ID}", "orders-$ID"},
	} {
		t.Run(kind, func(t *testing.T) {
			s := suite.Begin(t)
			orders := s.Topic("orders", 1, "cleanup.policy=compact", "min.compaction.lag.ms=3600000")
			u := tableUser{s, t, s.StartProxy("sow: [" + c.rule + "]")}
			order := func(id int, status string) *kgo.Record {
				return &kgo.Record{Topic: orders, Key: []byte(strconv.Itoa(id)), Value: fmt.Appendf(nil, `{"id":%d,"status":%q}`, id, status)}
			}
			harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), order(1, "done"), order(2, "done"), order(3, "done"), order(4, "open")).FirstErr())
			u.count(c.table, "TRUE")
			updater := s.Franz(s.Direct, kgo.TransactionalID(s.Name("updater")))
			harness.Must(t, updater.BeginTransaction())
			harness.Must(t, updater.ProduceSync(s.Context(), order(1, "reopened"), order(2, "done again")).FirstErr())

			answer := make(chan string, 1)
			go func() {
				status, body, err := u.p.Try(http.MethodDelete, u.fill("/v1/sow/"+c.table)+"?filter="+url.QueryEscape("/status LIKE 'done%'"), "")
				answer <- fmt.Sprint(status, " ", body, err)
			}()
			s.Until("the tombstones", func() bool {
				ends, err := s.Admin.ListEndOffsets(s.Context(), orders)
				return err == nil && ends[orders][0].Offset >= 4+2+3
			})
			harness.Must(t, updater.EndTransaction(s.Context(), kgo.TryCommit))
			got := <-answer
			s.Until("the commit to show", func() bool {
				stable, err := s.Admin.ListCommittedOffsets(s.Context(), orders)
				return err == nil && stable[orders][0].Offset >= 4+2+3
			})
			want := []string{`{"id":1,"status":"reopened"}`, `{"id":4,"status":"open"}`}
			u.expectRows(c.table, want...)
			if got != "200 {\"deleted\":2}\n<nil>" {
				t.Errorf("the answer was %q", got)
			}
			if kind == "from a source" {
				u.rebuild(c.table)
				u.expectRows(c.table, want...)
			}
		})
	}
}
