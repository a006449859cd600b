//go:build browser

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
)

func TestConsoleReachesAnyOfAMillionRowsAndLoadsOnlyThoseInSight(t *testing.T) {
	s := suite.Begin(t)
	const rows = 1_000_000
	table, writer := s.Topic("wide", 1, "cleanup.policy=compact"), s.Franz(s.Direct)
	row := func(n int, note string) *kgo.Record {
		return &kgo.Record{Topic: table, Key: fmt.Appendf(nil, "k%07d", n), Value: fmt.Appendf(nil, `{"n":%d,"note":%q}`, n, note)}
	}
	for n := range rows - 1 {
		writer.Produce(t.Context(), row(n, "-"), nil) // the count below would show a failure
	}
	harness.Must(t, writer.ProduceSync(s.Context(), row(rows-1, "-")).FirstErr())
	b := openConsole(t, s, s.StartProxy("sow: [{name: wide-$ID}]"), "#/tables")
	b.await(".browser", "k0000000 0 -", "of 1,000,000")

	began := time.Now()
	b.do(chromedp.Focus(chromedp.CSS(".grid")), chromedp.KeyEvent(kb.End))
	b.await(".grid [aria-selected=true]", "k0999999 999999 -")
	t.Logf("the last row showed after %v", time.Since(began).Round(time.Millisecond))
	harness.Must(t, writer.ProduceSync(s.Context(), row(rows-1, "changed")).FirstErr())
	b.await(".grid [aria-selected=true]", "k0999999 999999 changed")
	b.value(`document.querySelector(".grid").style.maxHeight = "200px"`)
	b.await(".browser", "Rows 999,996–1,000,000")
	b.keys(kb.ArrowUp + kb.Enter)
	b.await("dialog", "k0999998")
	b.keys(kb.Escape)
	b.value(`((grid) => grid.scrollTop = grid.scrollHeight * 0.5005)(document.querySelector(".grid"))`)
	b.await(".grid tbody tr:first-child", "k0500")
	b.screenshot("million")

	b.fill("filter", "/n % 1000 = 7")
	began = time.Now()
	b.keys(kb.Enter)
	b.until(`/k0001007.*of 1,000$/s.test(document.querySelector(".browser").innerText.trim())`)
	t.Logf("the filter's rows and their count showed after %v", time.Since(began).Round(time.Millisecond))
	b.press(".grid", "n")
	b.await(".grid [aria-sort=ascending]", "n")
	b.press(".grid", "n")
	b.await(".grid tbody tr:first-child", "k0999007")
	b.do(chromedp.Reload())
	b.await(".grid tbody tr:first-child", "k0999007")

	if drawn, _ := strconv.Atoi(b.value(`document.querySelectorAll(".grid tr").length`)); drawn > 30 {
		t.Errorf("the grid has %d rows as elements", drawn)
	}
	queries := b.sent("GET /v1/sow/" + table + "?")
	for _, request := range queries {
		_, text, _ := strings.Cut(request, "?")
		query, _ := url.ParseQuery(text)
		if limit, err := strconv.Atoi(query.Get("limit")); err != nil || limit > 100 {
			t.Errorf("the page sent %s", request)
		}
	}
	if len(queries) == 0 {
		t.Error("no query was seen")
	}
}

