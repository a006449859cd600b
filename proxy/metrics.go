package proxy

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var latencyBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

const (
	pausedByInterceptor = iota
	pausedByQueue
	pausedByClient
	pausedByBroker
	pauseCauses
)

var pauseNames = [pauseCauses]string{"interceptor", "reply_queue", "client_full", "broker_full"}

// traffic is one loop's counts. No other loop writes to them, so they cost no
// contention; a scrape adds them up.
type traffic struct {
	apis   [kmsg.MaxKey + 1]apiTraffic
	pauses [pauseCauses]atomic.Uint64
}

type apiTraffic struct {
	requests, requestBytes, replyBytes atomic.Uint64
	latencyMicros                      atomic.Uint64 // nanoseconds would overflow within days under long polls
	replies                            [len(latencyBounds) + 1]atomic.Uint64
}

func (t *traffic) request(key kmsg.Key, size int) {
	t.apis[key].requests.Add(1)
	t.apis[key].requestBytes.Add(uint64(size))
}

func (t *traffic) reply(key kmsg.Key, size int, latency time.Duration) {
	api, bucket := &t.apis[key], 0
	for bucket < len(latencyBounds) && latency > latencyBounds[bucket] {
		bucket++
	}
	api.replies[bucket].Add(1)
	api.replyBytes.Add(uint64(size))
	api.latencyMicros.Add(uint64(latency.Microseconds()))
}

func (t *traffic) paused(parked bool) {
	if parked {
		t.pauses[pausedByInterceptor].Add(1)
	} else {
		t.pauses[pausedByQueue].Add(1)
	}
}

func (t *traffic) filled(client bool) {
	if client {
		t.pauses[pausedByClient].Add(1)
	} else {
		t.pauses[pausedByBroker].Add(1)
	}
}

// outcomes counts logins by their result.
type outcomes struct{ *prometheus.CounterVec }

func newOutcomes(options prometheus.CounterOpts) outcomes {
	o := outcomes{prometheus.NewCounterVec(options, []string{"result"})}
	for _, result := range []string{"ok", "refused", "failed"} {
		o.WithLabelValues(result)
	}
	return o
}

func (o outcomes) count(err error) {
	switch {
	case errors.Is(err, context.Canceled): // the client left
	case err == nil:
		o.WithLabelValues("ok").Inc()
	case refusalIn(err) != nil:
		o.WithLabelValues("refused").Inc()
	default:
		o.WithLabelValues("failed").Inc()
	}
}

// metrics is the server's one Prometheus collector.
type metrics struct {
	server *Server

	accepted, acceptErrors prometheus.Counter
	closed                 [reasonCount]prometheus.Counter
	logins, renewals       outcomes
	ready                  []prometheus.Collector // those that collect themselves

	requests, requestBytes, replyBytes, latency, pauses *prometheus.Desc
}

func newMetrics(s *Server) *metrics {
	const namespace = "penstock"
	describe := func(name, help, label string) *prometheus.Desc {
		return prometheus.NewDesc(namespace+"_"+name, help, []string{label}, nil)
	}
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}
	}
	gauge := func(name, help string, value func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts(counter(name, help)), func() float64 { return float64(value()) })
	}
	m := &metrics{
		server:       s,
		accepted:     prometheus.NewCounter(counter("connections_accepted_total", "Client connections accepted.")),
		acceptErrors: prometheus.NewCounter(counter("accept_errors_total", "Failures to accept, usually for lack of file descriptors.")),
		logins:       newOutcomes(counter("logins_total", "Logins that the proxy checked, or made for a client.")),
		renewals:     newOutcomes(counter("login_renewals_total", "Attempts to log in again before a broker's session ends.")),
		requests:     describe("requests_total", "Requests from clients.", "api"),
		requestBytes: describe("request_bytes_total", "Bytes of requests from clients.", "api"),
		replyBytes:   describe("reply_bytes_total", "Bytes of replies to clients.", "api"),
		latency:      describe("request_duration_seconds", "Time from the start of a request to the end of its reply, the broker's included.", "api"),
		pauses:       describe("pauses_total", "Times that a connection stopped reading.", "cause"),
	}
	closed := prometheus.NewCounterVec(counter("connections_closed_total", "Client connections closed."), []string{"reason"})
	for reason := reasonNone + 1; reason < reasonCount; reason++ {
		m.closed[reason] = closed.WithLabelValues(reason.String())
	}
	m.ready = []prometheus.Collector{
		m.accepted, m.acceptErrors, closed, m.logins, m.renewals,
		gauge("connections", "Open client connections.", func() int64 { return int64(s.connections.open()) }),
		gauge("connections_limit", "The value of limits.max_connections.", func() int64 { return int64(s.connections.limit) }),
		gauge("buffered_bytes", "Bytes that connections hold in buffers of their own.", s.budget.Used),
		gauge("buffered_bytes_limit", "The value of limits.max_buffered_bytes.", func() int64 { return s.budget.Limit }),
		gauge("brokers", "Brokers whose address is known.", func() int64 { return int64(len(s.Brokers())) }),
	}
	return m
}

func (m *metrics) Describe(into chan<- *prometheus.Desc) {
	for _, collector := range m.ready {
		collector.Describe(into)
	}
	for _, desc := range []*prometheus.Desc{m.requests, m.requestBytes, m.replyBytes, m.latency, m.pauses} {
		into <- desc
	}
}

func (m *metrics) Collect(into chan<- prometheus.Metric) {
	for _, collector := range m.ready {
		collector.Collect(into)
	}
	for cause, name := range pauseNames {
		pauses := m.sum(func(t *traffic) uint64 { return t.pauses[cause].Load() })
		into <- prometheus.MustNewConstMetric(m.pauses, prometheus.CounterValue, float64(pauses), name)
	}
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		m.collectAPI(into, key)
	}
}

func (m *metrics) collectAPI(into chan<- prometheus.Metric, key kmsg.Key) {
	requests := m.sum(func(t *traffic) uint64 { return t.apis[key].requests.Load() })
	if requests == 0 && key != kmsg.Produce && key != kmsg.Fetch {
		return
	}
	count := func(desc *prometheus.Desc, value uint64) {
		into <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), key.Name())
	}
	count(m.requests, requests)
	count(m.requestBytes, m.sum(func(t *traffic) uint64 { return t.apis[key].requestBytes.Load() }))
	count(m.replyBytes, m.sum(func(t *traffic) uint64 { return t.apis[key].replyBytes.Load() }))

	var replies uint64
	buckets := map[float64]uint64{}
	for bucket := range len(latencyBounds) + 1 {
		replies += m.sum(func(t *traffic) uint64 { return t.apis[key].replies[bucket].Load() })
		if bucket < len(latencyBounds) {
			buckets[latencyBounds[bucket].Seconds()] = replies
		}
	}
	micros := m.sum(func(t *traffic) uint64 { return t.apis[key].latencyMicros.Load() })
	into <- prometheus.MustNewConstHistogram(m.latency, replies, float64(micros)/1e6, buckets, key.Name())
}

func (m *metrics) sum(count func(*traffic) uint64) (total uint64) {
	for _, l := range m.server.loops {
		total += count(&l.traffic)
	}
	return total
}
