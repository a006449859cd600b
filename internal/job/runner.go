// Package job runs work that happens after the log. A job reads the committed
// records of its sources, and writes its output under an epoch that fences its
// earlier owners. Each job has one owner among the live proxies that offer to run it.
//
// A Runner is safe for any goroutine. A job's functions are called on one
// goroutine of its own.
package job

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/wake"
)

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
	confirm          func(context.Context) (control.Result, error)
	coordinatorSlots *semaphore.Weighted
	serials          atomic.Int64
	metrics          metrics

	// These belong to the goroutine of Run.
	tasks    map[string]*task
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
	return &Runner{
		cluster: config.Cluster, control: config.Control, logger: config.Logger, progress: newProgressStore(config.Cluster),
		confirm:          kafka.Shared(config.Cluster, func(ctx context.Context) (control.Result, error) { return config.Control.Apply(ctx, control.Command{}) }),
		coordinatorSlots: semaphore.NewWeighted(coordinatorSlots),
		wake:             wake.New(), tasks: map[string]*task{}, metrics: newMetrics(config.Metrics), byFeature: map[string][]Spec{},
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
