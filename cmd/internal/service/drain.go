package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"penstock/cmd/internal/config"
)

// worker is background work, which runs until its context ends.
type worker struct {
	name string
	run  func(context.Context) error
}

// start runs workers that are stopped together. It fails the service if one returns before it
// was told to: a proxy that has lost a feature should be restarted, not left half working.
func (s *Service) start(workers ...worker) (stop func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running errgroup.Group
	for _, w := range workers {
		running.Go(func() error {
			err := w.run(ctx)
			if ctx.Err() == nil {
				s.fail(fmt.Errorf("%s stopped by itself: %w", w.name, cmp.Or(err, errors.New("it returned before its context ended"))))
			} else if err != nil && !errors.Is(err, context.Canceled) {
				s.logs.main.Warn("background work did not stop cleanly", zap.String("work", w.name), zap.Error(err))
			}
			return nil
		})
	}
	return func(limit context.Context) error {
		cancel()
		return within(running.Wait)(limit)
	}
}

// fail has Run drain the service, and return the first such error.
func (s *Service) fail(err error) {
	select {
	case s.failure <- err:
	default:
	}
}

// within makes a step of work that takes no context. If the step's time ends first, the work is left running.
func within(work func() error) func(context.Context) error {
	return func(ctx context.Context) error {
		done := make(chan error, 1)
		go func() { done <- work() }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// drain stops the service within drain.delay plus drain.timeout. Connections go
// first, because a lease may pass on only once its last write is answered.
func (s *Service) drain(stopWorkers, leave func(context.Context) error) {
	s.reloading.Lock()
	s.draining.Store(true)
	s.reloading.Unlock()
	limits, log := s.config.Load().Drain, s.logs.main
	log.Info("draining", zap.Duration("delay", limits.Delay), zap.Duration("timeout", limits.Timeout))
	time.Sleep(limits.Delay)

	// Each step has a share of the time, so that a stuck one cannot starve the next.
	began := time.Now()
	for _, step := range []struct {
		percent int
		run     func(context.Context) error
		ifLate  string
	}{
		{10, within(s.drainFeatures), "some parked requests were not answered"},
		{15, s.shutDownFeatures, "some features did not finish writing; a job's next owner aborts its open transaction"},
		{30, s.host.Publisher.Shutdown, "some writes over HTTP were cut short"},
		{60, s.proxy.Shutdown, "some connections still awaited replies, and were closed"},
		{70, s.admin.Shutdown, "some HTTP answers were cut short"},
		{85, stopWorkers, "some jobs or leases were not handed over"},
		{90, within(func() error { s.closeSettings(s.config.Load()); return nil }), "some plug-ins or features' settings did not close"},
		{95, leave, "peers were not told; they take over after cluster.heartbeat_timeout"},
		{100, within(func() error { s.cluster.Close(); return nil }), "the proxy's own connections did not close"},
	} {
		ctx, cancel := context.WithDeadline(context.Background(), began.Add(limits.Timeout/100*time.Duration(step.percent)))
		if err := step.run(ctx); err != nil {
			log.Warn("drain.timeout ran short", zap.String("effect", step.ifLate), zap.Error(err))
		}
		cancel()
	}
	log.Info("stopped", zap.Duration("took", time.Since(began)))
}

func (s *Service) drainFeatures() (err error) {
	for _, instance := range s.instances {
		if instance.Drain != nil {
			err = errors.Join(err, config.Protect(instance.name, func() error { instance.Drain(); return nil }))
		}
	}
	return err
}

func (s *Service) shutDownFeatures(ctx context.Context) error {
	var all errgroup.Group
	for _, instance := range s.instances {
		if instance.Shutdown != nil {
			all.Go(func() error { return config.Protect(instance.name, func() error { return instance.Shutdown(ctx) }) })
		}
	}
	return all.Wait()
}
