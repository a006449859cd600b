//go:build kafka

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const lastRelease = "8d17d776ae18a13efefa7389a2711627b3e58404"

const upgradeConfig = randomTablesConfig + paymentRules + paymentRoutes + `
leases: [{topic: ledger-$ID, grace: 1h}]
subscriptions:
  - {group: mailers-$ID, type: key_shared, source: jobs-$ID, start: earliest, lanes: 2, backoff: 50ms}
`

// upgrade is two proxies that begin as the last release.
type upgrade struct {
	*workload
	proxies []*harness.Proxy
}

// upgradePart is one feature's share of the test.
type upgradePart struct {
	// holds, if set, runs before the first proxy is replaced, and after each.
	holds func()
	audit func()
}

func TestAnUpgradeFromTheLastReleaseLosesAndRepeatsNothing(t *testing.T) {
	s := suite.Begin(t)
	tables, proxies := newRandomFixture(t, s), []*harness.Proxy{s.NewProxy(), s.NewProxy()}
	tables.proxies, tables.drains = proxies, true
	u := &upgrade{&workload{s, t, client.Conn{Bootstrap: proxies[0].Addr + "," + proxies[1].Addr}}, proxies}
	payments, routed := s.Topic("masked", paymentPartitions), [2]string{s.Topic("even", paymentPartitions), s.Topic("odd", paymentPartitions)}
	ledger, jobs := s.Topic("ledger", 1), s.Topic("jobs", 1)
	for _, p := range proxies {
		p.Binary = s.BinaryOf(lastRelease)
		p.Configure(upgradeConfig)
		p.Start()
	}
	parts := []upgradePart{
		u.pausedGroup(), u.pausedQueue(), u.definedTable(), u.lease(ledger), u.busyQueue(jobs),
		{u.grows(routed[0]), u.pay(payments, routed)}, {u.grows(s.Name("cities")), tables.play(workloadPace)},
	}
	allHold := func(when string) {
		t.Log(time.Now().Format(time.TimeOnly), when)
		for _, part := range parts {
			if part.holds != nil {
				part.holds()
			}
		}
	}
	allHold("before the upgrade")
	for i, p := range proxies {
		p.Stop()
		p.Binary = ""
		p.Start()
		allHold(fmt.Sprintf("with %d of 2 upgraded", i+1))
		// An old proxy could not go on from a new one's progress, so jobs stay with the old ones until the last has gone.
		if owned := p.Metric("penstock_jobs_owned"); i == 0 && owned > 0 {
			t.Errorf("the new proxy has taken %v jobs from the old one", owned)
		}
	}
	// The busy ones come last in the list, and stop first.
	for _, part := range slices.Backward(parts) {
		part.audit()
	}
}

// grows waits for a committed record that is written after the call.
func (u *upgrade) grows(topic string) func() {
	return func() {
		u.AwaitTopic(topic)
		u.AwaitNewRecord(topic)
	}
}

// lease has one holder write throughout, under one generation, while a competitor is refused by each proxy.
func (u *upgrade) lease(topic string) upgradePart {
	holder, rig := u.Franz(u.conn), &leaseRig{Scenario: u.Scenario, t: u.t, topic: topic}
	var written []string
	stop := u.repeat("the lease's holder", func(ctx context.Context) error {
		written = append(written, strconv.Itoa(len(written)))
		return produceOrClose(ctx, holder, &kgo.Record{Topic: topic, Value: []byte(written[len(written)-1])})
	})
	generation := rig.awaitLease(u.proxies[0], "held").Generation
	return upgradePart{
		holds: func() {
			u.AwaitNewRecord(topic)
			for _, p := range u.proxies {
				err := produceOrClose(u.Context(), u.Franz(leaseConn(p, "competitor")), &kgo.Record{Topic: topic, Value: []byte("competitor")})
				if got := rig.awaitLease(p, "held"); !errors.Is(err, kerr.PolicyViolation) || got.Generation != generation {
					u.t.Errorf("a competitor got %v, and the lease of generation %d is now %+v", err, generation, got)
				}
			}
		},
		audit: func() {
			stop()
			u.expectValues(topic, client.Values(u.ReadAll(topic, client.ReadUncommitted)), written)
		},
	}
}

