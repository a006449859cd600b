//go:build browser && kafka

package e2e

import (
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/harness"
	"penstock/internal/testkit"
	"penstock/internal/testkit/issuer"
)

func TestConsoleTakesKafkaCredentials(t *testing.T) {
	s := suite.BeginSecured(t)
	produceDirectly(t, s, s.Topic("pay", 1), cardRecord)
	teller, stranger := s.User("teller", "SCRAM-SHA-512"), s.User("stranger", "OAUTHBEARER")
	s.Grant(teller.Username, onTopic(kmsg.ACLOperationRead, s.Name("table")), onTopic(kmsg.ACLOperationDescribe, s.Name("queue")),
		rightOnGroup(kmsg.ACLOperationDescribe, s.Name("workers")))
	b := openConsole(t, s.Scenario, s.StartProxy(passConfig(s).YAML(callerPolicies)), "")

	b.fill("user", teller.Username)
	b.fill("password", "mistyped"+kb.Enter)
	b.await("[role=alert]", "refused this user name and password")
	b.screenshot("sign-in-kafka")
	b.fill("user", teller.Username)
	b.fill("password", teller.Password+kb.Enter)
	b.await("body", "User:"+teller.Username+" Kafka ACLs", "lacks Describe on the cluster")
	b.keys("4")
	b.await("main", "4111")
	b.do(chromedp.Reload())
	b.await("main", "4111")
	b.keys("3")
	b.press("main", s.Name("workers"))
	b.press("main", "Pause")
	b.confirm("Pause")
	b.await(".toasts", "lacks Read on the group")
	b.screenshot("group-kafka")
	if kept := b.value(`JSON.stringify([location.href, document.cookie, localStorage])`) + fmt.Sprint(b.sent("")); strings.Contains(kept, teller.Password) {
		t.Errorf("the password is in %s", kept)
	}

	b.press(".rail", "Sign out")
	b.await("h1", "Sign in")
	if kept := b.value("sessionStorage.length"); kept != "0" {
		t.Errorf("the tab still keeps %s entries", kept)
	}
	b.fill("token", stranger.Password+kb.Enter)
	b.await("body", "User:"+stranger.Username, "lacks Describe on the group")
}

// Headless Chromium picks a certificate only by a policy of the whole machine, so a relay presents it.
func TestConsoleGoesStraightInWithACertificate(t *testing.T) {
	s := suite.BeginSecured(t)
	produceDirectly(t, s, s.Topic("pay", 1), cardRecord)
	config := s.Login("reissue", harness.MutualListener)
	config.Trust(issuer.Start(t))
	p, _ := startForCallers(t, s, config, payTable)
	open := func(name, address string) *tab {
		holder := callerOf(t, s, p, s.Issue(t, name))
		relay := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(holder.url))(t))
		relay.Transport = holder.client.Transport
		front := httptest.NewServer(relay)
		t.Cleanup(front.Close)
		return openConsole(t, s.Scenario, &harness.Proxy{AdminAddr: front.Listener.Addr().String()}, address)
	}
	s.Grant("CN="+s.Name("teller"), onTopic(kmsg.ACLOperationRead, s.Name("table")))
	b := open(s.Name("teller"), "#/tables")
	b.await("body", "User:CN="+s.Name("teller"), "Known by your certificate", "4111")
	b.screenshot("certificate")
	open("outsider", "").await("main", "not among upstream.login.principals", "an OIDC token")
}
