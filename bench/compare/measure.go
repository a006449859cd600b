//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
	"penstock/bench/internal/sink"
)

const (
	// The loops' timers allocate a little whatever the load, which vanishes among this many requests.
	enoughRequests = 40_000
	longestCount   = 3 * time.Minute
)

func (r *rig) measure(ctx context.Context, t trial) (measured sample, err error) {
	runtime.GC() // so that the last trial's garbage is not collected during this one
	err = r.withTestbed(ctx, t, func(s *testbed) error {
		if t.work.idle {
			measured, err = s.measureIdle(ctx)
			return err
		}
		result, err := r.underLoad(ctx, s, func(ctx context.Context) error {
			measured, err = s.measureWindow(ctx, r.window)
			return err
		})
		if err != nil {
			return err
		}
		measured.MedianMicros = result.Latency.P50
		measured.Protocol = strings.TrimSpace(fmt.Sprintf("%s v%d %s", result.API, result.Version, result.TLS))
		return errors.Join(checkProtocol(t.work, result), checkStamps(t, result.ProducerIDs, s.sink.Producers()))
	})
	return measured, err
}

func (r *rig) writeProfile(ctx context.Context, t trial) error {
	return r.withTestbed(ctx, t, func(s *testbed) error {
		_, err := r.underLoad(ctx, s, func(ctx context.Context) error { return s.admin.SaveCPUProfile(ctx, r.profile) })
		return err
	})
}

func checkProtocol(w work, result *bench.Result) error {
	newest := kmsg.NewPtrProduceRequest().MaxVersion()
	if w.mode == bench.Fetch {
		newest = kmsg.NewPtrFetchRequest().MaxVersion()
	}
	if result.Version != newest {
		return fmt.Errorf("the load used %s v%d, and not the newest, v%d", result.API, result.Version, newest)
	}
	if w.tls && result.TLS != security {
		return fmt.Errorf("the connections used %q, and both proxies must use %q", result.TLS, security)
	}
	return nil
}

// checkStamps proves that every batch reached the sink stamped if it was leased, and otherwise as it was sent.
func checkStamps(t trial, sent, received []int64) error {
	if t.work.mode != bench.Produce {
		return nil
	}
	if len(received) == 0 {
		return errors.New("the sink received no batch")
	}
	for _, id := range received {
		if stamped := id >= 0 && !slices.Contains(sent, id); stamped != t.contender.holdsLeases() {
			return fmt.Errorf("the sink received producer id %d, and the load sent %v: batches must be stamped if, and only if, they are leased", id, sent)
		}
	}
	return nil
}

// underLoad calls observe while the trial's load is warm and flowing, and checks on both sides of it that the load is
// what it claims to be. Any request that fails makes the trial fail.
func (r *rig) underLoad(ctx context.Context, s *testbed, observe func(context.Context) error) (*bench.Result, error) {
	leases := s.work.connections
	if s.contender == manyLeased {
		holder, err := s.takeSideLeases(ctx)
		if err != nil {
			return nil, fmt.Errorf("take the leases of the side topic: %w", err)
		}
		defer holder.Close()
		leases = manyLeases
	}
	// The first load to end, for whatever reason, ends the trial.
	ctx, end := context.WithCancelCause(ctx)
	config := r.loadFor(s)
	connections := config.Connections
	loads := []*load{startLoad(ctx, end, config)}
	if s.contender == leased && s.work.mode == bench.Fetch {
		// A consumer takes no lease, so slow producers hold them.
		config.Mode, config.Records, config.RecordBytes, config.Rate, config.Warmup = bench.Produce, 1, 1, 20, 0
		loads = append(loads, startLoad(ctx, end, config))
		connections += config.Connections
	}
	check := func() error {
		if s.contender.holdsLeases() {
			if err := s.checkLeases(ctx, leases); err != nil {
				return err
			}
		}
		return s.checkPath(connections)
	}

	err := lab.Poll(ctx, func() error { return context.Cause(ctx) }, check)
	if err == nil && s.work.sided {
		// Listing the leases leaves garbage, whose collection is no cost of a write.
		_, err = s.admin.Collected(ctx)
	}
	if err == nil {
		err = lab.Pause(ctx, r.warmup)
	}
	if err == nil {
		err = observe(ctx)
	}
	if err == nil {
		err = errors.Join(check(), context.Cause(ctx))
	}
	end(nil)
	for _, l := range loads {
		if <-l.done; l.err != nil && !errors.Is(l.err, context.Canceled) {
			err = l.err
		}
	}
	return loads[0].result, err
}

