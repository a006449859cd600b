package service

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

var errWorkerEnded = errors.New("a part of the proxy stopped by itself")

// stage is goroutines that are stopped together.
type stage struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// startStage calls fail if a worker returns before it was told to: a proxy that
// has lost a feature should be restarted, not left half working.
func startStage(fail func(error), workers ...func(context.Context) error) stage {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, work := range workers {
		running.Go(func() {
			if err := work(ctx); ctx.Err() == nil {
				fail(fmt.Errorf("%w: %v", errWorkerEnded, err)) //nolint:errorlint // err may be nil
			}
		})
	}
	done := make(chan struct{})
	go func() {
		running.Wait()
		close(done)
	}()
	return stage{cancel, done}
}

func (s stage) stop(ctx context.Context) error {
	s.cancel()
	select {
	case <-s.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drain stops the service within drain.delay plus drain.timeout. Connections go
// first, because a lease may pass on only once its last write is answered.
func (s *Service) drain(workers, membership stage) {
	s.reloading.Lock()
	s.draining.Store(true)
	s.reloading.Unlock()
	limits, log := s.config.Load().Drain, s.logs.main
	log.Info("draining", zap.Duration("delay", limits.Delay), zap.Duration("timeout", limits.Timeout))
	time.Sleep(limits.Delay)

	for _, instance := range s.instances {
		if instance.Drain != nil {
			instance.Drain()
		}
	}

	// Each step has a share of the time, so that a stuck one cannot starve the next.
	began := time.Now()
	for _, step := range []struct {
		percent int
		run     func(context.Context) error
		ifLate  string
	}{
		{15, s.shutDownFeatures, "some jobs left a transaction open, which their next owners abort"},
		{30, s.host.Publisher.Shutdown, "some writes over HTTP were cut short"},
		{60, s.proxy.Shutdown, "some connections still awaited replies, and were closed"},
		{70, s.admin.Shutdown, "some HTTP answers were cut short"},
		{85, workers.stop, "some jobs or leases were not handed over"},
		{95, membership.stop, "peers were not told; they take over after cluster.heartbeat_timeout"},
		{100, s.closeCluster, "the proxy's own connections did not close"},
	} {
		ctx, cancel := context.WithDeadline(context.Background(), began.Add(limits.Timeout/100*time.Duration(step.percent)))
		if err := step.run(ctx); err != nil {
			log.Warn("drain.timeout ran short", zap.String("effect", step.ifLate), zap.Error(err))
		}
		cancel()
	}
	log.Info("stopped", zap.Duration("took", time.Since(began)))
}

func (s *Service) shutDownFeatures(ctx context.Context) error {
	var all errgroup.Group
	for _, instance := range s.instances {
		if instance.Shutdown != nil {
			all.Go(func() error { return instance.Shutdown(ctx) })
		}
	}
	return all.Wait()
}

func (s *Service) closeCluster(ctx context.Context) error {
	return startStage(func(error) {}, func(context.Context) error {
		s.cluster.Close()
		return nil
	}).stop(ctx)
}
