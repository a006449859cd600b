package bench

import (
	"context"

	"penstock/bench/internal/link"
	"penstock/internal/wake"
)

// workload makes one connection's requests and reads their replies.
// The sending goroutine calls encode, and the receiving one calls receive.
type workload interface {
	version() int16
	// burst is the most requests that encode can give at once.
	burst() int
	// encode returns count frames, numbered from correlation. They are valid until the next call.
	encode(correlation int32, count int) []byte
	receive(correlation int32) (outcome, error)
}

// outcome is what one reply said.
type outcome struct {
	records, bytes int
	errorCode      int16
	message        *string
}

// stream keeps one connection loaded.
type stream struct {
	conn     *link.Conn
	at       partition
	work     workload
	schedule schedule

	slots   chan struct{}    // holds a token for each request in flight
	pending chan sentRequest // those requests, in order; never full, as it is as large as slots
}

// send writes requests until the schedule or the context ends. All that may go at one moment share a write.
func (s *stream) send(ctx context.Context, tally *tally) error {
	defer close(s.pending)
	for correlation := int32(0); s.awaitTurn(ctx, tally); {
		now := tally.now()
		count := 0
		for more := true; more; {
			s.pending <- s.schedule.take(now)
			count++
			more = count < s.work.burst() && !s.schedule.finished(now) && s.schedule.due(now) <= now && s.trySlot()
		}
		if err := s.conn.Send(s.work.encode(correlation, count)); err != nil {
			return err
		}
		correlation += int32(count)
	}
	if wake.Pause(ctx, s.schedule.rest(tally.now())) {
		tally.addUnsent(s.schedule.unsent(tally.now()))
	}
	return nil
}

// awaitTurn waits until a request is due and has a slot, and reports false if there is to be none.
// It takes the slot first, so that a sleep means that the broker is holding nothing up.
func (s *stream) awaitTurn(ctx context.Context, tally *tally) bool {
	if !s.trySlot() {
		select {
		case s.slots <- struct{}{}:
		case <-ctx.Done():
		}
	}
	now := tally.now()
	if ctx.Err() != nil || s.schedule.finished(now) {
		return false
	}
	if early := s.schedule.due(now) - now; early > 0 {
		if !wake.Pause(ctx, early) {
			return false
		}
		s.schedule.slept(tally.now())
	}
	return true
}

func (s *stream) trySlot() bool {
	select {
	case s.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

// receive reads the reply to every request that was sent.
func (s *stream) receive(tally *tally) error {
	var correlation int32
	for request := range s.pending {
		result, err := s.work.receive(correlation)
		if err != nil {
			return err
		}
		tally.add(request, result)
		<-s.slots
		correlation++
	}
	return nil
}
