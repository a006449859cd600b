//go:build browser

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
)

// markup would make an element, were it ever taken for HTML.
const markup = `<img><b>bold</b>`

func (b *tab) expectNoMarkup() {
	b.t.Helper()
	if found := b.value(`document.querySelectorAll(":is(main, dialog, .toasts) :is(img, b)").length`); found != "0" {
		b.t.Errorf("text became %s elements", found)
	}
}

func TestConsoleShowsTheSamplesTrafficOnEveryPage(t *testing.T) {
	s := suite.Begin(t)
	p := startSampleWithTraffic(s)
	b := openConsole(t, s, p, "")
	b.await("main", "Proxies 1 Brokers 3", "this one", "checkout 127.0.0.1", "mailer-2")
	b.until(`[...document.querySelectorAll(".plot")].filter((plot) => plot.querySelector(".line")?.getAttribute("d").split("L").length > 8).length === 3`)
	b.until(`/In [\d.]+ kB\/s.*Produce [1-9].*p99 [\d.]+ m?s/s.test(document.querySelector("main").innerText.replace(/\s+/g, " "))`)
	b.screenshot("overview")

	b.keys("2")
	b.await("main", "sensors wait 9 of 12 held", "1 waiting", "claimed through files.claim 2 of 4 held", "ledger exclusive 0 of 1 held")
	b.screenshot("leases")

	b.keys("3")
	b.await("main", "auditors failover Stable payments 2", "mailers shared Stable jobs 2")
	b.screenshot("groups")
	b.press("main", "auditors")
	b.await("main", "active", "standby", "payments: 0–2")
	b.until(`document.querySelector(".plot .line")?.getAttribute("d").split("L").length > 3`)
	b.screenshot("failover")
	b.press("main", "Groups")
	b.press("main", "mailers")
	b.await("main", "@nowhere.invalid", "the domain has no mail server")
	b.screenshot("queue")

	b.do(chromedp.Navigate(b.origin + "/#/tables/orders.sow"))
	b.await(".grid", "Key id item status qty region Written")
	b.until(`document.querySelector(".grid .fresh")`)
	b.screenshot("tables")

	b.keys("5")
	b.until(`/large .*payments.large [1-9].*Rolled back \S+ [1-9]/.test(document.querySelector("main").innerText.replace(/\s+/g, " "))`)
	b.fill("value", `{"id":7,"amount":250}`)
	b.press("main", "Evaluate")
	b.await(".verdict", "routed Rule large", "topic: payments.large", "Key 7")
	b.screenshot("routes")

	b.do(chromedp.EmulateViewport(420, 800))
	for key, want := range map[string]string{"1": "checkout", "2": "sensor-", "3": "mailers", "4": "Rows 1"} {
		b.press(".rail", "Routes5")
		b.await("h1", "Routes")
		b.keys(key)
		b.await("main", want)
		b.screenshot("narrow-" + key)
	}
	p.Stop()
	b.await("[role=alert]", "The proxy did not answer")
}

func TestConsoleTakesATokenAndOffersOnlyWhatItAllows(t *testing.T) {
	s := suite.Begin(t)
	const config = `
leases: [{topic: "*-$ID"}]
admin:
  tokens:
    - {name: operator, token: operator-0123456789, role: admin}
    - {name: dashboard, token: %s, role: read, topics: ["open-*"]}`
	open, secret, p := s.Topic("open", 1), s.Topic("secret", 1), s.StartProxy(fmt.Sprintf(config, "dashboard-0123456789"))
	suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: p.Conn()}).MustSend(client.Record{Topic: open}, client.Record{Topic: secret})
	b := openConsole(t, s, p, "")
	b.fill("token", "mistyped-0123456789"+kb.Enter)
	b.await("[role=alert]", "not one of this proxy's admin.tokens")
	b.screenshot("sign-in")
	b.fill("token", " dashboard-0123456789 "+kb.Enter)
	b.await("body", "dashboard read only", "your token is held to open-*")
	b.keys("2")
	b.await("main", open+" exclusive 1 of 1 held")
	if got := b.text("main"); strings.Contains(got, secret) || b.text("main button:disabled") != "Revoke" {
		t.Errorf("a reader of open-* sees %s", got)
	}
	b.do(chromedp.Reload())
	b.await("main", open)
	if kept := b.value(`JSON.stringify([location.href, document.cookie, localStorage])`) + fmt.Sprint(b.sent("")); strings.Contains(kept, "0123456789") {
		t.Errorf("the token is in %s", kept)
	}

	p.Token = "operator-0123456789"
	p.Configure(fmt.Sprintf(config, "replaced-0123456789"))
	p.HTTP(http.MethodPost, "/v1/reload", "")
	b.fill("token", p.Token+kb.Enter)
	b.await("main", secret)
	b.press(".rail", "Sign out")
	b.await("h1", "Sign in")
	if left := b.value("sessionStorage.length"); left != "0" {
		t.Errorf("%s items are still stored", left)
	}
}

