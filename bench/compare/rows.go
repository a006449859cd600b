//go:build linux

package main

import (
	"slices"

	"penstock/bench"
	"penstock/bench/internal/lab"
)

// contender is what stands between the load and the sink.
type contender string

const (
	direct   contender = "direct"
	haproxy  contender = "HAProxy"
	tuned    contender = "HAProxy, tuned"
	penstock contender = "Penstock"
	// full has every feature on, for other topics and groups than the load's.
	full   contender = "Penstock, every feature on"
	leased contender = "Penstock, leased"
	// fullLeased is full, and the load's partitions are leased too.
	fullLeased contender = "Penstock, every feature on, leased"
	// manyLeased holds manyLeases: those of the load, and the rest on a side topic.
	manyLeased contender = "Penstock, 10,000 leases"
)

const manyLeases = 10_000

func (c contender) isHAProxy() bool       { return c == haproxy || c == tuned }
func (c contender) holdsLeases() bool     { return c == leased || c == fullLeased || c == manyLeased }
func (c contender) hasEveryFeature() bool { return c == full || c == fullLeased }

// work is one shape of load. Every connection has its own partition and producer id.
type work struct {
	title                 string
	mode                  bench.Mode
	records, recordBytes  int
	connections, inFlight int
	tls                   bool
	plain                 bool // not idempotent
	sided                 bool // the sink has a side topic
	firstWrites           bool // on real Kafka, after all other trials
	idle                  bool // one request on each connection, and then nothing
	counted               bool // in the first round only, but with a window that lasts for enoughRequests
}

func (w work) overTLS() work {
	w.title, w.tls = "TLS, "+w.title, true
	return w
}

func (w work) notIdempotent() work {
	w.title, w.plain = w.title+", not idempotent", true
	return w
}

func (w work) toCount() work {
	w.title, w.counted = w.title+", long window", true
	return w
}

// trial is one thing to measure in each round.
type trial struct {
	work      work
	contender contender
}

// metric is a figure that can be read from a sample.
type metric struct {
	name, unit string
	of         func(sample) float64
	added      bool // less the same figure of the round's direct trial
}

// row is one target. With a baseline the limit is on the median of the rounds' ratios, and without one on the median itself.
type row struct {
	name              string
	work              work
	metric            metric
	subject, baseline contender
	limit             float64
}

// none allows for what the loops allocate by the clock: it is 400 in enoughRequests.
const none = 0.01

