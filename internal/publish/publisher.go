// Package publish writes records for callers of the HTTP API. It is an idempotent
// Kafka producer that reaches the brokers through the proxy's own interceptors,
// so that every policy applies to it as to any client.
//
// It sends Produce requests itself, because a stock producer drops the reason for
// a refusal, and does not say whether a failed record may have landed.
//
// A Publisher is safe for any goroutine. A producer belongs to the one call that
// is using it.
package publish

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/feature/api"
	"penstock/internal/kafka"
	"penstock/internal/leased"
)

const (
	maxProducers = 256
	// exclusiveLinger is for a connection that keeps other writers from its topic. It spans the gap
	// between one caller's requests, and ends before a writer who came meanwhile is refused.
	exclusiveLinger = 200 * time.Millisecond
	plainLinger     = 30 * time.Second

	defaultTimeout = 30 * time.Second
)

// Deps is what a Publisher is built on.
type Deps struct {
	// Cluster lends its identity, and knows the owned topics.
	Cluster *kafka.Client
	// Dial opens an in-process connection to the proxy.
	Dial func(address string, caller Caller) (net.Conn, error)
	// Exclusive reports whether an open connection that has written to a topic may keep other writers out.
	Exclusive func(topic string) bool
	// IsSource, if set, reports whether a job reads the topic, so that a write must not create it.
	IsSource func(topic string) bool
	Metrics  prometheus.Registerer
}

// Caller is on whose behalf records are written.
type Caller struct {
	// Token is a token's name, or with Kafka a principal.
	Token   string
	Address netip.AddrPort
	// Kafka, if set, is the caller's own login, with which it writes in place of the proxy's identity.
	Kafka api.Login
}

// Publisher keeps a producer for each pair of a token and a topic in use.
type Publisher struct {
	deps    Deps
	records *prometheus.CounterVec

	// stopping ends new writes and the retries of refused ones; stopped, all.
	stopping, stopped context.Context // the publisher's own life
	beginStop, stop   context.CancelFunc
	working           sync.WaitGroup

	mu        sync.Mutex
	producers map[producerKey]*producer
}

type producerKey struct {
	token, topic string
	isPrincipal  bool
	// login tells apart the users behind a principal that names none. To a lease, one producer is one holder.
	login string
}

func (c Caller) key(topic string) producerKey {
	key := producerKey{token: c.Token, topic: topic, isPrincipal: c.Kafka != nil}
	if key.isPrincipal && !leased.NamesUser(c.Token) {
		key.login = c.Kafka.ID()
	}
	return key
}

// New does no I/O.
func New(deps Deps) *Publisher {
	p := &Publisher{deps: deps, producers: map[producerKey]*producer{}}
	p.stopping, p.beginStop = context.WithCancel(context.Background())
	p.stopped, p.stop = context.WithCancel(context.Background())
	p.records = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "penstock_publish_records_total", Help: "Records that callers of the HTTP API asked to write, by result.",
	}, []string{"result"})
	for _, status := range []Status{Written, NotWritten, Unknown} {
		p.records.WithLabelValues(string(status))
	}
	deps.Metrics.MustRegister(p.records)
	return p
}

// Write appends records to a topic with acks=all, and says what became of each.
// The error is an *Error, and nil only if all were written. In each partition the
// written records are the first ones, in their order. Write retries for as long
// as leaves time for an answer before ctx's deadline.
func (p *Publisher) Write(ctx context.Context, caller Caller, topic string, records []Record) ([]Result, error) {
	results := make([]Result, len(records))
	for i := range results {
		results[i].Status = NotWritten
	}
	failure := p.write(ctx, caller, topic, records, results)
	for status, count := range Count(results) {
		p.records.WithLabelValues(string(status)).Add(float64(count))
	}
	if failure != nil {
		return results, failure
	}
	return results, nil
}

