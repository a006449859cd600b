package delivery

import (
	"context"
	"errors"
	"time"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/stream"
	"penstock/wire/records"
)

// maxAWSSharers keeps a read for AWS from being so small that it fills no call.
const maxAWSSharers = 64

// errReadAgain ends a delivery that would hold too much memory while its sink is down.
var errReadAgain = errors.New("the streams are to be read again after a pause")

// follow sends what arrives, until an error. An idle partition has no timer.
func (r *run) follow(ctx context.Context) error {
	r.startReading()
	defer r.stopReading()
	for {
		var save <-chan time.Time
		if r.progress.Position != r.saved.Position {
			save = time.After(time.Until(r.savedAt.Add(saveInterval)))
		}
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.session.ProgressDeleted():
			err = r.writeBack(ctx)
		case <-save:
			_, err = r.commit(ctx, r.progress, nil, nil)
		case <-r.memory.subscription.Ready():
			err = r.read(ctx)
		}
		if errors.Is(err, errReadAgain) {
			r.stopReading()
			err, r.retrying = r.pause(ctx), true
			r.startReading()
		}
		if r.showLag(); err != nil {
			return err
		}
	}
}

// startReading reads from the progress on.
func (r *run) startReading() {
	r.assembler = stream.NewAssembler(r.progress.Position, r.route.MaxStreamBytes)
	r.memory.subscription = r.job.Cluster.Subscribe()
	if r.route.SendsToAWS() { // which is slow, so that many partitions must be at it at once
		r.memory.subscription.Sharers = min(len(r.source.Leaders), maxAWSSharers)
	}
	r.memory.subscription.Add(r.source, r.job.Partition, r.progress.From)
}

// stopReading stops reading, and gives back all memory.
func (r *run) stopReading() {
	r.assembler = nil
	r.memory.subscription.Close()
	r.memory.limitDecompressing()
	r.memory.keepOpen(0)
	r.memory.keep(0)
}

func (r *run) read(ctx context.Context) error {
	pieces, err := r.memory.take(ctx)
	if err != nil || len(pieces) == 0 {
		return err
	}
	piece := pieces[0]
	if err := r.check(ctx, piece); err != nil {
		return err
	}
	r.end = max(r.end, piece.HighWatermark)
	streams := r.assembler.Add(make([]stream.Stream, 0, len(piece.Records)), piece.Records, piece.Next)
	if !r.memory.keepOpen(r.assembler.Held()) {
		r.assembler.DropOpen()
		r.memory.keepOpen(0)
	}
	if r.retrying && len(streams) > 0 {
		return r.retry(ctx, streams[0].Detached())
	}
	readErr, caughtUp := piece.Trouble, piece.LastStable >= 0 && piece.Next >= piece.LastStable
	if len(streams) > 0 {
		r.memory.keep(max(r.memory.inFlight, stream.Held(streams)))
		if err := r.withRoute(func() error { return r.sendStreams(ctx, streams) }); err != nil {
			return err
		}
	}
	r.memory.keep(0)
	if r.progress.Position = r.assembler.Position(); readErr != nil {
		r.ownership.Report(readErr)
	} else if caughtUp {
		r.ownership.Recovered()
	}
	return nil
}

// retry sends the one stream that waited, and holds nothing else until that is through.
func (r *run) retry(ctx context.Context, first stream.Stream) error {
	r.stopReading()
	streams := []stream.Stream{first}
	r.memory.keep(stream.Held(streams))
	if err := r.withRoute(func() error { return r.sendStreams(ctx, streams) }); err != nil {
		return err
	}
	r.stopReading()
	r.retrying, r.progress.Position = false, first.After
	r.startReading()
	return nil
}

// check ends the run if a piece is not simply what comes next.
func (r *run) check(ctx context.Context, piece kafka.Piece) error {
	switch {
	case errors.Is(piece.Err, records.ErrTooLarge):
		return job.Stopped(piece.Err)
	case piece.Err == nil && piece.Skipped == 0:
		return nil
	}
	// The next run finds out what the source has lost, from the stored position.
	if _, err := r.store(ctx, r.progress, nil, nil); err != nil {
		return err
	} else if piece.Err != nil {
		return piece.Err
	}
	return job.ErrRestart
}
