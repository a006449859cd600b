//go:build kafka

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	paymentPartitions = 3
	workloadPace      = 200 * time.Millisecond
)

// workload is steady traffic that is audited at the end, for the soak and the upgrade.
type workload struct {
	*harness.Scenario
	t    *testing.T
	conn client.Conn
}

// repeat calls step at the workload's pace, until it fails or stop is called. stop lets a step finish.
func (s *workload) repeat(what string, step func(context.Context) error) (stop func()) {
	running, cancel := context.WithCancel(s.t.Context())
	var done sync.WaitGroup
	done.Go(func() {
		pace := time.NewTicker(workloadPace)
		defer pace.Stop()
		for ; running.Err() == nil; <-pace.C {
			ctx, release := context.WithTimeout(s.t.Context(), 2*client.Patience)
			err := step(ctx)
			if release(); err != nil && s.t.Context().Err() == nil {
				s.t.Errorf("%s: %v", what, err)
				return
			}
		}
	})
	stop = func() { cancel(); done.Wait() }
	s.t.Cleanup(stop)
	return stop
}

const paymentRoutes = `
routes:
  - name: split-$ID
    source: masked-$ID
    start: earliest
    rules:
      - {all: [/amount % 2 = 0], to: {kafka: {topic: even-$ID, partition: {expr: PARTITION()}}}}
      - {to: {kafka: {topic: odd-$ID, partition: {expr: PARTITION()}}}}
`

// pay writes to an inspected topic, and every tenth payment breaks its rule. The log must hold the others, once each,
// in order and without their cards, and so must the topics that they are routed to.
func (s *workload) pay(topic string, destinations [2]string) (audit func()) {
	var (
		producer      = s.Franz(s.conn)
		want          [paymentPartitions][]string
		routed        [2][paymentPartitions][]string
		sent, refused int
	)
	stop := s.repeat("the payer", func(ctx context.Context) error {
		sent++
		amount, partition := sent, sent%paymentPartitions
		if sent%10 == 0 {
			amount = -amount
		}
		err := produceOrClose(ctx, producer, &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(payment(topic, amount).Value)})
		switch {
		case amount > 0 && err == nil:
			masked := fmt.Sprintf(`{"amount":%d}`, amount)
			want[partition], routed[amount%2][partition] = append(want[partition], masked), append(routed[amount%2][partition], masked)
		case amount < 0 && errors.Is(err, kerr.InvalidRecord):
			refused++
		default:
			return errors.Join(fmt.Errorf("the amount %d met the wrong outcome", amount), err)
		}
		return nil
	})
	return func() {
		stop()
		s.expectValues(topic, client.Values(s.ReadAll(topic, client.ReadUncommitted)), slices.Concat(want[:]...))
		s.t.Logf("inspect: %d records changed, %d refused", sent-refused, refused)
		for i, destination := range destinations {
			var got []string
			want := slices.Concat(routed[i][:]...)
			s.Until("the route to reach "+destination, func() bool {
				got = client.Values(s.ReadAll(destination, client.ReadCommitted))
				return len(got) >= len(want)
			})
			s.expectValues(destination, got, want)
			s.t.Logf("%s: %d records routed, and %d aborted", destination, len(got), len(s.ReadAll(destination, client.ReadUncommitted))-len(got))
		}
	}
}

func (s *workload) expectValues(topic string, got, want []string) {
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	if same < max(len(got), len(want)) || same == 0 {
		s.t.Errorf("%s has %d records, want %d; after %d it has %q, want %q",
			topic, len(got), len(want), same, got[same:min(same+3, len(got))], want[same:min(same+3, len(want))])
	}
}