// busyQueue has one worker, which nacks every fifth record once. So each key's deliveries are known exactly, but for
// those that the worker held when it lost its place in the group, as a client does whose heartbeats fail.
func (u *upgrade) busyQueue(source string) upgradePart {
	const keys, nackEvery = 8, 5
	group := u.Name("mailers")
	admin := groupUser{u.t, u.proxies[0], group}
	admin.awaitDispatcher(u.Scenario)
	var rejoins, reached atomic.Int64
	w, err := newWorker(u.conn, group, source+"."+group, 45*time.Second,
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { rejoins.Add(1) }))
	harness.Must(u.t, err)
	var got, want [keys][]string
	working, stopWork := context.WithCancel(u.t.Context())
	var worked sync.WaitGroup
	u.t.Cleanup(func() { w.crash(); worked.Wait() })
	worked.Go(func() {
		for mayRepeat := map[string]bool{}; working.Err() == nil; {
			fetches, joined := w.PollFetches(working), rejoins.Load()
			for record := range fetches.RecordsAll() {
				n, _ := strconv.Atoi(string(record.Value))
				delivery := fmt.Sprintf("%d#%d", n, attemptOf(record))
				if mayRepeat[delivery] {
					u.t.Logf("%s came again after the worker had rejoined", delivery)
				} else {
					got[n%keys] = append(got[n%keys], delivery)
				}
				verdict := ""
				if n%nackEvery == 0 && attemptOf(record) == 1 {
					verdict = "nack"
				}
				for w.answer(working, record, verdict) != nil && working.Err() == nil {
					continue // its proxy is being replaced, and the client has paused between its own tries
				}
				mayRepeat[delivery] = rejoins.Load() != joined
				reached.Store(int64(n))
			}
		}
	})
	producer, n := u.Franz(u.conn), -1
	stop := u.repeat("the queue's producer", func(ctx context.Context) error {
		if n > int(reached.Load())+4*keys {
			return nil // so that a slow machine builds up no backlog
		}
		n++
		if want[n%keys] = append(want[n%keys], fmt.Sprint(n, "#1")); n%nackEvery == 0 {
			want[n%keys] = append(want[n%keys], fmt.Sprint(n, "#2"))
		}
		return produceOrClose(ctx, producer, &kgo.Record{Topic: source, Key: []byte(strconv.Itoa(n % keys)), Value: []byte(strconv.Itoa(n))})
	})
	return upgradePart{holds: u.grows(source + "." + group), audit: func() {
		stop()
		admin.awaitFigures(u.Scenario, queueFigures{})
		stopWork()
		worked.Wait()
		u.expectValues("the queue", slices.Concat(got[:]...), slices.Concat(want[:]...))
	}}
}

// pausedQueue is defined at run time, and sleeps through the upgrade with a record in each state.
func (u *upgrade) pausedQueue() upgradePart {
	source, q, writer := u.Topic("parcels", 1), groupUser{u.t, u.proxies[0], u.Name("couriers")}, u.Franz(u.Direct)
	put(u.t, u.Scenario, writer, source, 0, "a=nacked", "b=rejected", "c=acked", "d=held", "a=second", "a=third")
	q.call(http.MethodPut, "", fmt.Sprintf(`{"type":"key_shared","source":%q,"start":"earliest","lanes":1,"backoff":"50ms"}`, source), nil)
	q.awaitDispatcher(u.Scenario)
	take := func(count int, want string) []httpMessage {
		u.t.Helper()
		taken := q.take(count, "")
		slices.SortFunc(taken, func(a, b httpMessage) int { return int(a.Offset - b.Offset) })
		expectMessages(u.t, taken, want)
		return taken
	}
	out := take(4, "nacked#1 rejected#1 acked#1 held#1")
	q.post("/pause", "")
	for i, verdict := range []string{"nack", "reject", "ack"} {
		q.settle(verdict, out[i])
	}
	put(u.t, u.Scenario, writer, source, 0, "e=unsent")
	return upgradePart{
		holds: func() {
			for _, p := range u.proxies {
				groupUser{u.t, p, q.group}.awaitFigures(u.Scenario, queueFigures{Backlog: 3, Retrying: 1, InFlight: 1, DeadLetters: 1})
			}
		},
		audit: func() {
			if expired := q.settle("extend", out[3]); len(expired) > 0 {
				u.t.Errorf("the delivery %v was taken back", expired)
			}
			q.settle("ack", out[3])
			q.post("/resume", "")
			q.settle("ack", take(2, "nacked#2 unsent#1")...)
			q.settle("ack", take(1, "second#1")...)
			q.settle("ack", take(1, "third#1")...)
			expectMessages(u.t, q.deadLetters(), "rejected#1")
			q.post("/dead-letters/redrive", "")
			q.settle("ack", take(1, "rejected#1")...)
			q.awaitFigures(u.Scenario, queueFigures{})
		},
	}
}