func (r *rig) loadFor(s *testbed) bench.Config {
	w := s.work
	config := bench.Config{
		Brokers: []string{s.address}, Timeout: lab.Patience,
		BootstrapOnly: s.contender.isHAProxy(), // it cannot rewrite the address that the sink advertises
		Mode:          w.mode, Topic: sink.Topic, Connections: w.connections, InFlight: w.inFlight,
		Records: w.records, RecordBytes: w.recordBytes, Acks: -1, Idempotent: !w.plain, FetchBytes: 2 * w.records * w.recordBytes,
		Warmup: r.warmup, Duration: r.window + longestCount + 2*lab.Patience, // only a bound: the trial stops the load
	}
	if w.tls {
		config.TLS = r.clientTLS
	}
	return config
}

// load is a generator that runs in the background. Its fields may be read once done is closed.
type load struct {
	done   chan struct{}
	result *bench.Result
	err    error
}

func startLoad(ctx context.Context, end context.CancelCauseFunc, config bench.Config) *load {
	l := &load{done: make(chan struct{})}
	go func() {
		defer close(l.done)
		l.result, l.err = bench.Run(ctx, config)
		end(errors.New("the load ended before the trial did"))
	}()
	return l
}

// reading is the state of every counter at one moment.
type reading struct {
	at                time.Time
	served            sink.Served
	proxyCPU, loadCPU time.Duration
}

func (s *testbed) read() (reading, error) {
	now := reading{at: time.Now(), served: s.sink.Served()}
	var err error
	if now.loadCPU, err = process.ID(os.Getpid()).CPU(); err == nil && s.proxy != nil {
		now.proxyCPU, err = s.proxy.CPU()
	}
	return now, err
}

func (s *testbed) measureWindow(ctx context.Context, window time.Duration) (sample, error) {
	var before, after reading
	allocations, err := s.countAllocations(ctx, func() (err error) {
		if before, err = s.read(); err != nil {
			return err
		}
		deadline := before.at.Add(window + longestCount)
		for err = lab.Pause(ctx, window); err == nil; err = lab.Pause(ctx, window/10) {
			after, err = s.read()
			if err != nil || !s.work.counted || after.served.Requests-before.served.Requests >= enoughRequests {
				break
			}
			if after.at.After(deadline) {
				return fmt.Errorf("%d requests took over %s: is the machine busy?", enoughRequests, longestCount)
			}
		}
		return err
	})
	if err == nil && after.served.Requests == before.served.Requests {
		err = errors.New("no request was served in the window")
	}
	return sample{
		Seconds:  after.at.Sub(before.at).Seconds(),
		Requests: after.served.Requests - before.served.Requests, Bytes: after.served.Bytes - before.served.Bytes,
		CPUNanos: int64(after.proxyCPU - before.proxyCPU), LoadCPUNanos: int64(after.loadCPU - before.loadCPU),
		Allocations: allocations,
	}, err
}

// countAllocations counts those of Penstock's event loops during a call.
func (s *testbed) countAllocations(ctx context.Context, during func() error) (float64, error) {
	if !s.work.counted {
		return 0, during()
	}
	before, err := s.admin.LoopAllocations(ctx)
	if err == nil {
		err = during()
	}
	if err != nil {
		return 0, err
	}
	after, err := s.admin.LoopAllocations(ctx)
	return after - before, err
}
