//go:build kafka && long && soak

package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	soakCompetitors = 3
	// soakShift is how many records a member takes before it leaves or crashes.
	soakShift   = 40
	soakSession = 6 * time.Second
)

// contest is consumers that keep trying to get into a group of which one member at a time may work.
type contest struct {
	*soak
	group, topic string
	seen         sync.Map // by value
	refusals     atomic.Int64
}

func (s *soak) subscribe(name, topic string) (audit func()) {
	r := &contest{soak: s, group: s.Name(name), topic: topic}
	for range soakCompetitors {
		shifts := 0
		s.load.repeat("a consumer of "+r.group, func(ctx context.Context) error {
			w, err := newWorker(s.load.conn, r.group, topic, soakSession)
			if err != nil {
				return err
			}
			defer w.crash()
			if r.work(ctx, w) {
				if shifts++; shifts%3 == 0 {
					return nil
				}
			}
			w.Close()
			return nil
		})
	}
	return r.audit
}

// work signs each commit with the generation and the member, and reports whether it did a whole shift.
func (r *contest) work(ctx context.Context, w *worker) bool {
	signed := kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = new(fmt.Sprint(request.Generation, " ", request.MemberID))
			}
		}
		return nil
	})
	for taken := 0; taken < soakShift; {
		fetches := w.PollFetches(ctx)
		if errors.Is(fetches.Err(), kerr.GroupMaxSizeReached) {
			r.refusals.Add(1)
			continue // The client tries again by itself.
		}
		records := fetches.Records()
		for _, record := range records {
			r.seen.Store(string(record.Value), true)
		}
		if taken += len(records); ctx.Err() != nil || len(records) > 0 && w.CommitRecords(signed, records...) != nil {
			return false
		}
	}
	return true
}

// audit reads the commits that the brokers accepted. No generation may have two members' commits.
func (r *contest) audit() {
	records := r.ReadAll(r.topic, client.ReadUncommitted)
	r.Eventually(r.group+" to have read every record", func() error {
		for _, record := range records {
			if _, seen := r.seen.Load(record.Value); !seen {
				return fmt.Errorf("nobody got offset %d of partition %d", record.Offset, record.Partition)
			}
		}
		return nil
	})
	committers, members, commits := map[int]string{}, map[string]bool{}, 0
	for _, record := range r.ReadAll("__consumer_offsets", client.ReadUncommitted) {
		var key kmsg.OffsetCommitKey
		if key.ReadFrom([]byte(record.Key)) != nil || key.Version > 1 || key.Group != r.group || record.Tombstone {
			continue
		}
		var (
			value      kmsg.OffsetCommitValue
			generation int
			member     string
		)
		harness.Must(r.t, value.ReadFrom([]byte(record.Value)))
		_, err := fmt.Sscan(value.Metadata, &generation, &member)
		harness.Must(r.t, err)
		if other, found := committers[generation]; found && other != member {
			r.t.Errorf("both %s and %s committed in generation %d of %s", other, member, generation, r.group)
			return
		}
		committers[generation], members[member], commits = member, true, commits+1
	}
	r.t.Logf("%s: %d records read, %d commits by %d members in %d generations, %d joins refused",
		r.group, len(records), commits, len(members), len(committers), r.refusals.Load())
	if len(members) < 2 {
		r.t.Errorf("the run was too tame: %s never changed hands", r.group)
	}
}
