package job

import (
	"context"
	"errors"
	"slices"

	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// Spec defines a job.
type Spec struct {
	// Name is unique among all features' jobs.
	Name string
	// Revision stands for all that shapes the output. When it changes, the job
	// starts again from the beginning of its sources, as it does when Output is
	// deleted and made again, or gains partitions.
	Revision string
	// Settings stands for the rest of what Open depends on. When it changes, the
	// job is opened again and goes on from where it was.
	Settings string
	Sources  []Source
	Output   string
	// OtherOutputs are the further topics that the job writes.
	OtherOutputs []string
	// ByTime merges the partitions of a backlog by timestamp, which is near to the
	// order in which a job that kept up would have met the records.
	ByTime bool
	// Elsewhere means that this proxy cannot run the job. It does not offer to, and may still await it.
	Elsewhere bool
	// Admits, if set, picks from the topics that a glob matches.
	Admits func(ctx context.Context, topics []kafka.Topic) ([]kafka.Topic, error)
	// Prepare, if set, comes first in every run. It creates the job's topics.
	Prepare func(ctx context.Context) error
	// Open comes once every earlier owner is fenced off, so the output that it
	// reads is final. Its Worker is dropped at the first error of any kind, and
	// ctx ends then.
	Open func(ctx context.Context, session *Session) (Worker, error)
	// Drive takes the place of Open for a job that reads at its own pace, and keeps
	// its place in the session's Notes. It runs until an error.
	Drive func(ctx context.Context, session *Session) error
	// Run takes the place of Open for a job that fences and writes by itself, and stores
	// its progress with ProgressRecord. It runs until an error.
	Run func(ctx context.Context, ownership *Ownership) error
}

// Source is one or more topics that a job reads. A topic that is new to the
// job, or was made again, is read from its beginning.
type Source struct {
	// Topic may be a glob, which never matches a topic that Kafka or the proxy owns.
	Topic setting.Pattern
	// Job names the job that writes Topic, if one does.
	Job string
}

func (s Source) isGlob() bool { return s.Topic.IsGlob() }

func sameWork(a, b Spec) bool {
	return a.Name == b.Name && a.Revision == b.Revision && a.Settings == b.Settings && slices.Equal(a.Sources, b.Sources) &&
		a.Output == b.Output && slices.Equal(a.OtherOutputs, b.OtherOutputs)
}

// ErrRestart ends a run that should start again at once. It is no failure.
var ErrRestart = errors.New("the job must start again")

// Stopped marks an error that trying again would not remove. The job rests
// until its Spec changes or it moves to another proxy.
func Stopped(cause error) error { return stoppedError{error: cause} }

// StoppedUntil is Stopped for a cause that may pass. The job also goes on once passed, which is asked every second, is true.
func StoppedUntil(cause error, passed func() bool) error { return stoppedError{cause, passed} }

// HasPassed reports whether the cause of an error from StoppedUntil has.
func HasPassed(err error) bool {
	stopped, _ := errors.AsType[stoppedError](err)
	return stopped.passed != nil && stopped.passed()
}

type stoppedError struct {
	error
	passed func() bool
}

func (e stoppedError) Unwrap() error { return e.error }

// IsStopped reports whether an error is from Stopped.
func IsStopped(err error) bool {
	_, stopped := errors.AsType[stoppedError](err)
	return stopped
}
