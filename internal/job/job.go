// Package job runs work that happens after the log. A job reads the committed
// records of its sources, and writes its output under an epoch that fences its
// earlier owners. Each job has one owner among the live proxies that offer to run it.
//
// A Runner is safe for any goroutine. A job's functions are called on one
// goroutine of its own.
package job

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
)

// Spec defines a job.
type Spec struct {
	// Name is unique among all features' jobs.
	Name string
	// Revision stands for all that shapes the output. When it changes, the job
	// starts again from the beginning of its sources, as it does when Output is
	// deleted and made again, or gains partitions.
	Revision string
	// Settings stands for the rest of what Open depends on. When it changes, the
	// job is opened again and goes on from where it was.
	Settings string
	Sources  []Source
	Output   string
	// OtherOutputs are the further topics that the job writes.
	OtherOutputs []string
	// ByTime merges the partitions of a backlog by timestamp, which is near to the
	// order in which a job that kept up would have met the records.
	ByTime bool
	// Admits, if set, picks from the topics that a glob matches.
	Admits func(ctx context.Context, topics []kafka.Topic) ([]kafka.Topic, error)
	// Prepare, if set, comes first in every run. It creates the job's topics.
	Prepare func(ctx context.Context) error
	// Open comes once every earlier owner is fenced off, so the output that it
	// reads is final. Its Worker is dropped at the first error of any kind, and
	// ctx ends then.
	Open func(ctx context.Context, session *Session) (Worker, error)
	// Drive takes the place of Open for a job that reads at its own pace, and keeps
	// its place in the session's Notes. It runs until an error.
	Drive func(ctx context.Context, session *Session) error
	// Run takes the place of Open for a job that fences and writes by itself, and stores
	// its progress with ProgressRecord. It runs until an error.
	Run func(ctx context.Context, ownership *Ownership) error
}

// Source is one or more topics that a job reads. A topic that is new to the
// job, or was made again, is read from its beginning.
type Source struct {
	// Topic may be a glob, which never matches a topic that Kafka or the proxy owns.
	Topic setting.Pattern
	// Job names the job that writes Topic, if one does.
	Job string
}

// ErrRestart ends a run that should start again at once. It is no failure.
var ErrRestart = errors.New("the job must start again")

// Stopped marks an error that trying again would not remove. The job rests
// until its Spec changes or it moves to another proxy.
func Stopped(cause error) error { return stoppedError{cause} }

type stoppedError struct{ error }

func (e stoppedError) Unwrap() error { return e.error }

// Config holds a Runner's dependencies.
type Config struct {
	Cluster *kafka.Client
	Control *control.Log
	Logger  *zap.Logger
	Metrics prometheus.Registerer
}

// Runner runs this proxy's share of the jobs, and reads the progress of all.
type Runner struct {
	cluster  *kafka.Client
	control  *control.Log
	logger   *zap.Logger
	progress *progressStore
	wake     wake.Signal
	// confirm gives a state that includes a record which this proxy has just written.
	confirm func(context.Context) (control.Result, error)
	turns   *semaphore.Weighted
	serials atomic.Int64

	owned                    prometheus.Gauge
	records, failures, skips *prometheus.CounterVec

	// These belong to the goroutine of Run. counted has the jobs that have metrics.
	tasks    map[string]*task
	counted  map[string]bool
	stopping bool

	mu        sync.Mutex
	byFeature map[string][]Spec
	specs     map[string]Spec // replaced whole, never changed
}

// New does no I/O.
func New(config Config) *Runner {
	if config.Logger == nil {
		config.Logger = zap.NewNop()
	}
	factory := promauto.With(config.Metrics)
	counter := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: "penstock_job_" + name, Help: help}, []string{"name"})
	}
	return &Runner{
		cluster: config.Cluster, control: config.Control, logger: config.Logger, progress: newProgressStore(config.Cluster),
		confirm: kafka.Shared(config.Cluster, func(ctx context.Context) (control.Result, error) { return config.Control.Apply(ctx, control.Command{}) }),
		turns:   semaphore.NewWeighted(maxTurns),
		wake:    wake.New(), tasks: map[string]*task{}, counted: map[string]bool{}, byFeature: map[string][]Spec{},
		owned:    factory.NewGauge(prometheus.GaugeOpts{Name: "penstock_jobs_owned", Help: "Jobs that this proxy owns."}),
		records:  counter("records_total", "Source records whose output was written."),
		failures: counter("failures_total", "Runs of a job that ended in an error."),
		skips:    counter("skipped_offsets_total", "Source offsets that Kafka had deleted before the job read them."),
	}
}

// Needs lists the rights that running any job takes, beside those on its own topics.
func Needs(c *kafka.Client) []kafka.ACL {
	return append(kafka.OwnedTopicACLs(c.Name(progressTopic)), kafka.ACL{
		Resource: kmsg.ACLResourceTypeTransactionalId, Name: c.TransactionalID(""), Prefixed: true, Operation: kmsg.ACLOperationWrite,
	})
}

// Configure replaces one feature's jobs. A job whose name, revision, settings
// and topics stay the same runs on undisturbed.
func (r *Runner) Configure(feature string, specs []Spec) {
	r.mu.Lock()
	r.byFeature[feature] = slices.Clone(specs)
	r.specs = map[string]Spec{}
	for _, list := range r.byFeature {
		for _, spec := range list {
			r.specs[spec.Name] = spec
		}
	}
	r.mu.Unlock()
	r.wake.Send()
}

func (r *Runner) configured() map[string]Spec {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.specs
}

// Status is one job, as any proxy sees it.
type Status struct {
	Name string `json:"name"`
	// Owner is empty while no live proxy has the job.
	Owner        control.ProxyID `json:"owner,omitempty"`
	OwnerAddress string          `json:"owner_address,omitempty"`
	Local        bool            `json:"local"`
	// Error ended the owner's last run, or holds it up. It clears once a run makes progress.
	Error string `json:"error,omitempty"`
	// Stopped means that the owner has given up until the job is changed.
	Stopped bool `json:"stopped,omitempty"`
}

// Status lists the configured jobs by name. It does no I/O.
func (r *Runner) Status() []Status {
	list := []Status{}
	for _, name := range slices.Sorted(maps.Keys(r.configured())) {
		list = append(list, r.StatusOf(name))
	}
	return list
}

// StatusOf is Status for one job.
func (r *Runner) StatusOf(name string) Status {
	self, _ := r.control.Self()
	state := r.control.State()
	held := readOwnership(state, name)
	owner, alive := state.Proxy(held.Proxy)
	if !alive {
		return Status{Name: name}
	}
	return Status{Name: name, Owner: owner.ID, OwnerAddress: owner.Address, Local: owner.ID == self, Error: held.Error, Stopped: held.Stopped}
}

func concernsJobs(change control.Change) bool {
	return change.Proxies || change.Touches(keyPrefix)
}