func allRows() []row {
	small := work{title: "200 B Produce", mode: bench.Produce, records: 1, recordBytes: 200, connections: 64, inFlight: 5}
	medium := work{title: "16 KiB Produce", mode: bench.Produce, records: 16, recordBytes: 1024, connections: 16, inFlight: 5}
	large := work{title: "1 MiB Produce", mode: bench.Produce, records: 1024, recordBytes: 1024, connections: 4, inFlight: 2}
	fetch := work{title: "1 MiB Fetch", mode: bench.Fetch, records: 1024, recordBytes: 1024, connections: 4, inFlight: 1}
	single := work{title: "One request in flight", mode: bench.Produce, records: 1, recordBytes: 200, connections: 1, inFlight: 1}
	// With one request in flight on each connection, no write or read can carry two.
	oneByOne := work{title: "200 B Produce, one to a write", mode: bench.Produce, records: 1, recordBytes: 200, connections: 64, inFlight: 1}
	idle := work{title: "Idle connections", mode: bench.Produce, records: 1, recordBytes: 200, connections: 3000, idle: true}
	few := work{title: "200 B Produce to 10 partitions", mode: bench.Produce, records: 1, recordBytes: 200, connections: 10, inFlight: 5, sided: true}
	first := work{title: "First write, on Kafka", mode: bench.Produce, records: 1, recordBytes: 200, connections: 1, inFlight: 1, firstWrites: true}

	perRequest := metric{name: "CPU per request", unit: "µs", of: sample.cpuMicrosPerRequest}
	perGiB := metric{name: "CPU per GiB", unit: "ms", of: sample.cpuMillisPerGiB}
	latency := metric{name: "added median latency", unit: "µs", of: sample.medianMicros, added: true}
	roundTrip := metric{name: "median latency", unit: "µs", of: sample.medianMicros}
	allocations := metric{name: "allocations per request", of: sample.allocationsPerRequest}
	resident := metric{name: "resident memory for each", unit: "KiB", of: sample.residentKiB}
	heap := metric{name: "live heap and stacks for each", unit: "KiB", of: sample.heapKiB}

	passing := []row{
		{"small", small, perRequest, penstock, haproxy, 1.25},
		{"medium", medium, perGiB, penstock, haproxy, 1.1},
		{"large", large, perGiB, penstock, haproxy, 0.9},
		{"fetch", fetch, perGiB, penstock, haproxy, 0.9},
		{"latency", single, latency, penstock, haproxy, 1.1},
		{"one-by-one", oneByOne, perRequest, penstock, haproxy, 1.25},
	}
	rows := slices.Clone(passing)
	for _, r := range passing {
		rows = append(rows, row{"full-" + r.name, r.work, r.metric, full, haproxy, r.limit})
	}
	for _, r := range passing {
		limit := 1.0
		if r.work == small {
			limit = 0.95
		}
		rows = append(rows, row{"tuned-" + r.name, r.work, r.metric, full, tuned, limit})
	}
	rows = append(rows, row{"tuned-lease-small", small, perRequest, fullLeased, tuned, 1})
	for _, r := range passing {
		rows = append(rows, row{"lease-" + r.name, r.work, r.metric, leased, penstock, 1.2})
	}
	for _, r := range passing[:3] {
		rows = append(rows,
			row{"stamp-" + r.name, r.work, r.metric, leased, penstock, 1.3},
			row{"stamp-plain-" + r.name, r.work.notIdempotent(), r.metric, leased, penstock, 1.3},
		)
	}
	return append(rows,
		row{"many-leases", few, perRequest, manyLeased, leased, 1},
		row{"first-write", first, roundTrip, leased, direct, 8},
		row{"tls-small", small.overTLS(), perRequest, full, haproxy, 1.1},
		row{"tls-large", large.overTLS(), perGiB, full, haproxy, 0.9},
		row{"tls-fetch", fetch.overTLS(), perGiB, full, haproxy, 0.9},
		row{"allocs-small", small.toCount(), allocations, full, "", none},
		row{"allocs-medium", medium.toCount(), allocations, full, "", none},
		row{"allocs-large", large.toCount(), allocations, full, "", none},
		row{"allocs-fetch", fetch.toCount(), allocations, full, "", none},
		row{"idle-rss", idle, resident, full, "", 8},
		row{"idle-heap", idle, heap, full, "", 8},
	)
}

// selectRows takes a list of names or globs with commas between them.
func selectRows(list string) ([]row, error) { return lab.Select(allRows(), list) }

func (r row) String() string { return r.name }

// trialsFor lists what the rows need, each once, with the trials of one work together.
func trialsFor(rows []row) []trial {
	var works []work
	needed := make(map[trial]bool)
	for _, r := range rows {
		if !slices.Contains(works, r.work) {
			works = append(works, r.work)
		}
		needed[trial{r.work, r.subject}], needed[trial{r.work, r.baseline}] = true, true
		if r.metric.added || r.baseline.isHAProxy() && !r.work.tls { // the sink has no TLS
			needed[trial{r.work, direct}] = true
		}
	}
	var trials []trial
	for _, w := range works {
		for _, c := range []contender{direct, haproxy, tuned, penstock, full, leased, fullLeased, manyLeased} {
			if needed[trial{w, c}] {
				trials = append(trials, trial{w, c})
			}
		}
	}
	return trials
}
