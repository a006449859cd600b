//go:build kafka && long && soak

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	soakKeys, soakWorkers = 40, 3
	// soakBacklog is where the producer waits for the workers, so that a long run ends as soon as a short one.
	soakBacklog = 600
	// One record in soakHopeless is always nacked.
	soakHopeless = 250
)

// queue feeds one source to a shared and a key-shared subscription, whose workers nack, crash and leave.
func (s *soak) queue(source string) (audit func()) {
	hopeless := func(record int) bool { return record%soakHopeless == 50 }
	unreliable := func(record, attempt, met int) action {
		switch {
		case record%20 == 3 && attempt <= record%3:
			return nack
		case met == 0 && record%300 == 100:
			return leave
		case met == 0 && record%300 == 250:
			return crash
		}
		return succeed
	}
	shared, keyed := s.newWorkerPool("shared", source), s.newWorkerPool("keyed", source)
	shared.decide = func(record, attempt, met int) action {
		if hopeless(record) {
			return nack
		}
		return unreliable(record, attempt, met)
	}
	keyed.decide = unreliable
	keyed.began = func(record int) {
		if before := record - soakKeys; before >= 0 && !keyed.done[before] {
			keyed.faults = append(keyed.faults, fmt.Sprintf("record %d came before %d of the same key was done", record, before))
		}
	}
	shared.run(soakWorkers)
	keyed.run(soakWorkers)

	producer, total := s.Franz(s.load.conn), 0
	stop := s.load.repeat("the queues' producer", func(ctx context.Context) error {
		if total-min(shared.finished()+total/soakHopeless, keyed.finished()) > soakBacklog {
			return nil
		}
		var records []*kgo.Record
		for range 4 {
			records = append(records, &kgo.Record{Topic: source, Key: []byte(strconv.Itoa(total % soakKeys)), Value: []byte(strconv.Itoa(total))})
			total++
		}
		return produceOrClose(ctx, producer, records...)
	})
	return func() {
		stop()
		var want []int
		for record := range total {
			if hopeless(record) {
				want = append(want, record)
			}
		}
		shared.awaitFinished(total - len(want))
		if dead := shared.audit(total); !slices.Equal(dead, want) {
			s.t.Errorf("the shared queue's dead letters are %v, want %v", dead, want)
		}
		keyed.awaitFinished(total)
		if dead := keyed.audit(total); len(dead) > 0 {
			s.t.Errorf("the key-shared queue's dead letters are %v", dead)
		}
	}
}

func (s *soak) newWorkerPool(name, source string) *workerPool {
	group := s.Name(name)
	q := &queueFixture{
		Scenario: s.Scenario, t: s.t, group: group, source: source, topic: source + "." + group,
		one: groupUser{s.t, s.proxies[0], group}, two: groupUser{s.t, s.proxies[1], group},
	}
	q.one.awaitDispatcher(s.Scenario)
	return &workerPool{queueFixture: q, outages: true}
}
