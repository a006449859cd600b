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

// writer is one hold on a transactional id. Nobody else has had the id since it began.
type writer struct {
	*kafka.Transactions
	// name is that of a shared id, and empty for a job's own.
	name string
}

// Step is what one source partition puts in a transaction.
type Step struct {
	// Records are for destinations, and Errors for the errors topic.
	Records, Errors []*kgo.Record
	// Heavy asks for ErrStalled in place of a long wait, during which the records would stay in memory.
	Heavy bool
	// Progress gives the progress after them, with the name of its writer in it. Any goroutine may call it.
	Progress func(writer string) job.Progress
}

// step is one attempt at a Step. A rehearsal has no Progress.
type step struct {
	Step
	session    *Session
	link       *kafka.Link
	log        *progressLog
	partitions []kafka.OutputPartition
	// atOnce, unless it is 0, is the most records to write at a time.
	atOnce int

	done      chan error
	abandoned atomic.Bool
	// disowned is why the job could not be confirmed as this proxy's.
	disowned error
}

// newStep refuses a record that fits in no batch, which spares a transaction.
func (s *Session) newStep(given Step) (*step, kafka.Refusals) {
	made := &step{Step: given, session: s, log: s.committer.progressLog(), atOnce: s.atOnce}
	limits := map[kafka.OutputPartition]int{}
	for _, record := range given.Records {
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
	if len(given.Errors) > 0 {
		made.partitions = append(made.partitions, partitionOf(given.Errors[0]))
	}
	if given.Progress != nil {
		made.partitions = append(made.partitions, kafka.OutputPartition{Topic: made.log.Name, Partition: job.ProgressPartition(s.Job)})
	}
	return made, nil
}

func partitionOf(record *kgo.Record) kafka.OutputPartition {
	return kafka.OutputPartition{Topic: record.Topic, Partition: record.Partition}
}

// write does all but end the transaction, which may be committed only if nothing failed.
func (c *Committer) write(ctx context.Context, w *writer, steps []*step, patience time.Duration) (refused kafka.Refusals, err error) {
	var partitions []kafka.OutputPartition
	var copies, progress []*kgo.Record
	limits := map[string]int{}
	for _, s := range steps {
		if partitions = append(partitions, s.partitions...); len(s.Errors) > 0 {
			copies, limits[s.Errors[0].Topic] = append(copies, s.Errors...), s.session.ErrorsLimit
		}
		if s.Progress != nil {
			progress, limits[s.log.Name] = append(progress, job.ProgressRecord(s.log.Topic, s.session.Job, s.Progress(w.name))), s.log.limit
		}
	}
	brief, cancel := context.WithTimeout(ctx, max(patience, coordinatorPatience))
	refused, err = w.Add(brief, partitions)
	if cancel(); err == nil && len(refused) == 0 {
		refused, err = c.writeOutput(ctx, w, steps, patience)
	}
	// No policy is to judge these. The progress is last, since its readers wait for the transaction from then on.
	for _, own := range [][]*kgo.Record{copies, progress} {
		if err == nil && len(refused) == 0 {
			refused, err = w.Write(ctx, c.cluster.DirectLink(), own, func(topic string) int { return limits[topic] }, patience)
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
	return nil, confirm(ctx, w, steps)
}

// routeOutput is what goes through one link.
type routeOutput struct {
	records []*kgo.Record
	topics  []string
	atOnce  int
}

// writeOutput has the routes write side by side, but in turn where they have a topic in common, for the sake of its sequences.
func (c *Committer) writeOutput(ctx context.Context, w *writer, steps []*step, patience time.Duration) (all kafka.Refusals, failure error) {
	outputs, turns := map[*kafka.Link]*routeOutput{}, map[string]*sync.Mutex{}
	for _, s := range steps {
		if len(s.Records) == 0 {
			continue
		}
		out := cmp.Or(outputs[s.link], &routeOutput{atOnce: s.atOnce})
		outputs[s.link], out.records = out, append(out.records, s.Records...)
		for _, at := range s.partitions {
			if at.Topic != s.log.Name && !slices.Contains(out.topics, at.Topic) {
				out.topics, turns[at.Topic] = append(out.topics, at.Topic), cmp.Or(turns[at.Topic], new(sync.Mutex))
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
				turns[topic].Lock()
				defer turns[topic].Unlock()
			}
			for some := range slices.Chunk(out.records, cmp.Or(out.atOnce, len(out.records))) {
				if failed.Load() {
					return
				}
				if refused, err := w.Write(ctx, link, some, c.batchLimit, patience); err != nil || len(refused) > 0 {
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

// confirm comes after the progress is in the log, where any later owner will wait for its fate.
func confirm(ctx context.Context, w *writer, steps []*step) error {
	ctx, cancel := context.WithTimeout(ctx, coordinatorPatience)
	defer cancel()
	var asking sync.WaitGroup
	for _, s := range steps {
		if s.Progress != nil && s.session.lastWriter != w {
			asking.Go(func() { s.disowned = s.session.Confirm(ctx) })
		}
	}
	asking.Wait()
	if slices.ContainsFunc(steps, func(s *step) bool { return s.disowned != nil || s.abandoned.Load() }) {
		return errAbandoned
	}
	return nil
}

func (w *writer) commit(ctx context.Context, steps []*step) error {
	if err := w.Commit(ctx); err != nil {
		return err
	}
	for _, s := range steps {
		s.session.lastWriter = w
	}
	return nil
}