func (p *Publisher) write(ctx context.Context, caller Caller, topic string, records []Record, results []Result) *Error {
	// The guard covers only what this deployment has in use, and these writes have
	// the identity that may write to any control log.
	if strings.HasPrefix(topic, kafka.InternalPrefix) || p.deps.Cluster.Owns(topic) {
		return failf(Forbidden, "the topic %s belongs to Penstock, and can only be read; to change what it holds, write to its source", topic)
	}
	if len(records) == 0 {
		return nil
	}
	deadline, _ := ctx.Deadline()
	deadline = cmp.Or(deadline, time.Now().Add(defaultTimeout))
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	defer context.AfterFunc(p.stopped, cancel)()
	trying, giveUp := context.WithDeadline(ctx, deadline.Add(-min(attemptTimeout+time.Second, time.Until(deadline)/2)))
	defer giveUp()

	writer, failure := p.acquire(caller.key(topic))
	if failure != nil {
		return failure
	}
	defer p.release(writer)
	select {
	case writer.busy <- struct{}{}:
		defer func() { <-writer.busy }()
	case <-trying.Done():
		return failf(Unavailable, "earlier writes to %s with this token are still under way; send fewer requests, with more records in each", topic)
	case <-p.stopping.Done():
		return errStopping()
	}
	if err := writer.connect(p.deps, caller); err != nil {
		return failf(Unavailable, "%v", err)
	}
	d := &delivery{producer: writer, records: records, results: results, stopping: p.stopping}
	return d.run(ctx, trying)
}

func errStopping() *Error { return failf(Unavailable, "the proxy is shutting down; use another") }

func (p *Publisher) acquire(key producerKey) (*producer, *Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopping.Err() != nil {
		return nil, errStopping()
	}
	writer := p.producers[key]
	if writer == nil {
		if len(p.producers) >= maxProducers && !p.evict() {
			return nil, failf(Unavailable, "%d pairs of a token and a topic are being written at once, which is the most; try again", maxProducers)
		}
		writer = newProducer(key)
		p.producers[key] = writer
	}
	writer.users++
	p.working.Add(1)
	return writer, nil
}

// evict forgets the producer that has been idle longest, if any is idle.
func (p *Publisher) evict() bool {
	var oldest *producer
	for _, writer := range p.producers {
		if writer.users == 0 && (oldest == nil || writer.idleSince.Before(oldest.idleSince)) {
			oldest = writer
		}
	}
	if oldest != nil {
		delete(p.producers, oldest.producerKey)
		p.disconnect(oldest)
	}
	return oldest != nil
}

func (p *Publisher) release(writer *producer) {
	linger := plainLinger
	if p.deps.Exclusive(writer.topic) {
		linger = exclusiveLinger
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.working.Done()
	if writer.users--; writer.users > 0 {
		return
	}
	if p.stopping.Err() != nil {
		p.disconnect(writer)
		return
	}
	writer.idleSince = time.Now()
	if writer.idleTimer != nil {
		writer.idleTimer.Stop()
	}
	writer.idleTimer = time.AfterFunc(linger, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if writer.users == 0 && time.Since(writer.idleSince) >= linger {
			p.disconnect(writer)
		}
	})
}

// disconnect closes an idle producer's connections. It keeps its producer id, so
// that interceptors go on seeing one producer. The caller holds mu.
func (p *Publisher) disconnect(writer *producer) {
	if writer.idleTimer != nil {
		writer.idleTimer.Stop()
	}
	var own *kgo.Client
	if own, writer.client = writer.client, nil; own != nil {
		p.working.Go(own.Close)
	}
}

// Shutdown refuses new writes, and lets those under way finish until ctx ends.
// Call it before the proxy drains, since that would cut them short.
func (p *Publisher) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	p.beginStop()
	for _, writer := range p.producers {
		if writer.users == 0 {
			p.disconnect(writer)
		}
	}
	p.mu.Unlock()
	defer p.stop()
	inTime := context.AfterFunc(ctx, p.stop)
	if p.working.Wait(); !inTime() {
		return ctx.Err()
	}
	return nil
}
