package queue

import (
	"strings"
	"testing"

	"penstock/internal/testkit"
	"penstock/policy/queue/internal/stored"
)

func TestARequestAfterAFailedOneIsNotTakenForADuplicate(t *testing.T) {
	s, ctx := newSite(t, newKafka(t)), testkit.Context(t)
	request := stored.Request{Verb: stored.Sync}
	_, err := s.client.Send(ctx, request)
	s.must(err)
	// The client refuses this itself, and so sees no need for a new epoch.
	if _, err := s.client.Send(ctx, stored.Request{ID: strings.Repeat("x", 2<<20)}); err == nil {
		t.Fatal("an oversized request was reported as stored")
	}
	offset, err := s.client.Send(ctx, request)
	if end := s.kafka.PartitionInfo(s.Log, stored.Requests).HighWatermark; err != nil || offset != 1 || end != 2 {
		t.Fatalf("the request was given offset %d (%v), and the log ends at %d", offset, err, end)
	}
}

func TestRequestsReachALogThatWasMadeAgain(t *testing.T) {
	s, ctx := newSite(t, newKafka(t)), testkit.Context(t)
	request := stored.Request{Verb: stored.Sync}
	_, err := s.client.Send(ctx, request)
	s.must(err)
	s.must(s.kafka.DeleteTopic(s.Log))
	s.must(s.m.lifecycle.Create(ctx, s.rule))
	testkit.Eventually(t, "a request is stored", func() bool {
		_, err := s.client.Send(ctx, request)
		return err == nil
	})
	if end := s.kafka.PartitionInfo(s.Log, stored.Requests).HighWatermark; end != 1 {
		t.Fatalf("the log ends at %d", end)
	}
}
