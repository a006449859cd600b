package e2e

import (
	"slices"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestXMLIsReadAndMaskedAsXPath1Defines(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		topic, p := s.Topic("orders", 1), s.StartProxy(`
rulesets:
  - name: order
    actions:
      - extract:
          namespaces: {o: "urn:orders", s: "urn:secret"}
          xpath:
            total: sum(/o:order/o:line)
            note: /o:order/o:note/text()
            first: (//o:note | //o:line)[1]
            earliest: //o:note/preceding-sibling::o:line
            parents: count(//o:line/..)
            visa: contains(//s:card, 41)
            secrets: count(/o:order/s:*)
      - xml_cut: {path: "//s:* | //@s:*", namespaces: {s: "urn:secret"}}
inspect: [{topic: orders-$ID, ruleset: order}]`)
		const opening, lines = `<order xmlns="urn:orders" xmlns:pay="urn:secret"`, `><line>3</line><line> 4.5 </line>`
		c.Producer(t, client.ProducerConfig{Conn: p.Conn()}).MustSend(client.Record{
			Topic: topic, Value: opening + ` pay:pin="1234"` + lines + `<note>a<![CDATA[<b>]]>c</note><pay:card>4111</pay:card></order>`,
		})
		s.Until("the record", func() bool { return len(s.ReadAll(topic, client.ReadUncommitted)) > 0 })
		got := s.ReadAll(topic, client.ReadUncommitted)[0]
		if got.Value != opening+lines+`<note>a&lt;b&gt;c</note></order>` || !slices.Equal(got.Headers, []client.Header{
			{Key: "earliest", Value: "3"}, {Key: "first", Value: "3"}, {Key: "note", Value: "a<b>c"}, {Key: "parents", Value: "1"},
			{Key: "secrets", Value: "1"}, {Key: "total", Value: "7.5"}, {Key: "visa", Value: "true"},
		}) {
			t.Errorf("the topic has %+v", got)
		}
	})
}

func TestAPathThatIsNotXPath1IsAMistakeInTheConfig(t *testing.T) {
	p := suite.Begin(t).NewProxy()
	p.Configure(`rulesets: [{name: mask, actions: [{xml_cut: "/order/card[1] rubbish"}]}]`)
	if p.Launch(); p.Wait() == 0 || !strings.Contains(p.Logs(), "column 16 has rubbish") {
		t.Errorf("the proxy said %s", p.Logs())
	}
}
