package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func topicSetting(s *harness.Scenario, topic, name string) string {
	described, _ := s.Admin.DescribeTopicConfigs(s.Context(), topic)
	for _, resource := range described {
		if i := slices.IndexFunc(resource.Configs, func(c kadm.Config) bool { return c.Key == name }); i >= 0 {
			return resource.Configs[i].MaybeValue()
		}
	}
	return ""
}

// expectRowArrives writes a key to a table's source, and waits until the proxy serves it.
func expectRowArrives(t *testing.T, s *harness.Scenario, p *harness.Proxy, source, table, key string) {
	t.Helper()
	s.AwaitTopic(source)
	record := &kgo.Record{Topic: source, Key: []byte(key), Value: fmt.Appendf(nil, `{"row":%q}`, key)}
	harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), record).FirstErr())
	s.Until("the row "+key, func() bool { return strings.Contains(p.AwaitStatus("/v1/sow/"+table, http.StatusOK), key) })
}

func TestARunTimeTableOutlivesMistakesWithTheControlTopic(t *testing.T) {
	s := suite.Begin(t)
	const config = "cluster: {heartbeat_timeout: 3s}"
	p, source, table := s.StartProxy(config), s.Topic("orders", 1), s.Name("table")
	if status, body := p.HTTP(http.MethodPut, "/v1/sow/"+table+"/definition", fmt.Sprintf(`{"source":%q}`, source)); status >= 300 {
		t.Fatal(status, body)
	}
	expectRowArrives(t, s, p, source, table, "first-key")

	_, err := s.Admin.AlterTopicConfigs(s.Context(),
		[]kadm.AlterConfig{{Name: "retention.ms", Value: new("3600000")}, {Name: "cleanup.policy", Value: new("compact")}}, controlTopic(s))
	harness.Must(t, err)
	p.AwaitLog("set the control topic's settings back")
	s.Until("the settings to be back", func() bool {
		return topicSetting(s, controlTopic(s), "retention.ms") == "-1" && topicSetting(s, controlTopic(s), "cleanup.policy") == "delete"
	})

	_, err = s.Admin.DeleteTopic(s.Context(), controlTopic(s))
	harness.Must(t, err)
	p.AwaitLog("all that this proxy remembers")
	p.Stop()
	expectRowArrives(t, s, s.StartProxy(config), source, table, "second-key")
	if rows := s.ReadAll(table, client.ReadCommitted); len(rows) != 2 {
		t.Errorf("the table's topic has %v", rows)
	}
}

func TestADeletedSourceIsLeftForItsOwnerToMakeAgain(t *testing.T) {
	s := suite.Begin(t)
	const config = "cluster: {heartbeat_timeout: 5s}\nsow: [{name: table-$ID, source: orders-$ID}]"
	source, table := s.Topic("orders", 3), s.Name("table")
	first, second := s.StartProxy(config), s.StartProxy(config)
	expectRowArrives(t, s, first, source, table, "first-key")
	_, err := s.Admin.DeleteTopic(s.Context(), source)
	harness.Must(t, err)
	awaitWaiting := func(p *harness.Proxy) {
		s.Until("the job to wait", func() bool {
			return strings.Contains(p.AwaitStatus("/v1/status", http.StatusOK), source+" was deleted")
		})
	}
	awaitWaiting(second)
	if status, body := second.HTTP(http.MethodPost, "/v1/topics/"+source+"/records", `{"records":[{"key":"k","value":"v"}]}`); status != http.StatusNotFound {
		t.Errorf("a write over HTTP gave %d: %s", status, body)
	}
	first.Stop()
	second.Stop()
	first.Launch()
	first.AwaitLog(source + " was deleted")
	awaitWaiting(first)
	s.Topic("orders", 3) // which fails if the proxy was quicker
	expectRowArrives(t, s, first, source, table, "second-key")
}
