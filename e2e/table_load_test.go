//go:build kafka

package e2e

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// costlyTest takes about a minute on one padded row, so whatever the tests see comes in the middle of that row.
var (
	costlyTest = url.QueryEscape("/pad MATCHES '" + strings.Repeat(`\w{1000}`, 4) + "[yz]'")
	paddedRow  = `{"pad":"` + strings.Repeat("x", 900_000) + `"}`
)

// holdCall keeps a call open until ctx ends, and fails the test if it ends sooner.
func holdCall(ctx context.Context, t *testing.T, p *harness.Proxy, method, path string) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+p.AdminAddr+path, nil)
	if err != nil {
		t.Error(err)
		return
	}
	reply, err := http.DefaultClient.Do(request)
	if err == nil {
		err = errors.Join(errors.New(reply.Status), reply.Body.Close())
	}
	if ctx.Err() == nil {
		t.Errorf("%s %.60s ended by itself: %v", method, path, err)
	}
}

func TestCostlyQueriesLetOthersRunAndStopWhenTheirCallersLeave(t *testing.T) {
	s := suite.Begin(t)
	wide := s.Topic("wide", 1, "cleanup.policy=compact", "message.timestamp.type=LogAppendTime", "min.compaction.lag.ms=7200000")
	prices := s.Topic("prices", 1, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy("admin: {timeout: 5m}\nsow: [{name: wide-$ID, history: 1h}, {name: prices-$ID}]")}
	tableWriter(t, s.Direct, "").MustSend(client.Record{Topic: wide, Key: "k", Value: paddedRow}, client.Record{Topic: prices, Key: "fig", Value: `{"p":2}`})
	u.p.AwaitStatus("/v1/sow/"+wide+"/keys/k?select=KEY()&at=-1ms", http.StatusOK)
	u.expectRows("prices-$ID", `{"p":2}`)

	ctx, leave := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer leave()
	calls := []string{
		"GET /T?filter=", "GET /T?order_by=", "GET /T?select=", "GET /T/count?filter=", "GET /T/keys/k?select=", "GET /T?at=-1ms&filter=",
		"GET -search?tables=T&filter=", "GET /T/watch?filter=", "GET /T/watch?select=", "DELETE /T?filter=",
	}
	for _, call := range calls {
		method, path, _ := strings.Cut(call, " ")
		callers.Go(func() { holdCall(ctx, t, u.p, method, "/v1/sow"+strings.Replace(path, "T", wide, 1)+costlyTest) })
	}
	s.Until("every costly call to run", func() bool { return u.p.Metric("penstock_sow_query_pins") == float64(len(calls)) })
	u.call(200, `{"double":4}`, "GET /v1/sow/prices-$ID?filter=/p>1&order_by=/p&select=/p*2+AS+double", "")
	u.call(200, `{"count":1}`, "GET /v1/sow/wide-$ID/count?filter=/pad+MATCHES+'x{5}$'", "")
	u.call(400, "tables: the regular expressions repeat too much", "GET /v1/sow-search?tables="+strings.Repeat("(.?){1000}", 100), "")
	leave()
	s.Until("the work to stop", func() bool { return u.p.Metric("penstock_sow_query_pins")+u.p.Metric("penstock_sow_watchers") == 0 })
}

func TestACostlyWatcherDelaysOnlyItself(t *testing.T) {
	s := suite.Begin(t)
	wide := s.Topic("wide", 1, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy("sow: [{name: wide-$ID}]")}
	u.expectRows("wide-$ID")
	ctx, leave := context.WithCancel(t.Context())
	var costly sync.WaitGroup
	defer costly.Wait()
	defer leave()
	var begun atomic.Int32
	for _, parameter := range []string{"filter=", "conflate=1ms&filter=", "select="} {
		costly.Go(func() {
			for event, err := range u.p.Events(ctx, "/v1/sow/"+wide+"/watch?"+parameter+costlyTest) {
				if event.Name == "snapshot_end" {
					begun.Add(1)
				} else if ctx.Err() == nil && (err != nil || event.Name != "") {
					t.Errorf("the costly watcher with %s got %.200v, %v", parameter, event, err)
				}
			}
		})
	}
	s.Until("the costly watchers", func() bool { return begun.Load() == 3 })
	plain, searching := u.watch("/v1/sow/wide-$ID/watch?select=KEY()"), u.watch("/v1/sow/wide-$ID/watch?select=KEY()&filter=/pad+MATCHES+'x{5}$'")
	plain("snapshot_end", "")
	searching("snapshot_end", "")
	tableWriter(t, s.Direct, "").MustSend(client.Record{Topic: wide, Key: "k", Value: paddedRow}, client.Record{Topic: wide, Key: "next", Value: "{}"})
	plain("update", `"key":"k"`)
	plain("update", `"key":"next"`)
	searching("update", `"key":"k"`)
	u.watch("/v1/sow/wide-$ID/watch?snapshot=false")("snapshot_end", "")
	leave()
	s.Until("the work to stop", func() bool { return u.p.Metric("penstock_sow_watchers") == 3 })
}

func TestWatchersPastTheLimitAreToldSoAndProbesStillAnswer(t *testing.T) {
	const watchers, room = 1100, 1000
	s := suite.Begin(t)
	prices := s.Topic("prices", 1, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy("sow: [{name: prices-$ID}]")}
	u.expectRows("prices-$ID")
	ctx, leave := context.WithCancel(t.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer leave()
	var admitted, refused, updated atomic.Int32
	for range watchers {
		answered := make(chan struct{})
		answer := sync.OnceFunc(func() { close(answered) })
		all.Go(func() {
			for event, err := range u.p.Events(ctx, "/v1/sow/"+prices+"/watch?consistency=local") {
				switch {
				case event.Name == "snapshot_end":
					admitted.Add(1)
				case event.Name == "update":
					updated.Add(1)
				case err == nil || ctx.Err() != nil:
				case strings.Contains(err.Error(), "status 503") && strings.Contains(err.Error(), "admin.max_connections"):
					refused.Add(1)
				default:
					t.Errorf("a watcher got %v", err)
				}
				answer()
			}
		})
		select {
		case <-answered:
		case <-time.After(client.Patience):
			t.Fatalf("a watcher got no answer, after %d were let in", admitted.Load())
		}
	}
	if admitted.Load() != room || refused.Load() != watchers-room {
		t.Errorf("%d watchers were let in, and %d refused", admitted.Load(), refused.Load())
	}
	u.call(200, "alive", "GET /healthz", "")
	u.call(200, "ready", "GET /readyz", "")
	u.call(200, "penstock_sow_watchers 1000", "GET /metrics", "")
	u.run(1, "admin.max_connections", "", "sow", "watch", prices)
	tableWriter(t, s.Direct, "").MustSend(client.Record{Topic: prices, Key: "fig", Value: `{"p":2}`})
	u.expectRows("prices-$ID", `{"p":2}`)
	s.Until("the change to reach every watcher", func() bool { return updated.Load() == admitted.Load() })
	leave()
	s.Until("the watchers to go", func() bool { return u.p.Metric("penstock_sow_watchers") == 0 })
	u.watch("/v1/sow/prices-$ID/watch")("record", `"key":"fig"`)
}
