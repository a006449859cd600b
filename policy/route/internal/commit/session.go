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
	// deliveryTimeout is how long a partition may take no write before its sink counts as down.
	deliveryTimeout = 10 * time.Second
	// triesBeforeReport is how often a step is tried before the job's status shows why.
	triesBeforeReport = 4
)

// ErrStalled means that a FailFast step was not tried, since one of its partitions takes no writes. The Session goes on.
var ErrStalled = errors.New("a partition of the output takes no writes")

// Member is one source partition's job.
type Member struct {
	Ownership *job.Ownership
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
	// Previous is the progress that the earlier owners left.
	Previous job.Progress

	member                   Member
	committer                *Committer
	sharedLink, isolatedLink *kafka.Link
	// leasing is nil until the partition writes to a leased topic.
	leasing *kafka.Link
	// own is nil after an abort that failed.
	own *writer
	// lastWriter is the one that the stored progress names, and stored is where that is.
	lastWriter *writer
	stored     *progressTopic
	atOnce     int
	// wasRefused is from the last transaction that was refused under the job's own id.
	wasRefused kafka.Refusals
}

// Open fences every earlier owner, and only then learns the job's progress. The caller closes the Session.
func (c *Committer) Open(runCtx context.Context, member Member) (_ *Session, err error) {
	s := &Session{member: member, committer: c}
	err = s.member.Ownership.WithCoordinatorSlot(runCtx, func(ctx context.Context) error {
		if _, err := c.ProgressTopic(ctx); err != nil {
			return err
		}
		return s.openOwn(ctx)
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(runCtx, job.StepTimeout)
	defer cancel()
	c.ids.abortOrphans(runCtx)
	// The first read may trail, but need not wait for the very transaction that is to be aborted.
	// The second names the last writer for good, since no earlier owner can now be confirmed.
	s.Previous, err = c.jobs.Latest(ctx, s.member.Job)
	for fenced, reads := "", 0; err == nil && (reads == 0 || s.member.WriterOf(s.Previous) != fenced); reads++ {
		fenced = s.member.WriterOf(s.Previous)
		if err = c.ids.fence(ctx, fenced); err == nil {
			s.Previous, err = c.jobs.Progress(ctx, s.member.Job)
		}
	}
	if err != nil {
		return nil, err
	}
	s.sharedLink, s.isolatedLink, err = s.member.Links.acquire()
	return s, err
}

// openOwn confirms first, since an id fences in both directions.
func (s *Session) openOwn(ctx context.Context) error {
	if err := s.member.Ownership.Confirm(ctx); err != nil {
		return err
	}
	cluster := s.committer.cluster
	transactions, err := cluster.NewTransactions(ctx, cluster.TransactionalID(s.member.Job))
	if err == nil {
		s.own = &writer{Transactions: transactions}
	}
	return err
}

// Close lets go of the partition's leases.
func (s *Session) Close() {
	if s.member.Links.release(); s.leasing != nil {
		s.leasing.Close()
	}
}

// ProgressDeleted is closed when the topic that has the last progress is gone. Then only this Session's run knows its position.
func (s *Session) ProgressDeleted() <-chan struct{} { return s.stored.replaced }

// Lease makes the partition a producer of its own, for the rest of the run. A lease goes with a
// transactional id and its connections, and must follow the partition from proxy to proxy.
func (s *Session) Lease() (err error) {
	if s.leasing == nil {
		s.leasing, err = s.member.Links.New(fmt.Sprint("-", s.member.Partition))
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
func (s *Session) Deliver(runCtx context.Context, step Step) (_ kafka.Refusals, err error) {
	ctx, end := job.WithGracePeriod(runCtx)
	defer end()
	for tries := 1; runCtx.Err() == nil; tries++ {
		a, refused := s.newAttempt(step)
		if refused != nil {
			return refused, nil
		}
		if isolated, stalled := s.committer.isolationOf(a); stalled && step.FailFast {
			return nil, ErrStalled
		} else if isolated || s.leasing != nil || s.atOnce > 0 {
			refused, err = s.writeAlone(ctx, a)
		} else {
			a.link = s.sharedLink
			err = s.committer.submit(ctx, a)
		}
		if _, again := errors.AsType[retryError](err); !again {
			if err == nil && len(refused) == 0 {
				s.stored = a.progressTopic
			}
			return refused, err
		}
		if tries >= triesBeforeReport {
			_ = s.member.Ownership.Stall(runCtx, err) // the loop sees the job's end
		}
	}
	return nil, runCtx.Err()
}

// DryRun is Deliver in a transaction that is aborted in any case.
func (s *Session) DryRun(runCtx context.Context, records []*kgo.Record) (kafka.Refusals, error) {
	a, refused := s.newAttempt(Step{Records: records})
	if refused != nil {
		return refused, nil
	}
	ctx, end := job.WithGracePeriod(runCtx)
	defer end()
	return s.writeAlone(ctx, a)
}

func (s *Session) writeAlone(runCtx context.Context, a *attempt) (refused kafka.Refusals, err error) {
	c, attempts := s.committer, []*attempt{a}
	ctx, cancel := context.WithTimeout(runCtx, kafka.TransactionTimeout)
	defer cancel()
	if s.own == nil {
		brief, cancel := context.WithTimeout(ctx, deliveryTimeout)
		err = s.openOwn(brief)
		if cancel(); err != nil {
			return s.refusalsOfStuckID(a, err)
		}
	}
	a.link = cmp.Or(s.leasing, s.isolatedLink)
	refused, err = c.write(ctx, s.own, attempts, deliveryTimeout)
	if err == nil && len(refused) == 0 && a.Progress != nil {
		c.noteSuccess(a)
		return nil, s.own.commit(ctx, attempts)
	}
	aborting, cancel := context.WithTimeout(runCtx, coordinatorTimeout)
	defer cancel()
	if s.own.Abort(aborting) != nil {
		s.own = nil
	}
	if a.Progress != nil && (errors.Is(err, kafka.ErrReplaced) || errors.Is(err, kerr.InvalidProducerIDMapping)) {
		return nil, retryError{err}
	} else if err != nil {
		return nil, cmp.Or(a.confirmErr, err)
	}
	if c.noteRefusals(refused); len(refused) > 0 {
		s.wasRefused = refused
	}
	for at, refusal := range refused {
		switch refusal = fmt.Errorf("write to topic %s: %w", at.Topic, refusal); {
		case at.Topic == a.progressTopic.Name:
			// To end the run would be to forget the position, if that topic was deleted.
			_, err = c.ProgressTopic(ctx)
			return nil, retryError{cmp.Or(err, refusal)}
		case len(a.Errors) > 0 && at.Topic == a.Errors[0].Topic:
			return nil, refusal
		}
	}
	return refused, nil
}

// refusalsOfStuckID takes it that the sink is still down, if the last abort is waiting for a partition to take its marker.
func (s *Session) refusalsOfStuckID(a *attempt, err error) (kafka.Refusals, error) {
	if len(a.Records) == 0 || !errors.Is(err, kerr.ConcurrentTransactions) && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	refused := kafka.Refusals{}
	for _, record := range a.Records {
		if at := partitionOf(record); s.wasRefused[at] != nil {
			refused[at] = context.DeadlineExceeded
		}
	}
	if len(refused) == 0 {
		return nil, err
	}
	return refused, nil
}
