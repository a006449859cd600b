// Package maintain is the job that writes a table's topic, from topics or from
// other tables. The job runner calls it on one goroutine for each table.
package maintain

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
)

// Maintainer writes one table.
type Maintainer struct {
	*define.Table
	Cluster  *kafka.Client
	Jobs     *job.Runner
	Registry *format.Registry
	Budget   *index.Budget
	// Current reports whether the control log, as far as it has been read, still
	// gives the table this revision.
	Current func() bool
	Metrics Metrics

	leftovers leftovers
}

// Spec describes the job.
func (m *Maintainer) Spec() job.Spec {
	spec := job.Spec{
		Name: m.Job(), Revision: m.Revision, Output: m.Name, OtherOutputs: []string{m.Errors}, Prepare: m.createTopics, Open: m.open,
		Settings: fmt.Sprint(m.TTL, m.History, m.Conflate, m.MaxMemoryBytes, m.Budget.Limit()),
	}
	for _, input := range m.Inputs() {
		source := job.Source{Topic: setting.Pattern(input.Name)}
		if input.Maintained() {
			source.Job = input.Job()
		}
		spec.Sources = append(spec.Sources, source)
	}
	if m.Kind == define.Sourced {
		spec.Sources, spec.ByTime = []job.Source{{Topic: m.Source}}, true
		spec.Admits = m.admits
	}
	return spec
}

func (m *Maintainer) createTopics(ctx context.Context) error {
	if m.Kind == define.Sourced && !m.Source.IsGlob() {
		if _, err := m.Jobs.EnsureSource(ctx, string(m.Source)); err != nil {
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
	table := kafka.TopicSpec{Name: m.Name, Require: map[string]string{"cleanup.policy": "compact"}, Prefer: kafka.CopySettings()}
	if m.History > 0 {
		table.Prefer[timestampType], table.Prefer[compactionLag] = appendTime, m.lagSetting()
	}
	if _, err := m.Cluster.Describe(ctx, m.Name); errors.Is(err, kerr.UnknownTopicOrPartition) {
		for _, source := range sources {
			if m.Reads(source.Name) {
				table.Partitions = max(table.Partitions, int32(len(source.Leaders)))
			}
		}
	} else if err != nil {
		return err
	}
	if _, err := m.Cluster.EnsureTopic(ctx, table); err != nil {
		return err
	}
	_, err = m.Cluster.EnsureTopic(ctx, kafka.TopicSpec{
		Name: m.Errors, Partitions: 1, Require: map[string]string{"cleanup.policy": "delete"}, Prefer: kafka.CopySettings(),
	})
	return err
}

func (m *Maintainer) open(ctx context.Context, session *job.Session) (job.Worker, error) {
	// A run under a definition that is about to be replaced would rebuild for nothing.
	if !m.Current() {
		wake.Pause(ctx, retryPause)
		return nil, job.ErrRestart
	}
	r := newRun(ctx, m, session)
	if err := r.takeOver(ctx); err != nil {
		return nil, err
	}
	if err := r.keepHistory(ctx); err != nil {
		return nil, err
	}
	if m.Kind == define.View {
		return r.openView(ctx)
	}
	return r.openSourced(ctx)
}
