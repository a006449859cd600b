package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
)

const (
	// deliveryPatience is how long a partition may take no write before its sink counts as down.
	deliveryPatience = 10 * time.Second
	// quietTries is how often a step is tried before the job's status shows why.
	quietTries = 4
)

// ErrStalled means that a Heavy step was not tried, since one of its partitions takes no writes. The Session goes on.
var ErrStalled = errors.New("a partition of the output takes no writes")

// Member is one source partition's job.
type Member struct {
	*job.Ownership
	Job       string
	Partition int32
	Links     *Links
	// ErrorsLimit is the largest batch that the errors topic takes.
	ErrorsLimit int
	// WriterOf gives the name that a Step's Progress was given.
	WriterOf func(job.Progress) string
}

// Session is one run of a Member.
type Session struct {
	Member
	// Previous is the progress that the earlier owners left.
	Previous job.Progress

	committer       *Committer
	together, apart *kafka.Link
	// leasing is nil until the partition writes to a leased topic.
	leasing *kafka.Link
	// own is nil after an abort that failed.
	own *writer
	// lastWriter is the one that the stored progress names, and stored is where that is.
	lastWriter *writer
	stored     *progressLog
	atOnce     int
	// wasRefused is from the last transaction that was refused under own.
	wasRefused kafka.Refusals
}

