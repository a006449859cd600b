package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/format"
	"penstock/internal/gate"
)

const (
	// A request waits for a worker and is then judged, both within every client's request timeout.
	workerWait, maxRequestTime = 10 * time.Second, 15 * time.Second
	// maxRequestBytes bounds the new batches of one request. It is what a broker takes by default.
	maxRequestBytes = 100 << 20
)

var errRequestTime = fmt.Errorf("the rules took over %v for one request; retry, or send smaller batches", maxRequestTime)

// errand is the judging of one request off the loop. The connection is parked
// meanwhile, so its requests stay in order.
type errand struct {
	shelf  *shelf
	parts  []part
	cancel context.CancelCauseFunc
	// findings is set on the loop, when there is an answer.
	findings []finding
}

// sendAway takes over the caller's use of the book.
func (h *handler) sendAway(from *shelf, parts []part) *errand {
	e, workers := &errand{shelf: from, parts: slices.Clone(parts)}, h.workers
	for i := range e.parts {
		p := &e.parts[i]
		p.topic, p.records = strings.Clone(p.topic), slices.Clone(p.records)
		if (format.Decoder{Format: p.Format}).Remote() {
			workers = h.registryWorkers
		}
	}
	var ctx context.Context
	ctx, e.cancel = context.WithCancelCause(context.Background())
	var once sync.Once
	answer := func(findings []finding) { once.Do(func() { h.conn.Resume(func() { e.findings = findings }) }) }
	go func() {
		defer h.release(from.Book)
		defer e.cancel(nil)
		select {
		case workers <- struct{}{}:
			defer func() { <-workers }()
			h.run(ctx, e, answer)
		case <-time.After(workerWait):
			answer(e.refuseAll(retry(errors.New("the proxy's rules are too busy; retry"))))
		case <-ctx.Done():
		}
	}()
	return e
}

func (e *errand) refuseAll(refusal gate.Refusal) []finding {
	return slices.Repeat([]finding{{refusal: refusal}}, len(e.parts))
}

// run has a record that overstays refused at once. Not every action can be
// stopped, so its worker may stay taken for longer. Only the first answer counts.
func (in *Inspector) run(ctx context.Context, e *errand, answer func([]finding)) {
	defer func() {
		if cause := recover(); cause != nil { // on a loop too, it would cost only the connection
			answer(e.refuseAll(gate.Refusal{Code: kerr.UnknownServerError.Code, Message: fmt.Sprint("inspecting the request panicked: ", cause)}))
		}
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, maxRequestTime, errRequestTime)
	defer cancel()
	limits, findings, room := e.shelf.limits, make([]finding, len(e.parts)), maxRequestBytes
	watch := startWatchdog(limits.MaxRecordTime, func(part, record int) {
		answer(e.overstayed(findings, part, record))
		e.cancel(limits.tooSlow())
	})
	defer watch.stop()
	x := in.examiners.Get().(*examiner)
	// Parts that are only on trial come last, so that they can cost the others nothing.
	for _, enforced := range []bool{true, false} {
		for at, p := range e.parts {
			if *p.Enforce != enforced {
				continue
			}
			findings[at] = x.examine(ctx, p, in.deps.Registry, int(limits.MaxBatchBytes), func(record int) { watch.enter(at, record) })
			if room -= len(findings[at].records); room < 0 {
				answer(e.refuseAll(gate.Refusal{Code: kerr.MessageTooLarge.Code, Message: "with its records changed, the request is over 100 MiB"}))
				return
			}
		}
	}
	in.examiners.Put(x)
	answer(findings)
}

// overstayed reads only those of the findings that are no longer being written.
func (e *errand) overstayed(found []finding, part, record int) []finding {
	findings := make([]finding, len(e.parts))
	for at, p := range e.parts {
		if *p.Enforce && !*e.parts[part].Enforce {
			findings[at] = found[at]
		}
	}
	findings[part].refusal = e.parts[part].invalid(record, "was refused: "+e.shelf.limits.tooSlow().Error())
	findings[part].counts[failures]++
	return findings
}
