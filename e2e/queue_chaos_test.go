//go:build kafka

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	workerCount   = 8
	workerSession = 3 * time.Second
	workerTimeout = 6 * time.Second
)

// action is what a worker does with a record.
type action int

const (
	succeed action = iota
	nack
	hang
	crash
	leave
)

// workerPool is some workers, each of which is replaced when it crashes or leaves. A
// record's value is its offset in the source.
type workerPool struct {
	*queueFixture
	// decide is called under the lock. met counts the earlier meetings with the record.
	decide func(record, attempt, met int) action
	// outages says that a worker may be cut off, and then meet a stale copy after its successor.
	outages bool

	mu       sync.Mutex
	met      map[int]int
	attempts map[int]int
	done     map[int]bool
	actions  map[action]int
	// began, if set, is told of each record before it is worked on.
	began  func(record int)
	faults []string
}

func (c *workerPool) run(size int) {
	c.met, c.attempts, c.done, c.actions = map[int]int{}, map[int]int{}, map[int]bool{}, map[action]int{}
	ctx, stop := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	c.t.Cleanup(func() {
		stop()
		workers.Wait()
	})
	// Any proxy will do, as behind a load balancer.
	conn := client.Conn{Bootstrap: c.one.proxy.Addr + "," + c.two.proxy.Addr}
	for range size {
		workers.Go(func() {
			for ctx.Err() == nil {
				w, err := newWorker(conn, c.group, c.topic, workerSession, kgo.BlockRebalanceOnPoll(), kgo.RebalanceTimeout(2*workerTimeout))
				if err != nil {
					c.t.Error(err)
					return
				}
				if c.work(ctx, w) == leave {
					w.CloseAllowingRebalance()
				}
				w.crash()
			}
		})
	}
}

// work commits after each poll, and at each nack.
func (c *workerPool) work(ctx context.Context, w *worker) action {
	for ; ctx.Err() == nil; w.AllowRebalance() {
		records := w.PollRecords(ctx, 500).Records()
		for _, record := range records {
			switch what := c.handle(record); what {
			case nack:
				if w.answer(ctx, record, "nack") != nil {
					return leave // its next commit would acknowledge the record
				}
			case hang:
				// It sleeps through its timeout, and wakes to a world that has moved on.
				select {
				case <-time.After(workerTimeout + 2*time.Second):
				case <-ctx.Done():
				}
				return leave
			case crash, leave:
				return what
			default:
			}
		}
		if len(records) > 0 && w.CommitRecords(ctx, records...) != nil {
			return leave
		}
	}
	return crash
}

func (c *workerPool) handle(record *kgo.Record) action {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, _ := strconv.Atoi(string(record.Value))
	attempt := attemptOf(record)
	if attempt < c.attempts[n] && !c.outages {
		c.faults = append(c.faults, fmt.Sprintf("record %d came as attempt %d after %d", n, attempt, c.attempts[n]))
	}
	if c.began != nil {
		c.began(n)
	}
	what := c.decide(n, attempt, c.met[n])
	c.met[n], c.attempts[n], c.done[n], c.actions[what] = c.met[n]+1, attempt, c.done[n] || what == succeed, c.actions[what]+1
	return what
}

func (c *workerPool) finished() (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, done := range c.done {
		if done {
			count++
		}
	}
	return count
}

// awaitFinished has patience for as long as the workers make progress.
func (c *workerPool) awaitFinished(count int) {
	c.t.Helper()
	for last := c.finished(); last < count; last = c.finished() {
		c.Until(fmt.Sprintf("more than %d finished records", last), func() bool { return c.finished() > last })
	}
}

// killDispatcher kills the proxy that runs the dispatcher, and starts it again.
func (c *workerPool) killDispatcher() {
	c.t.Helper()
	var owner *harness.Proxy
	c.Until("a proxy to own the dispatcher", func() bool {
		for _, p := range []*harness.Proxy{c.one.proxy, c.two.proxy} {
			if p.Metric("penstock_jobs_owned") > 0 {
				owner = p
			}
		}
		return owner != nil
	})
	owner.Kill()
	owner.Start()
}

