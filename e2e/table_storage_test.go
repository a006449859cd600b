package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func priceRecords(topic string, count, round int) (records []client.Record) {
	for n := range count {
		value := fmt.Sprintf(`{"account":"a%d","price":%d,"round":%d,"note":"%01000d"}`, n%10, n%50, round, n)
		records = append(records, client.Record{Topic: topic, Partition: int32(n % 2), Key: fmt.Sprintf("order-%04d", n), Value: value})
	}
	return records
}

// pages follows next to the end of a query.
func (u tableUser) pages(path string) (keys []string) {
	u.t.Helper()
	for after := ""; ; {
		var page struct {
			Records []struct{ Key string }
			Next    string
		}
		harness.Must(u.t, u.p.GetJSON(u.fill(path)+"&after="+after, &page))
		for _, record := range page.Records {
			keys = append(keys, record.Key)
		}
		if after = page.Next; after == "" {
			return keys
		}
	}
}

func TestTablesGainAndLoseIndexesWhileTheyServe(t *testing.T) {
	s := suite.Begin(t)
	prices := s.Topic("prices", 2, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy("sow: [{name: prices-$ID}]")}
	writer := tableWriter(t, s.Direct, "")
	writer.MustSend(priceRecords(prices, 200, 0)...)
	const top, ofAccount = "/v1/sow/prices-$ID?order_by=/price+DESC&limit=7", "/v1/sow/prices-$ID?filter=/account='a3'&limit=6"
	u.p.AwaitStatus(u.fill(top), http.StatusOK)
	byPrice, byAccount := u.pages(top), u.pages(ofAccount)
	if len(byPrice) != 200 || byPrice[1] != "order-0099" || len(byAccount) != 20 {
		t.Fatalf("the pages of a scan are %v and %v", byPrice, byAccount)
	}
	awaitPlan := func(path, want string) {
		t.Helper()
		s.Until("the plan "+want, func() bool { return strings.Contains(u.call(200, "", "GET "+path+"&explain=true", ""), want) })
	}
	awaitPlan(top, `"access":"scan"`)
	expect := u.watch("/v1/sow/prices-$ID/watch?filter=/round=1")
	expect("snapshot_end", "")

	u.p.Configure("sow: [{name: prices-$ID, index: [/account, /price]}]")
	awaitPlan(top, `"index":"/price","candidates":200,"sorts":false`)
	awaitPlan(ofAccount, `"index":"/account","candidates":20,"sorts":false`)
	scanned := u.p.Metric("penstock_sow_query_scanned_rows_total")
	u.call(200, `{"count":8}`, "GET /v1/sow/prices-$ID/count?filter="+url.QueryEscape("/price IN (3, 4)"), "")
	u.call(200, `"key":"order-0099"`, "GET /v1/sow/prices-$ID?order_by=/price+DESC&limit=1&after=order-0049", "")
	u.call(200, `{"deleted":4}`, "DELETE /v1/sow/prices-$ID?filter=/price=0", "")
	if more := u.p.Metric("penstock_sow_query_scanned_rows_total") - scanned; more > 20 {
		t.Errorf("they looked at %v rows", more)
	}
	if got := u.pages(top); !slices.Equal(got, byPrice[:196]) || !slices.Equal(u.pages(ofAccount), byAccount) {
		t.Errorf("the pages through an index are %v", got)
	}
	u.call(400, "has no row, and so no place", "GET "+top+"&after=order-0000", "")
	u.call(400, "after: it is damaged", "GET "+top+"&after=~after1.x", "")
	u.run(0, "through the index on /account", "", "sow", "query", "prices-$ID", "--filter", "/account LIKE 'a1%'", "--explain")
	u.call(200, `"expression":"/price","state":"ready"`, "GET /v1/sow", "")

	u.p.Configure("sow: [{name: prices-$ID, index: [/account]}]")
	awaitPlan(top, `"access":"scan"`)
	changed := priceRecords(prices, 1, 1)[0]
	changed.Headers = []client.Header{{Key: "desk", Value: "fx"}}
	writer.MustSend(changed)
	expect("update", `"headers":{"desk":"fx"}`)
	if loads := strings.Count(u.p.Logs(), "a table has loaded"); loads != 1 {
		t.Errorf("the table loaded %d times", loads)
	}
}

func TestTablesOnDiskGoOnFromTheirFilesOrAreRebuilt(t *testing.T) {
	const rows = 2500 // several chunks in each partition
	s, folder := suite.Begin(t), t.TempDir()
	settings := []string{"cleanup.policy=compact", "min.compaction.lag.ms=3600000"}
	prices := s.Topic("prices", 2, settings...)
	u := tableUser{s, t, s.StartProxy(fmt.Sprintf("data_dir: %q\nsow: [{name: prices-$ID, storage: disk, index: [/round], max_memory_bytes: 10KiB}]", folder))}
	defer u.p.Kill()
	write := func(count, round int) { tableWriter(t, s.Direct, "").MustSend(priceRecords(prices, count, round)...) }
	expect := func(byRound ...int) {
		t.Helper()
		u.p.AwaitStatus("/v1/sow/"+prices+"?select=/round", http.StatusOK)
		for round, count := range byRound {
			u.call(200, fmt.Sprintf(`{"count":%d}`, count), fmt.Sprint("GET /v1/sow/prices-$ID/count?filter=/round=", round), "")
		}
	}
	write(rows, 0)
	expect(rows)
	u.p.Stop()
	write(100, 1)
	u.p.Start()
	expect(rows-100, 100)
	u.p.AwaitLog("a table goes on from its files")
	u.call(200, `"index":"/round"`, "GET /v1/sow/prices-$ID?filter=/round=1&explain=true", "")
	for _, c := range suite.Sample(t, client.Any) {
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: u.p.Conn(), Group: s.Name(c.Name), Topics: []string{prices}})
		expectSameRecords(t, tableCompacted(s.ReadAll(prices, client.ReadCommitted)), consumer.AwaitRecords(rows))
		consumer.Close()
	}

	write(10, 2)
	expect(rows-100, 90, 10)
	u.p.Kill()
	u.p.Start()
	expect(rows-100, 90, 10)

	u.p.Stop()
	files, _ := filepath.Glob(filepath.Join(folder, "tables", prices, "rows", "*.sst"))
	for _, file := range files {
		content, err := os.ReadFile(file)
		harness.Must(t, err)
		for at := len(content) / 10; at < len(content)*9/10; at += 1000 {
			content[at] ^= 1
		}
		harness.Must(t, os.WriteFile(file, content, 0o600))
	}
	u.p.Start()
	s.Until("the damage to be found", func() bool {
		_, _, _ = u.p.Try("GET", "/v1/sow/"+prices+"?select=/round", "") // it may be broken off
		return strings.Contains(u.p.Logs(), "have failed")
	})
	expect(rows-100, 90, 10)

	u.p.Stop()
	_, err := s.Admin.DeleteTopic(s.Context(), prices)
	harness.Must(t, err)
	s.Topic("prices", 2, settings...)
	write(3, 1)
	u.p.Start()
	expect(0, 3, 0)
}