func TestConsoleFollowsTheSystemsThemeUntilOneIsChosenAndSaysWhatIsEmpty(t *testing.T) {
	s := suite.Begin(t)
	b := openConsole(t, s, s.StartProxy(""), "#/no-such-page/%")
	const isDark = `Number(getComputedStyle(document.documentElement).backgroundColor.match(/\d+/)[0]) < 128`
	b.prefer("dark")
	b.until(isDark)
	b.await("main", "No Kafka client is connected") // a page takes the focus when it appears
	b.press(".rail", "Theme: system")
	b.do(chromedp.Reload())
	b.await(".rail", "Theme: light")
	b.until("!(" + isDark + ")")
	for i, want := range []string{"No Kafka client is connected", "No topic has a lease", "There is no consumer group", "There is no table", "There is no route"} {
		b.keys(fmt.Sprint(i + 1))
		b.await("main", want)
	}
	b.do(chromedp.Navigate(b.origin + "/#/groups/nobody"))
	b.await("[role=alert]", `There is no group "nobody"`)
}

func TestConsoleRevokesOnlyTheLeaseThatWasConfirmed(t *testing.T) {
	s := suite.Begin(t)
	topic, p := s.Topic("ledger", 3), s.StartProxy("leases: [{topic: ledger-$ID, mode: wait}]")
	entry := client.Record{Topic: topic, Partition: 1}
	producer := func(name string) *client.Producer {
		return suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: leaseConn(p, name), Delivery: client.Idempotent})
	}
	first, second, third := producer(markup), producer("second"), producer("third")
	first.MustSend(entry)
	second.SendAsync(entry)
	b := openConsole(t, s, p, "#/leases")
	b.await(".map", "0 free 1 1 waiting "+markup+" 2 free")
	third.SendAsync(entry)
	b.await(".map", "2 waiting")
	b.do(chromedp.Focus(chromedp.CSS(`.cell[tabindex="0"]`)))
	b.keys(kb.ArrowRight)
	b.await(".lease-details", "Partition 2 Holder nobody")
	b.keys(kb.ArrowLeft + kb.Tab + kb.Enter)
	b.await("dialog", "Revoke the lease on partition 1 of "+topic, markup)
	b.expectNoMarkup()
	b.screenshot("revoke")
	b.keys(kb.Enter) // on Cancel
	b.until(`!document.querySelector("dialog") && document.activeElement.textContent === "Revoke"`)
	first.MustSend(entry)

	b.keys(kb.Enter)
	b.confirm("Revoke the lease")
	b.await(".map", "1 1 waiting second")
	if err := first.Send(entry).Err; err == nil || err.Code != kerr.PolicyViolation.Code {
		t.Errorf("the revoked holder got %v", err)
	}

	b.press("main", "Revoke")
	p.HTTP(http.MethodDelete, "/v1/leases/"+topic, "")
	b.await(".map", "1 third")
	b.confirm("second")
	b.await(".toasts", "changed hands meanwhile")
	if revocations := b.sent("DELETE"); len(revocations) != 1 {
		t.Errorf("the page sent %q", revocations)
	}
}