// pausedGroup has a type, a binding, a member over HTTP and a pause, all from run time.
func (u *upgrade) pausedGroup() upgradePart {
	topic, g := u.Topic("invoices", 1), groupUser{u.t, u.proxies[0], u.Name("billing")}
	put(u.t, u.Scenario, u.Franz(u.Direct), topic, 0, numbersFrom(0, 3)...)
	g.call(http.MethodPut, "", `{"type":"failover","ack_timeout":"10m"}`, nil)
	g.call(http.MethodPut, "/bindings/"+topic, "", nil)
	g.settle("ack", g.take(2, "")...)
	g.post("/pause", "")
	return upgradePart{
		holds: func() {
			for _, p := range u.proxies {
				got := groupUser{u.t, p, g.group}.describe()
				if got.Type != "failover" || !got.Paused || !slices.Equal(got.Bindings, []string{topic}) || got.offsets() != "2/3+1" {
					u.t.Errorf("the paused group is %+v, at %s", got, got.offsets())
				}
			}
		},
		audit: func() {
			g.post("/resume", "")
			expectMessages(u.t, g.take(1, ""), "2#1")
		},
	}
}

// definedTable is defined and rebuilt at run time, and has no input during the upgrade. One more delta must then add one record.
func (u *upgrade) definedTable() upgradePart {
	source, table, p := u.Topic("visits", 1), u.Name("visitors"), u.proxies[0]
	call := func(method, path, body string) {
		u.t.Helper()
		if status, text := p.HTTP(method, path, body); status/100 != 2 {
			u.t.Fatalf("%s %s: status %d: %s", method, path, status, text)
		}
	}
	merge := func(value string) {
		call(http.MethodPost, "/v1/topics/"+source+"/records", `{"records":[{"headers":{"penstock-op":"merge"},"value":`+value+`}]}`)
	}
	await := func(want string) {
		u.t.Helper()
		for _, p := range u.proxies {
			u.Eventually("the row "+want, func() error {
				var row watchedRow
				if err := p.GetJSON("/v1/sow/"+table+"/keys/1", &row); err != nil || canonical(row.Value) == want {
					return err
				}
				return fmt.Errorf("it is %s", row.Value)
			})
		}
	}
	call(http.MethodPut, "/v1/sow/"+table+"/definition", fmt.Sprintf(`{"source":%q,"key":["/id"],"ttl":"1h","history":"1h"}`, source))
	merge(`{"id":1,"a":1}`)
	await(`{"a":1,"id":1}`)
	call(http.MethodPost, "/v1/sow/"+table+"/rebuild", "")
	u.Until("the rebuild", func() bool {
		return slices.ContainsFunc(u.ReadAll(table, client.ReadCommitted), func(r client.Record) bool { return r.Tombstone })
	})
	merge(`{"no id":true}`)
	merge(`{"id":1,"b":2}`)
	await(`{"a":1,"b":2,"id":1}`)
	counts := func() [2]int {
		return [2]int{len(u.ReadAll(table, client.ReadCommitted)), len(u.ReadAll(table+".errors", client.ReadCommitted))}
	}
	before := counts()
	return upgradePart{audit: func() {
		merge(`{"id":1,"c":3}`)
		await(`{"a":1,"b":2,"c":3,"id":1}`)
		if got, want := counts(), [2]int{before[0] + 1, 1}; got != want {
			u.t.Errorf("the table and its errors topic have %v records, want %v", got, want)
		}
	}}
}
