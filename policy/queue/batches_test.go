package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
)

func TestABatchWhoseReaderBreaksFailsAndIsTakenBack(t *testing.T) {
	s := newSite(t, newKafka(t)).dispatching()
	s.produce("first")
	outcome := make(chan error, 1)
	go func() {
		_, err := s.pull(2)
		outcome <- err
	}()
	testkit.Eventually(t, "half of the batch is handed out", func() bool {
		state, _ := s.client.State(testkit.Context(t))
		return state.InFlight == 1
	})
	s.client.Batches.Stop()

	// Another caller starts a new reader, which must not complete the old batch.
	_, done, err := s.client.Batches.Await(testkit.Context(t), "other")
	s.must(err)
	defer done()
	s.produce("second")
	if err := <-outcome; err == nil {
		t.Fatal("the batch was returned although its reader had a gap")
	}
	messages, err := s.pull(2)
	if s.must(err); len(messages) != 2 || messages[0].Attempt != 1 || messages[1].Attempt != 1 {
		t.Fatalf("the next batch is %v, want both records at no cost", messages)
	}
}

func TestACallerIsNotHeldByAnothersSlowStartOfTheReader(t *testing.T) {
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
		_, _, err := s.client.Batches.Await(ctx, "patient")
		patient <- err
	}()
	<-arrived
	gone, cancel := context.WithCancel(ctx)
	cancel()
	_, _, err := s.client.Batches.Await(gone, "hasty")
	if close(proceed); !errors.Is(err, context.Canceled) {
		t.Errorf("a caller that had given up got %v", err)
	}
	s.must(<-patient)
}
