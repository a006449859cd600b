package commit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/wire/records"
)

// writer is one epoch of a transactional id. Nobody else has had the id since it began.
type writer struct {
	*kafka.Transactions
	// name is that of a shared id, and empty for a job's own.
	name string
}

// Step is what one source partition puts in a transaction.
type Step struct {
	// Records are for destinations, and Errors for the errors topic.
	Records, Errors []*kgo.Record
	// FailFast asks for ErrStalled in place of a long wait, during which the records would stay in memory.
	FailFast bool
	// Progress gives the progress after them, with the name of its writer in it. Any goroutine may call it.
	Progress func(writer string) job.Progress
}

// attempt is one try of a Step. A dry run has no Progress.
type attempt struct {
	Step
	session       *Session
	link          *kafka.Link
	progressTopic *progressTopic
	partitions    []kafka.OutputPartition
	// atOnce, unless it is 0, is the most records to write at a time.
	atOnce int

	done      chan error
	abandoned atomic.Bool
	// confirmErr is why the job could not be confirmed as this proxy's.
	confirmErr error
}

// newAttempt refuses a record that fits in no batch, which spares a transaction.
func (s *Session) newAttempt(step Step) (*attempt, kafka.Refusals) {
	made := &attempt{Step: step, session: s, progressTopic: s.committer.progressTopic(), atOnce: s.atOnce}
	limits := map[kafka.OutputPartition]int{}
	for _, record := range step.Records {
		at := partitionOf(record)
		limit, seen := limits[at]
		if !seen {
			limit = s.committer.batchLimit(at.Topic)
			limits[at], made.partitions = limit, append(made.partitions, at)
		}
		if records.BatchBytes(record) > limit {
			return nil, kafka.Refusals{at: kerr.MessageTooLarge}
		}
	}
	if len(step.Errors) > 0 {
		made.partitions = append(made.partitions, partitionOf(step.Errors[0]))
	}
	if step.Progress != nil {
		made.partitions = append(made.partitions, kafka.OutputPartition{Topic: made.progressTopic.Name, Partition: job.ProgressPartition(s.member.Job)})
	}
	return made, nil
}

func partitionOf(record *kgo.Record) kafka.OutputPartition {
	return kafka.OutputPartition{Topic: record.Topic, Partition: record.Partition}
}

// write does all but end the transaction, which may be committed only if nothing failed.
func (c *Committer) write(ctx context.Context, w *writer, attempts []*attempt, timeout time.Duration) (refused kafka.Refusals, err error) {
	var partitions []kafka.OutputPartition
	var copies, progress []*kgo.Record
	limits := map[string]int{}
	for _, a := range attempts {
		if partitions = append(partitions, a.partitions...); len(a.Errors) > 0 {
			copies, limits[a.Errors[0].Topic] = append(copies, a.Errors...), a.session.member.ErrorsLimit
		}
		if a.Progress != nil {
			progress, limits[a.progressTopic.Name] = append(progress, job.ProgressRecord(a.progressTopic.Topic, a.session.member.Job, a.Progress(w.name))), a.progressTopic.limit
		}
	}
	brief, cancel := context.WithTimeout(ctx, max(timeout, coordinatorTimeout))
	refused, err = w.Add(brief, partitions)
	if cancel(); err == nil && len(refused) == 0 {
		refused, err = c.writeOutput(ctx, w, attempts, timeout)
	}
	// No policy is to judge these. The progress is last, since its readers wait for the transaction from then on.
	for _, own := range [][]*kgo.Record{copies, progress} {
		if err == nil && len(refused) == 0 {
			refused, err = w.Write(ctx, c.cluster.DirectLink(), own, func(topic string) int { return limits[topic] }, timeout)
		}
	}
	for _, refusal := range refused {
		if kafka.IsFenced(refusal) {
			return nil, refusal // which is no partition's fault
		}
	}
	if err != nil || len(refused) > 0 {
		return refused, err
	}
	return nil, confirm(ctx, w, attempts)
}

// routeOutput is what goes through one link.
type routeOutput struct {
	records []*kgo.Record
	topics  []string
	atOnce  int
}

// writeOutput has the routes write side by side, but in turn where they have a topic in common, for the sake of its sequences.
func (c *Committer) writeOutput(ctx context.Context, w *writer, attempts []*attempt, timeout time.Duration) (all kafka.Refusals, failure error) {
	outputs, topicLocks := map[*kafka.Link]*routeOutput{}, map[string]*sync.Mutex{}
	for _, a := range attempts {
		if len(a.Records) == 0 {
			continue
		}
		out := cmp.Or(outputs[a.link], &routeOutput{atOnce: a.atOnce})
		outputs[a.link], out.records = out, append(out.records, a.Records...)
		for _, at := range a.partitions {
			if at.Topic != a.progressTopic.Name && !slices.Contains(out.topics, at.Topic) {
				out.topics, topicLocks[at.Topic] = append(out.topics, at.Topic), cmp.Or(topicLocks[at.Topic], new(sync.Mutex))
			}
		}
	}
	var writing sync.WaitGroup
	var mu sync.Mutex
	var failed atomic.Bool
	all = kafka.Refusals{}
	for link, out := range outputs {
		writing.Go(func() {
			for _, topic := range slices.Sorted(slices.Values(out.topics)) {
				topicLocks[topic].Lock()
				defer topicLocks[topic].Unlock()
			}
			for some := range slices.Chunk(out.records, cmp.Or(out.atOnce, len(out.records))) {
				if failed.Load() {
					return
				}
				if refused, err := w.Write(ctx, link, some, c.batchLimit, timeout); err != nil || len(refused) > 0 {
					failed.Store(true)
					mu.Lock()
					maps.Copy(all, refused)
					failure = cmp.Or(failure, err)
					mu.Unlock()
				}
			}
		})
	}
	writing.Wait()
	return all, failure
}

// confirm comes after the progress is in the log, where any later owner will wait for its outcome.
func confirm(ctx context.Context, w *writer, attempts []*attempt) error {
	ctx, cancel := context.WithTimeout(ctx, coordinatorTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for _, a := range attempts {
		if a.Progress != nil && a.session.lastWriter != w {
			asking.Go(func() { a.confirmErr = a.session.member.Ownership.Confirm(ctx) })
		}
	}
	asking.Wait()
	if slices.ContainsFunc(attempts, func(a *attempt) bool { return a.confirmErr != nil || a.abandoned.Load() }) {
		return errAbandoned
	}
	return nil
}

func (w *writer) commit(ctx context.Context, attempts []*attempt) error {
	if err := w.Commit(ctx); err != nil {
		return err
	}
	for _, a := range attempts {
		a.session.lastWriter = w
	}
	return nil
}