func TestConsoleShowsRowsAsTheyAreAndPointsAtASyntaxError(t *testing.T) {
	s := suite.Begin(t)
	table, writer := s.Topic("odd", 1, "cleanup.policy=compact"), s.Franz(s.Direct)
	for key, value := range map[string]string{
		markup: fmt.Sprintf(`{%q:%q}`, markup, markup), "big": `{"id":9007199254740993,"price":1.10,"__proto__":"own"}`,
		"bytes": "\xff\xfe", "number": "1.50", "text": "plain words",
	} {
		harness.Must(t, writer.ProduceSync(s.Context(), &kgo.Record{Topic: table, Key: []byte(key), Value: []byte(value)}).FirstErr())
	}
	b := openConsole(t, s, s.StartProxy("sow: [{name: odd-$ID}]"), "#/tables")
	b.await(".grid", "Key "+markup+" id price __proto__ Value Written", markup+" "+markup, "big 9007199254740993 1.10 own", "bytes (base64) //4=", "number 1.50", "text plain words")
	b.press(".grid", markup)
	b.await(".grid tbody tr:last-child", markup)
	b.do(chromedp.Click(chromedp.CSS("#row-1")))
	b.await("dialog", "Key bytes Value (base64) //4=")
	b.expectNoMarkup()
	b.keys(kb.Escape)

	b.until(`!document.querySelector("dialog")`)
	b.keys("/")
	b.keys("/a = '🐟' AND ) OR /b" + kb.Enter)
	b.await("#filter-mistake", "column 14")
	// The fish is one column, and two of the units that a caret counts.
	if mark, caret := b.text("mark"), b.value("document.activeElement.selectionStart"); mark != ")" || caret != "14" {
		t.Errorf("%q is marked, and the caret is at %s", mark, caret)
	}
	b.screenshot("syntax-error")
	b.fill("filter", "")
	b.fill("order_by", "/id,"+kb.Enter)
	b.await("#order_by-mistake", "column 5")
	b.fill("order_by", "")
	b.fill("filter", "/id = 1"+kb.Enter)
	b.await(".browser", "No row matches")
	if left := b.text(".mistake"); left != "" {
		t.Errorf("the page still says %q", left)
	}
}

func TestConsoleShowsAQuerysPlanAndATablesIndexes(t *testing.T) {
	s := suite.Begin(t)
	table, writer := s.Topic("orders", 1, "cleanup.policy=compact"), s.Franz(s.Direct)
	var rows []*kgo.Record
	for n := range 500 {
		rows = append(rows, &kgo.Record{Topic: table, Key: fmt.Appendf(nil, "k%03d", n), Value: fmt.Appendf(nil, `{"account":%d,"n":%d}`, n%100, n)})
	}
	harness.Must(t, writer.ProduceSync(s.Context(), rows...).FirstErr())
	b := openConsole(t, s, s.StartProxy("sow: [{name: orders-$ID, index: [/account]}]"), "#/tables")
	b.await(".heading", "index /account")
	b.fill("filter", "/account = 7"+kb.Enter)
	b.await(".plan", "index /account")
	b.await(".browser", "k407", "of 5")
	b.screenshot("plan")
	b.fill("order_by", "/n DESC")
	b.fill("filter", "/n > 7"+kb.Enter)
	b.await(".plan", "scan sort")
}

func TestConsoleBrowsersResumeAWatchWithNoCode(t *testing.T) {
	s := suite.Begin(t)
	table, writer := s.Topic("prices", 1, "cleanup.policy=compact"), s.Franz(s.Direct)
	write := func(key string, value []byte) {
		harness.Must(t, writer.ProduceSync(s.Context(), &kgo.Record{Topic: table, Key: []byte(key), Value: value}).FirstErr())
	}
	write("fig", []byte("1"))
	write("kiwi", []byte("1"))
	p := s.StartProxy("sow: [{name: prices-$ID}]")
	p.AwaitStatus("/v1/sow/"+table, http.StatusOK)
	b := openConsole(t, s, p, "#/tables")
	b.value(`(() => {
		const events = new EventSource("v1/sow/` + table + `/watch");
		window.seen = "";
		for (const name of ["record", "update", "remove", "reset", "snapshot_end", "resumed"]) {
			events.addEventListener(name, (event) => (window.seen += name + " " + (JSON.parse(event.data).key ?? "") + ";"));
		}
		return 0;
	})()`)
	const snapshot = "record fig;record kiwi;snapshot_end ;"
	b.until(`seen === "` + snapshot + `"`)
	p.Kill()
	write("fig", nil)
	write("lime", []byte("2"))
	p.Start()
	b.until(`seen === "` + snapshot + `remove fig;update lime;resumed ;"`)
}