// audit checks that each record was worked off or is a dead letter, and gives the latter.
func (c *workerPool) audit(total int) (dead []int) {
	c.t.Helper()
	c.Eventually("the queue to empty", func() error {
		if figures := c.one.describe().queueFigures; figures.Backlog+figures.InFlight+figures.Retrying > 0 {
			return fmt.Errorf("it has %+v", figures)
		}
		return nil
	})
	for _, letter := range c.ReadAll(c.topic+".dlq", client.ReadCommitted) {
		n, _ := strconv.Atoi(letter.Value)
		dead = append(dead, n)
	}
	slices.Sort(dead)
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := range total {
		if !c.done[n] && !slices.Contains(dead, n) {
			c.faults = append(c.faults, fmt.Sprintf("record %d is lost, after %d meetings", n, c.met[n]))
		}
	}
	if len(c.faults) > 0 {
		c.t.Errorf("%d faults, beginning with:\n%s", len(c.faults), strings.Join(c.faults[:min(len(c.faults), 10)], "\n"))
	}
	c.t.Logf("%s: %d records: %d worked off, %d nacks, %d hangs, %d crashes, %d leaves, %d dead letters",
		c.group, total, c.actions[succeed], c.actions[nack], c.actions[hang], c.actions[crash], c.actions[leave], len(dead))
	return dead
}

func workerSettings(settings string) string {
	return fmt.Sprintf("lanes: 16, ack_timeout: %v, backoff: 50ms, %s", workerTimeout, settings)
}

func newWorkerPool(t *testing.T, settings string) *workerPool {
	return &workerPool{queueFixture: newQueueWith(t, suite.Alone(t), "cluster: {heartbeat_timeout: 4s}\n", workerSettings(settings))}
}

func TestAHundredThousandRecordsAllEndAcknowledgedOrDeadLettered(t *testing.T) {
	const total, poison, hopeless = 100_000, 99_990, 40_000
	c := newWorkerPool(t, "type: shared, max_retries: 2, max_in_flight: 200")
	c.decide = func(record, attempt, met int) action {
		switch {
		case record == poison:
			return crash
		case record == hopeless, record%200 == 7 && attempt == 1:
			return nack
		case met == 0 && record%40_000 == 10_000:
			return hang
		case met == 0 && record%40_000 == 30_000:
			return crash
		}
		return succeed
	}
	c.put(numbersFrom(0, total)...)
	c.run(workerCount)
	for _, point := range []int{20_000, 60_000} {
		c.awaitFinished(point)
		c.killDispatcher()
	}
	c.awaitFinished(total - 2)
	if dead := c.audit(total); !slices.Equal(dead, []int{hopeless, poison}) {
		t.Errorf("the dead letters are %v, want only %d and %d", dead, hopeless, poison)
	}
}

// The workers' proxies run no jobs, so that the freeze leaves no worker with a stale copy.
func TestKeyOrderHoldsThroughAFrozenDispatchersLateWrite(t *testing.T) {
	s, settings := suite.Alone(t), workerSettings("type: key_shared, max_retries: 10")
	relay, upstream := s.NewRelay()
	c := &workerPool{queueFixture: newIdleQueue(t, s, "cluster: {heartbeat_timeout: 4s, roles: []}\n", settings)}
	config := upstream + "cluster: {heartbeat_timeout: 4s}\n" + queueSection(settings)
	owners := []*harness.Proxy{s.StartProxy(config), s.StartProxy(config)}
	c.one.awaitDispatcher(s)
	c.keepKeyOrder(func() { s.FreezeOwner(relay, "queue:"+c.topic, c.topic, owners...) })
}

// keepKeyOrder works off keyed records, with one blow to the dispatcher.
func (c *workerPool) keepKeyOrder(strike func()) {
	const total, keys = 6000, 150
	random, values := rand.New(rand.NewPCG(6, 6)), make([]string, total)
	keyOf, before, last := make([]int, total), make([]int, total), map[int]int{}
	for n := range total {
		key := random.IntN(keys)
		keyOf[n], before[n], values[n] = key, last[key]-1, fmt.Sprintf("%d=%d", key, n)
		last[key] = n + 1
	}
	latest := map[int]int{}
	c.began = func(n int) {
		if before[n] >= 0 && !c.done[before[n]] || n < latest[keyOf[n]] {
			c.faults = append(c.faults, fmt.Sprintf("record %d came when its key was at %d, and %d was done: %t", n, latest[keyOf[n]], before[n], c.done[before[n]]))
		}
		latest[keyOf[n]] = n
	}
	c.decide = func(record, attempt, met int) action {
		switch {
		case record%20 == 3 && attempt <= record%3:
			return nack
		case met == 0 && record%500 == 250:
			return leave
		case met == 0 && record%2500 == 1000:
			return crash
		}
		return succeed
	}
	c.put(values...)
	c.run(workerCount)
	c.awaitFinished(total / 3)
	strike()
	c.awaitFinished(total)
	if dead := c.audit(total); len(dead) > 0 {
		c.t.Errorf("the dead letters are %v", dead)
	}
}