// Open fences every earlier owner, and only then learns where the job stands. The caller closes the Session.
func (c *Committer) Open(life context.Context, member Member) (_ *Session, err error) {
	s := &Session{Member: member, committer: c}
	err = s.InTurn(life, func(ctx context.Context) error {
		if _, err := c.ProgressTopic(ctx); err != nil {
			return err
		}
		return s.openOwn(ctx)
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(life, job.StepTimeout)
	defer cancel()
	c.ids.abortOrphans(life)
	// The first read may trail, but need not wait for the very transaction that is to be aborted.
	// The second names the last writer for good, since no earlier owner can now be confirmed.
	s.Previous, err = c.jobs.Latest(ctx, s.Job)
	for fenced, reads := "", 0; err == nil && (reads == 0 || s.WriterOf(s.Previous) != fenced); reads++ {
		fenced = s.WriterOf(s.Previous)
		if err = c.ids.fence(ctx, fenced); err == nil {
			s.Previous, err = c.jobs.Progress(ctx, s.Job)
		}
	}
	if err != nil {
		return nil, err
	}
	s.together, s.apart, err = s.Links.acquire()
	return s, err
}

// openOwn confirms first, since an id fences in both directions.
func (s *Session) openOwn(ctx context.Context) error {
	if err := s.Confirm(ctx); err != nil {
		return err
	}
	cluster := s.committer.cluster
	transactions, err := cluster.NewTransactions(ctx, cluster.TransactionalID(s.Job))
	if err == nil {
		s.own = &writer{Transactions: transactions}
	}
	return err
}

// Close lets go of the partition's leases.
func (s *Session) Close() {
	if s.Links.release(); s.leasing != nil {
		s.leasing.Close()
	}
}

// ProgressDeleted is closed when the topic that has the last progress is gone. Then only this Session's run knows its place.
func (s *Session) ProgressDeleted() <-chan struct{} { return s.stored.replaced }

// Lease makes the partition a producer of its own, for the rest of the run. A lease goes with a
// transactional id and its connections, and must follow the partition from proxy to proxy.
func (s *Session) Lease() (err error) {
	if s.leasing == nil {
		s.leasing, err = s.Links.New(fmt.Sprint("-", s.Partition))
	}
	return err
}

// ShrinkBatches halves the records that are written at a time, for the rest of the run, after
// so many were too much for one batch. It reports false if they go one by one already.
func (s *Session) ShrinkBatches(tooMany int) bool {
	if s.atOnce == 1 {
		return false
	}
	s.atOnce = max(min(cmp.Or(s.atOnce, tooMany), tooMany)/2, 1)
	return true
}

// Deliver commits a step, unless destinations refuse it. After any other error than ErrStalled, the Session is of no more use.
func (s *Session) Deliver(life context.Context, given Step) (_ kafka.Refusals, err error) {
	ctx, end := job.Outliving(life)
	defer end()
	for tries := 1; life.Err() == nil; tries++ {
		attempt, refused := s.newStep(given)
		if refused != nil {
			return refused, nil
		}
		if troubled, stalled := s.committer.troubleOf(attempt); stalled && given.Heavy {
			return nil, ErrStalled
		} else if troubled || s.leasing != nil || s.atOnce > 0 {
			refused, err = s.writeAlone(ctx, attempt)
		} else {
			attempt.link = s.together
			err = s.committer.submit(ctx, attempt)
		}
		if _, again := errors.AsType[againError](err); !again {
			if err == nil && len(refused) == 0 {
				s.stored = attempt.log
			}
			return refused, err
		}
		if tries >= quietTries {
			_ = s.Stall(life, err) // the loop sees the job's end
		}
	}
	return nil, life.Err()
}

// Rehearse is Deliver in a transaction that is aborted in any case.
func (s *Session) Rehearse(life context.Context, records []*kgo.Record) (kafka.Refusals, error) {
	attempt, refused := s.newStep(Step{Records: records})
	if refused != nil {
		return refused, nil
	}
	ctx, end := job.Outliving(life)
	defer end()
	return s.writeAlone(ctx, attempt)
}

func (s *Session) writeAlone(life context.Context, attempt *step) (refused kafka.Refusals, err error) {
	c, steps := s.committer, []*step{attempt}
	ctx, cancel := context.WithTimeout(life, kafka.TransactionTimeout)
	defer cancel()
	if s.own == nil {
		brief, cancel := context.WithTimeout(ctx, deliveryPatience)
		err = s.openOwn(brief)
		if cancel(); err != nil {
			return s.blameStuckID(attempt, err)
		}
	}
	attempt.link = cmp.Or(s.leasing, s.apart)
	refused, err = c.write(ctx, s.own, steps, deliveryPatience)
	if err == nil && len(refused) == 0 && attempt.Progress != nil {
		c.noteSuccess(attempt)
		return nil, s.own.commit(ctx, steps)
	}
	aborting, cancel := context.WithTimeout(life, coordinatorPatience)
	defer cancel()
	if s.own.Abort(aborting) != nil {
		s.own = nil
	}
	if attempt.Progress != nil && (errors.Is(err, kafka.ErrReplaced) || errors.Is(err, kerr.InvalidProducerIDMapping)) {
		return nil, againError{err}
	} else if err != nil {
		return nil, cmp.Or(attempt.disowned, err)
	}
	if c.noteRefusals(refused); len(refused) > 0 {
		s.wasRefused = refused
	}
	for at, refusal := range refused {
		switch refusal = fmt.Errorf("write to topic %s: %w", at.Topic, refusal); {
		case at.Topic == attempt.log.Name:
			// To end the run would be to forget the place, if that topic was deleted.
			_, err = c.ProgressTopic(ctx)
			return nil, againError{cmp.Or(err, refusal)}
		case len(attempt.Errors) > 0 && at.Topic == attempt.Errors[0].Topic:
			return nil, refusal
		}
	}
	return refused, nil
}

// blameStuckID takes it that the sink is still down, if the last abort is waiting for a partition to take its marker.
func (s *Session) blameStuckID(attempt *step, err error) (kafka.Refusals, error) {
	if len(attempt.Records) == 0 || !errors.Is(err, kerr.ConcurrentTransactions) && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	refused := kafka.Refusals{}
	for _, record := range attempt.Records {
		if at := partitionOf(record); s.wasRefused[at] != nil {
			refused[at] = context.DeadlineExceeded
		}
	}
	if len(refused) == 0 {
		return nil, err
	}
	return refused, nil
}
