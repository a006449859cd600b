// Package maintain is the job that writes a table's topic. It creates the topics, runs the package
// sourced or a view's engine, and changes from one definition to the next. The job runner
// calls it on one goroutine for each table; any goroutine may use a Maintainer.
package maintain

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/sow/internal/define"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
	"penstock/sow/internal/maintain/sourced"
	"penstock/sow/internal/maintain/worker"
)

const retryPause = 50 * time.Millisecond

// Maintainer writes one table.
type Maintainer struct {
	Table    *define.Table
	Cluster  *kafka.Client
	Jobs     *job.Runner
	Registry *format.Registry
	Budget   *index.Budget
	// Disk is nil on a proxy that has no data_dir.
	Disk *disk.Dir
	// Next is set while Table is an earlier definition, which runs until that one has caught up.
	Next *Maintainer
	// Current reports whether Table and Next are still what the proxy is to run, going
	// by the control log and the job's progress as far as they have been read.
	Current func() bool
	// GiveUp has Next take the place of a Table that cannot run.
	GiveUp  func()
	Metrics worker.Metrics

	// dropped says, by id, which of the topics that a glob matches were left behind by a table.
	dropped atomic.Pointer[map[[16]byte]bool]
}

// Spec describes the job.
func (m *Maintainer) Spec() job.Spec {
	spec := job.Spec{
		Name: m.Table.Job(), Revision: m.Table.Revision, Output: m.Table.Name, OtherOutputs: []string{m.Table.Errors}, Prepare: m.createTopicsOrGiveUp, Open: m.open,
		Settings: fmt.Sprint(m.Table.TTL, m.Table.History, m.Table.Conflate, m.Table.MaxMemoryBytes, m.Table.OnDisk, m.Budget.Limit()),
	}
	if m.Next != nil {
		spec.Settings += " next " + m.Next.Table.Revision
	}
	for _, input := range m.Table.Inputs() {
		source := job.Source{Topic: setting.Pattern(input.Name)}
		if input.Maintained() {
			source.Job = input.Job()
		}
		spec.Sources = append(spec.Sources, source)
	}
	if m.Table.Kind == define.Sourced {
		spec.Sources, spec.ByTime = []job.Source{{Topic: m.Table.Source}}, true
		spec.Admits = m.admits
	}
	return spec
}

func (m *Maintainer) createTopicsOrGiveUp(ctx context.Context) error {
	err := m.createTopics(ctx)
	if _, deleted := errors.AsType[*job.DeletedSourceError](err); m.Next != nil && (deleted || errors.Is(err, kerr.TopicAuthorizationFailed)) {
		m.GiveUp()
	}
	return err
}

func (m *Maintainer) createTopics(ctx context.Context) error {
	if source := m.Table.NamedSource(); source != "" {
		if _, err := m.Jobs.EnsureSource(ctx, source); err != nil {
			return err
		}
	}
	var sources []kafka.Topic
	err := kafka.WhileSettling(ctx, func() (err error) {
		sources, err = m.Jobs.Sources(ctx, m.Spec())
		return err
	})
	if err != nil {
		return err
	}
	table := kafka.TopicSpec{Name: m.Table.Name, Require: map[string]string{"cleanup.policy": "compact"}, Prefer: kafka.CopySettings()}
	if m.Table.History > 0 {
		table.Prefer[timestampType], table.Prefer[compactionLag] = appendTime, m.lagSetting()
	}
	if _, err := m.Cluster.Describe(ctx, m.Table.Name); errors.Is(err, kerr.UnknownTopicOrPartition) {
		for _, source := range sources {
			if m.Table.Reads(source.Name) {
				table.Partitions = max(table.Partitions, int32(len(source.Leaders)))
			}
		}
	} else if err != nil {
		return err
	}
	if _, err := m.Cluster.EnsureTopic(ctx, table); err != nil {
		return err
	}
	_, err = m.Cluster.EnsureTopic(ctx, kafka.ErrorsTopicSpec(m.Table.Errors))
	return err
}

func (m *Maintainer) open(ctx context.Context, session *job.Session) (job.Worker, error) {
	// A run under a definition that is about to be replaced would rebuild for nothing.
	if !m.Current() {
		wake.Pause(ctx, retryPause)
		return nil, job.ErrRestart
	}
	if err := m.takeOver(ctx, session); err != nil {
		return nil, err
	}
	delete(session.Notes, changeNote)
	if session.Notes[runningNote] = encodeRunning(m.Table); m.Next != nil {
		return m.openWithChange(ctx, session)
	}
	return m.openWorker(ctx, session)
}

func (m *Maintainer) newRun(ctx context.Context, table *define.Table, session *job.Session, metrics worker.Metrics) *worker.Run {
	return &worker.Run{
		Table: table, Session: session, Cluster: m.Cluster, Registry: m.Registry, Metrics: metrics, Disk: m.Disk,
		Out: worker.NewWriter(table, session, metrics.Rejected), Memory: worker.NewMemory(ctx, table.MaxMemoryBytes, m.Budget),
	}
}

func (m *Maintainer) openWorker(ctx context.Context, session *job.Session) (job.Worker, error) {
	history, run := &historyStart{session: session, began: time.Now()}, m.newRun(ctx, m.Table, session, m.Metrics)
	var err error
	if history.pending, err = m.keepHistory(ctx, run); err != nil {
		return nil, err
	}
	if m.Table.Kind == define.View {
		return openView(ctx, run, history)
	}
	step, err := sourced.Open(ctx, run)
	return func(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
		history.beginStep(in)
		return step(ctx, in)
	}, err
}