func TestConsolePausesSkipsPreviewsAResetAndResumes(t *testing.T) {
	s := suite.Begin(t)
	topic, p := s.Topic("invoices", 1), s.StartProxy(`subscriptions: [{group: "*-$ID", type: failover}]`)
	group := groupUser{t, p, s.Name("a/b?c#d %" + markup)}
	put(t, s, s.Franz(s.Direct), topic, 0, numbersFrom(0, 10)...)
	group.call(http.MethodPut, "/bindings/"+topic, `{"strategy":"to-offset","value":"4"}`, nil)
	b := openConsole(t, s, p, "#/groups")
	b.await("main", "failover Empty "+topic+" 0 6")
	b.press("main", group.group)
	b.await("main", "Lag 6", "Unread records 6")

	b.press("main", "Pause")
	b.confirm("Pause " + group.group)
	b.await(".heading", "Paused")
	b.press("main", "Skip one")
	b.confirm("pass over offset 4 in partition 0")
	b.await("main", "Lag 5")
	group.expectOffsets("5/10+5")
	b.expectNoMarkup()

	b.press("main", "Reset offsets…")
	b.keys(strings.Repeat(kb.ArrowDown, 3))
	b.fill("value", "-9"+kb.Enter)
	b.await("dialog [role=alert]", "-4")
	b.fill("value", "-3"+kb.Enter)
	b.await("dialog", topic+" 0 5 2 -3", "3 offsets would be read again")
	b.screenshot("reset")
	group.expectOffsets("5/10+5")
	b.fill("value", "-2")
	if locked := b.text("dialog button:disabled"); locked != "Reset" {
		t.Errorf("after an edit the disabled buttons are %q", locked)
	}
	b.press("dialog", "Preview")
	b.press("dialog", "Reset")
	b.await("main", "Lag 7")
	group.expectOffsets("3/10+7")

	b.press("main", "Resume")
	b.await(".toasts", "Resumed")
	if group.describe().Paused {
		t.Error("the group is still paused")
	}
}

func TestConsolePagesRedrivesAndPurgesDeadLetters(t *testing.T) {
	s := suite.Begin(t)
	q := newQueue(t, s, "type: shared, start: earliest")
	q.put(append(numbersFrom(100, 21), markup)...)
	q.one.settle("reject", q.one.take(22, "")...)
	q.one.awaitFigures(s, queueFigures{DeadLetters: 22})
	b := openConsole(t, s, q.one.proxy, "#/groups/"+url.PathEscape(q.group))
	b.await("main", "Dead letters 22")
	b.press("main", "Newer")
	b.await("main", markup)
	b.press(`tr[data-key="21"]`, "View")
	b.await("dialog", "Value "+markup, "__dlq.errors.offset: 21")
	b.expectNoMarkup()
	b.keys(kb.Escape)

	b.press(`tr[data-key="21"]`, "Redrive")
	b.confirm("Redrive dead letter 21")
	again := q.one.take(1, "")
	if again[0].Offset != 21 {
		t.Errorf("the queue gave %s", spell(again))
	}
	q.one.settle("ack", again...)
	b.press(`tr[data-key="20"]`, "Purge")
	b.confirm("Purge dead letter 20")
	b.await("main", "Dead letters 20", " 100 ") // an emptied page gives way to the one before
	b.press("main", "Purge all")
	b.await("dialog", "every dead letter")
	b.keys(kb.Escape)
	b.press("main", "Redrive all")
	b.confirm("Redrive every dead letter")
	b.await(".toasts", "Redrove 20 dead letters")
	b.await("main", "There are no dead letters")
}

func TestConsoleTriesARecordAgainstARouteATopicAndARuleset(t *testing.T) {
	s := suite.Begin(t)
	source := s.Topic("masked", 1)
	s.Topic("large", 1)
	p := s.StartProxy(paymentRules + `
routes:
  - {name: split, source: masked-$ID, start: earliest, default: rollback, rules: [{name: large, all: [/amount > 100], to: {kafka: {topic: large-$ID}}}]}`)
	put(t, s, s.Franz(s.Direct), source, 0, `{"amount":101}`, `{"amount":102}`, `{"amount":1}`)
	b := openConsole(t, s, p, "#/routes")
	b.await("main", "running", s.Name("large")+" 2 Discarded 0", "Last error")
	b.until(`/Rolled back \S+ 1 /.test(document.querySelector("main").innerText.replace(/\s+/g, " "))`)
	b.do(chromedp.Click(chromedp.CSS("summary")))
	put(t, s, s.Franz(s.Direct), source, 0, `{"amount":103}`)
	b.await("main", s.Name("large")+" 3", "Partition Proxy Error Lag") // a refresh leaves it unfolded
	try := func(name, value string, wants ...string) {
		t.Helper()
		b.fill("name", name)
		b.fill("value", value)
		b.press("main", "Evaluate")
		b.await(".verdict", wants...)
	}
	try("split", markup, "rolled back", "Value "+markup)
	b.expectNoMarkup()
	try("spilt", "{}", `did you mean "split"`)
	nextKind := func() { b.do(chromedp.Focus(chromedp.CSS("[name=kind]")), chromedp.KeyEvent(kb.ArrowDown)) }
	nextKind()
	try(source, `{"amount":1.50,"card":"4"}`, "accepted", `{ "amount": 1.50 }`)
	nextKind()
	try("valid-payment", `{"amount":0}`, "miss")
	b.fill("headers", "trace")
	try("valid-payment", "{}", `The header "trace" has no colon`)
}
