//go:build kafka

package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestAConsumersOwnFilterOnlyNarrowsAndSeesOnlyMaskedValues(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		narrowed := keepsFew
		narrowed.shows = func(n int) bool { return keepsFew.shows(n) && n > 300 && n < 800 }
		m := newFilterModel(t, s, c, 1, narrowed)
		p := s.StartProxy(modelConfig)
		m.write()
		m.write()
		// Every stored record has that card.
		consumer := c.Consumer(t, m.member(withOwnFilter(p.Conn(), "/card = '4111' OR /n > 300 AND /n < 800")))
		m.awaitAll("of an own filter", consumer)
		m.awaitNoLag(s.Name("readers"))
		m.expectOnce("with an own filter", consumer)
	})
}

func TestAnOwnFilterThatCannotBeAppliedGivesAnErrorAndNoRecord(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsAll, keepsFew, unfiltered)
		m.write()
		p, bare := s.StartProxy(modelConfig), suite.On(t, s.Direct.Bootstrap).StartProxy("")
		cases := []struct {
			name, topic, filter string
			p                   *harness.Proxy
			consumer            *client.Consumer
		}{
			{name: "mistaken", topic: "few", filter: "/n >", p: p},
			{name: "not-allowed", topic: "all", filter: "/n > 1", p: p},
			{name: "no-entry", topic: "plain", filter: "/n > 2", p: p},
			{name: "no-policy", topic: "plain", filter: "/n > 3", p: bare},
		}
		for i, x := range cases {
			cases[i].consumer = c.Consumer(t, client.ConsumerConfig{Conn: withOwnFilter(x.p.Conn(), x.filter), Group: s.Name(x.name), Topics: []string{s.Name(x.topic)}})
		}
		for _, x := range cases {
			s.Until("an answer to "+x.name, func() bool { return len(x.consumer.Errors())+len(x.consumer.Records()) > 0 })
		}
		m.write()
		m.expectOnce("with no own filter", c.Consumer(t, m.member(p.Conn())))
		for _, x := range cases {
			errs := x.consumer.Errors()
			if records := x.consumer.Records(); len(records) > 0 {
				t.Fatalf("%s got %v", x.name, records[0])
			}
			t.Logf("%s: %d errors, first %v", x.name, len(errs), errs[0])
			if errs[0].Code != kerr.TopicAuthorizationFailed.Code && !strings.Contains(strings.ToLower(errs[0].Text), "authoriz") {
				t.Errorf("%s got another error than a refusal", x.name)
			}
			x.p.AwaitLog("reader?filter=" + x.filter + `"`)
			expectFetchRefused(t, s, withOwnFilter(x.p.Conn(), x.filter), s.Name(x.topic))
		}
	})
}
