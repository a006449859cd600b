package inspect

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/format"
	"penstock/internal/gate"
)

const (
	// inlineBytes is the most that is checked on an event loop, without compression.
	// That takes less time than the hand-over to a goroutine and back is worth.
	inlineBytes = 256 << 10
	// A request waits for a worker and is then checked, both within every client's request timeout.
	workerWait, maxRequestTime = 10 * time.Second, 15 * time.Second
	// maxRequestBytes bounds the new batches of one request. It is what a broker takes by default.
	maxRequestBytes = 100 << 20
)

var errRequestTime = fmt.Errorf("the rules took over %v for one request; retry, or send smaller batches", maxRequestTime)

// A Checker checks the batches of one request at a call. They must be of one List.
type Checker struct {
	registry *format.Registry
	scratch  sync.Pool
	// workers bounds the calls of Check that are at work. Those that may wait
	// for the schema registry have their own, and so hold up no other.
	workers, registryWorkers chan struct{}
}

// NewChecker starts no goroutine.
func NewChecker(registry *format.Registry) *Checker {
	workers := 2 * runtime.GOMAXPROCS(0)
	return &Checker{
		registry: registry, scratch: sync.Pool{New: func() any { return new(scratch) }},
		workers: make(chan struct{}, workers), registryWorkers: make(chan struct{}, workers),
	}
}

// CheckInline is quick enough for an event loop. It gives nil for batches that need Check.
func (c *Checker) CheckInline(batches []Batch) []Outcome {
	room := inlineBytes
	for _, b := range batches {
		if room -= len(b.Records); room < 0 || b.Inspection.needsRegistry() || !b.Inspection.program.Light() {
			return nil
		}
	}
	s := c.scratch.Get().(*scratch)
	defer c.scratch.Put(s)
	outcomes := make([]Outcome, len(batches))
	for at, b := range batches {
		room += len(b.Records)
		if outcomes[at] = s.check(context.Background(), b, nil, min(room, b.maxBytes()), nil); outcomes[at].tooLarge {
			return nil
		}
		room -= outcomes[at].size
	}
	return outcomes
}

// Check blocks. It calls answer once, unless ctx ends first. Not every action can be stopped, so a record
// that takes too long is answered at once, from another goroutine, and Check returns when its action has.
func (c *Checker) Check(ctx context.Context, batches []Batch, answer func([]Outcome)) {
	workers := c.workers
	if slices.ContainsFunc(batches, func(b Batch) bool { return b.Inspection.needsRegistry() }) {
		workers = c.registryWorkers
	}
	select {
	case workers <- struct{}{}:
		defer func() { <-workers }()
		var once sync.Once
		c.work(ctx, batches, func(outcomes []Outcome) { once.Do(func() { answer(outcomes) }) })
	case <-time.After(workerWait):
		answer(refuseAll(batches, Retry(errors.New("the proxy's rules are too busy; retry"))))
	case <-ctx.Done():
	}
}

func (c *Checker) work(ctx context.Context, batches []Batch, answer func([]Outcome)) {
	defer func() {
		if cause := recover(); cause != nil { // on a loop too, it would cost only the connection
			answer(refuseAll(batches, gate.Refusal{Code: kerr.UnknownServerError.Code, Message: fmt.Sprint("inspecting the request panicked: ", cause)}))
		}
	}()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, maxRequestTime, errRequestTime)
	defer cancel()
	limits, outcomes, room := batches[0].Inspection.catalog.Limits(), make([]Outcome, len(batches)), maxRequestBytes
	watch := startWatchdog(limits.MaxRecordTime, func(batch, record int) {
		answer(timedOut(batches, outcomes, batch, record, limits.TimeoutError()))
		stop(limits.TimeoutError())
	})
	defer watch.stop()
	s := c.scratch.Get().(*scratch)
	// Inspections that are not enforced come last, so that they can cost the others nothing.
	for _, enforced := range []bool{true, false} {
		for at, b := range batches {
			if b.Inspection.Enforce != enforced {
				continue
			}
			outcomes[at] = s.check(ctx, b, c.registry, b.maxBytes(), func(record int) { watch.enter(at, record) })
			if room -= len(outcomes[at].Records); room < 0 {
				answer(refuseAll(batches, gate.Refusal{Code: kerr.MessageTooLarge.Code, Message: "with its records changed, the request is over 100 MiB"}))
				return
			}
		}
	}
	c.scratch.Put(s)
	answer(outcomes)
}

func refuseAll(batches []Batch, refusal gate.Refusal) []Outcome {
	return slices.Repeat([]Outcome{{Refusal: refusal}}, len(batches))
}

// timedOut reads only those of the outcomes so far that are no longer being written.
func timedOut(batches []Batch, soFar []Outcome, batch, record int, cause error) []Outcome {
	outcomes := make([]Outcome, len(batches))
	for at, b := range batches {
		if b.Inspection.Enforce && !batches[batch].Inspection.Enforce {
			outcomes[at] = soFar[at]
		}
	}
	outcomes[batch].Refusal = batches[batch].invalid(record, "was refused: "+cause.Error())
	outcomes[batch].Counts[Failures]++
	return outcomes
}
