package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/batch"
	"penstock/bench/internal/link"
)

const (
	dialsAtOnce      = 16
	progressInterval = time.Second
)

// Run generates the load. The result is nil if the load never began. Otherwise it holds what was measured, even beside
// an error: a broken connection, a request that the broker refused, or the end of ctx, in that order of precedence.
// When ctx ends, the replies in flight are still awaited.
func Run(ctx context.Context, config Config) (*Result, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	partitions, err := findPartitions(ctx, &config)
	if err != nil {
		return nil, err
	}
	streams := make([]*stream, config.Connections)
	defer closeAll(streams)
	if err := openStreams(ctx, &config, partitions, streams); err != nil {
		return nil, err
	}

	key := kmsg.Produce
	if config.Mode == Fetch {
		key = kmsg.Fetch
	}
	tally := newTally(config.Warmup, Result{
		API: key.Name(), Version: streams[0].work.version(), TLS: streams[0].conn.Security(),
		Topic: config.Topic, Partitions: min(len(partitions), config.Connections),
		Connections: config.Connections, InFlight: config.InFlight, Rate: config.Rate,
	})
	stopProgress := reportProgress(tally, config.Progress)
	err = drive(ctx, streams, tally)
	stopProgress()

	result := tally.result()
	for _, s := range streams {
		if p, produces := s.work.(*producer); produces {
			result.ProducerIDs = append(result.ProducerIDs, p.stamp.ProducerID)
		}
	}
	if err == nil {
		err = result.refusal()
	}
	if err == nil {
		err = ctx.Err()
	}
	return &result, err
}

func openStreams(ctx context.Context, config *Config, partitions []partition, streams []*stream) error {
	var template *batch.Template
	if config.Mode == Produce {
		template = batch.New(config.Records, config.RecordBytes)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(dialsAtOnce)
	for i := range streams {
		group.Go(func() error {
			at := partitions[i%len(partitions)]
			conn, err := link.Dial(ctx, at.leader, config.linkOptions())
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, conn.Close)()
			s := &stream{
				conn: conn, at: at, schedule: newSchedule(config, i),
				slots: make(chan struct{}, config.InFlight), pending: make(chan sentRequest, config.InFlight),
			}
			streams[i] = s
			if config.Mode == Produce {
				s.work, err = newProducer(ctx, conn, config, at, template)
			} else {
				s.work, err = newFetcher(conn, config, at)
			}
			return s.explain(err)
		})
	}
	return group.Wait()
}

// drive runs every stream to its end. The first connection to break ends them all.
func drive(ctx context.Context, streams []*stream, tally *tally) error {
	sending, stop := context.WithCancel(ctx)
	defer stop()
	var (
		running  sync.WaitGroup
		failOnce sync.Once
		failure  error
	)
	check := func(s *stream, err error) {
		if err != nil {
			failOnce.Do(func() {
				failure = s.explain(err)
				stop()
				closeAll(streams)
			})
		}
	}
	for _, s := range streams {
		running.Go(func() { check(s, s.send(sending, tally)) })
		running.Go(func() { check(s, s.receive(tally)) })
	}
	running.Wait()
	return failure
}

func (s *stream) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the connection to %s for partition %d failed: %w", s.at.leader, s.at.index, err)
}

func closeAll(streams []*stream) {
	for _, s := range streams {
		if s != nil {
			s.conn.Close()
		}
	}
}

// reportProgress calls report at intervals, until the function that it returns has returned.
func reportProgress(tally *tally, report func(Result)) (stop func()) {
	if report == nil {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		ticks := time.Tick(progressInterval)
		for {
			select {
			case <-ticks:
				report(tally.result())
			case <-done:
				return
			}
		}
	}()
	return func() { done <- struct{}{} }
}
