package rules

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/format"
	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/proxy"
)

// Deps is what an Inspector works with. Logger and Metrics may be nil.
type Deps struct {
	Cluster  *kafka.Client
	Registry *format.Registry
	Logger   *zap.Logger
	Metrics  prometheus.Registerer
}

// Inspector applies a Book inside Produce requests. It is a proxy.Interceptor.
type Inspector struct {
	deps      Deps
	shelf     atomic.Pointer[shelf]
	gate      gate.WriteGate
	examiners sync.Pool
	// workers bounds the requests that are judged off the loops at one time. Those
	// that may wait for the schema registry have their own, and so hold up no other.
	workers, registryWorkers chan struct{}
	// errands counts the requests that are parked for a worker's answer.
	errands atomic.Int64

	records, batches *prometheus.CounterVec
}

// shelf is the book in force, with what goes with it.
type shelf struct {
	*Book
	// targets has, for a claim topic, the topic that its records are written to.
	targets  map[string]string
	counters map[*inspection]*[results]prometheus.Counter
}

// governing gives the topic that a write is judged for, and its inspection or nil.
// A claim topic has its target's, or else its own. It does not allocate.
func (s *shelf) governing(topic string) (string, *inspection) {
	if target, claims := s.targets[topic]; claims {
		if i := s.inspectionOf(target); i != nil {
			return target, i
		}
	}
	return topic, s.inspectionOf(topic)
}

var errStopping = errors.New("this proxy is stopping")

// NewInspector returns an Inspector with no rules.
func NewInspector(deps Deps) *Inspector {
	deps.Logger = cmp.Or(deps.Logger, zap.NewNop())
	counter := func(name, help, label string) *prometheus.CounterVec {
		return promauto.With(deps.Metrics).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"rule", label})
	}
	in := &Inspector{
		deps: deps, workers: make(chan struct{}, 2*runtime.GOMAXPROCS(0)), registryWorkers: make(chan struct{}, 2*runtime.GOMAXPROCS(0)),
		records: counter("penstock_inspect_records_total", "Records that were judged, by the entry's topic pattern and the result.", "result"),
		batches: counter("penstock_inspect_refusals_total", "Batches that were refused, or would have been, by the entry's topic pattern.", "outcome"),
	}
	in.examiners.New = func() any { return new(examiner) }
	in.gate.Judge = func(string) gate.Refusal { return gate.Refusal{} }
	in.shelf.Store(&shelf{Book: &Book{}})
	return in
}

// Configure puts a book in force, and closes the last. Requests that are being
// judged finish under the old one. targets maps each claim topic to its target.
func (in *Inspector) Configure(book *Book, targets map[string]string) {
	next := &shelf{Book: book, targets: targets, counters: map[*inspection]*[results]prometheus.Counter{}}
	for _, i := range book.inspections {
		next.counters[i] = new([results]prometheus.Counter)
		for result, name := range [results]string{hits: "hit", misses: "miss", failures: "error", exemptions: "exempt"} {
			next.counters[i][result] = in.records.WithLabelValues(string(i.Topic), name)
		}
		in.batches.WithLabelValues(string(i.Topic), refusalOutcome(i))
	}
	in.release(in.shelf.Swap(next).Book)
}

func refusalOutcome(i *inspection) string {
	if *i.Enforce {
		return "refused"
	}
	return "would_refuse"
}

func (in *Inspector) release(book *Book) {
	if err := book.Close(); err != nil {
		in.deps.Logger.Warn("a plug-in did not close cleanly", zap.Error(err))
	}
}

// Run closes the plug-ins when ctx ends.
func (in *Inspector) Run(ctx context.Context) error {
	<-ctx.Done()
	in.release(in.shelf.Load().Book)
	return nil
}

// borrow gives the book in force, which the caller releases. It fails once Run has ended.
func (in *Inspector) borrow() (*shelf, error) {
	for current := in.shelf.Load(); ; {
		if current.Borrow() {
			return current, nil
		}
		// It was replaced a moment ago, unless it is still there.
		last := current
		if current = in.shelf.Load(); current == last {
			return nil, errStopping
		}
	}
}

// Evaluate calls try with an evaluator under the book in force. The error for a
// trial that names nothing is a TrialError.
func (in *Inspector) Evaluate(trial Trial, try func(Evaluator) error) error {
	current, err := in.borrow()
	if err != nil {
		return err
	}
	defer in.release(current.Book)
	trial.Topic, _ = current.governing(trial.Topic)
	evaluate, err := current.Evaluator(trial, in.deps.Registry)
	if err != nil {
		return TrialError{err}
	}
	return try(evaluate)
}

// TrialError is a mistake in a Trial.
type TrialError struct{ error }

// Wants asks for Produce while any topic is inspected. A parked request must come
// back even if none is any longer, or its findings would be taken for a later one's.
func (in *Inspector) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce && (len(in.shelf.Load().inspections) > 0 || in.gate.Holding() || in.errands.Load() > 0) {
		return proxy.Early
	}
	return proxy.Ignore
}

// Open starts a connection's handler.
func (in *Inspector) Open(conn *proxy.Conn) proxy.Handler {
	access := gate.NewAccess(in.deps.Cluster, conn)
	return &handler{Inspector: in, conn: conn, access: access, filter: in.gate.Open(access)}
}
