package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
)

func TestABatchWhoseTailBreaksFailsAndIsTakenBack(t *testing.T) {
	s := newSite(t, newKafka(t)).dispatching()
	s.produce("first")
	outcome := make(chan error, 1)
	go func() {
		_, err := s.pull(2)
		outcome <- err
	}()
	testkit.Eventually(t, "half of the batch is handed out", func() bool {
		state, _ := s.state(testkit.Context(t))
		return state.InFlight == 1
	})
	s.tail.mu.Lock()
	s.tail.current.stop()
	s.tail.mu.Unlock()
	testkit.Eventually(t, "the tail ends", func() bool { return !s.tail.running() })

	// Another caller starts a new tail, which must not complete the old batch.
	_, done, err := s.tail.await(testkit.Context(t), s.link, "other")
	s.must(err)
	defer done()
	s.produce("second")
	if err := <-outcome; err == nil {
		t.Fatal("the batch was returned although its tail had a gap")
	}
	messages, err := s.pull(2)
	if s.must(err); len(messages) != 2 || messages[0].Attempt != 1 || messages[1].Attempt != 1 {
		t.Fatalf("the next batch is %v, want both records at no cost", messages)
	}
}

func TestACallerIsNotHeldByAnothersSlowStartOfTheTail(t *testing.T) {
	s := newSite(t, newKafka(t))
	var caught atomic.Bool
	arrived, proceed := make(chan struct{}), make(chan struct{})
	s.kafka.ControlKey(kmsg.ListOffsets.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ListOffsetsRequest).Topics[0].Topic == s.Log && !caught.Swap(true) {
			close(arrived)
			s.kafka.SleepControl(func() { <-proceed })
		}
		return nil, nil, false
	})
	ctx, patient := testkit.Context(t), make(chan error, 1)
	go func() {
		_, _, err := s.tail.await(ctx, s.link, "patient")
		patient <- err
	}()
	<-arrived
	gone, cancel := context.WithCancel(ctx)
	cancel()
	_, _, err := s.tail.await(gone, s.link, "hasty")
	if close(proceed); !errors.Is(err, context.Canceled) {
		t.Errorf("a caller that had given up got %v", err)
	}
	s.must(<-patient)
}

func (t *tail) running() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current != nil
}
