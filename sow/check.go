package sow

import (
	"context"
	"fmt"
	"os"

	"go.uber.org/zap"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/define"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
	"penstock/sow/internal/maintain"
)

// checkChanges reports on each table whose definition in the config is not the one that its rows follow.
func (s *settings) checkChanges(ctx context.Context, cluster *kafka.Client, registry *format.Registry, report func(ok bool, finding string)) {
	tables, _ := define.Compile(s.Tables, nil) // the config is valid
	jobs, budget := job.New(job.Config{Cluster: cluster}), new(index.Budget)
	budget.SetLimit(s.Limits.MaxMemoryBytes)
	for _, t := range tables {
		if !t.Maintained() {
			continue
		}
		switch finding, err := checkChange(ctx, &maintain.Maintainer{Table: t, Cluster: cluster, Jobs: jobs, Registry: registry, Budget: budget}); {
		case err != nil:
			report(false, fmt.Sprintf("the table %s: %v", t.Name, err))
		case finding != "":
			report(true, fmt.Sprintf("the table %s changes, and loses no row: %s", t.Name, finding))
		}
	}
}

// checkChange finds nothing for a table that stays as it is, or for a view, which can always be made again.
// It reads the rows only if some may be lost.
func checkChange(ctx context.Context, m *maintain.Maintainer) (finding string, _ error) {
	t := m.Table
	brief, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	previous, err := m.Jobs.Latest(brief, t.Job())
	if err != nil || previous.Build == "" || t.HasBaseRevision(previous.Revision) || t.Kind == define.View && t.ChangeFrom(previous.Revision).FromView {
		return "", err
	}
	if mayLose, err := m.MayLose(brief, previous); err != nil || !mayLose {
		return "Kafka still has all the records that it was made from", err
	}
	if t.OnDisk {
		// The config's data_dir may be a running proxy's.
		folder, err := os.MkdirTemp("", "penstock-check")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(folder)
		m.Disk = disk.NewDir(folder, zap.NewNop())
	}
	counts, err := m.Preview(ctx)
	if err == nil && counts.Lost > 0 {
		err = fmt.Errorf("%w; the earlier definition would stay in force, until penstock sow rebuild %s --accept-loss", &maintain.LossError{Counts: counts}, t.Name)
	}
	return fmt.Sprintf("of %d rows, %d are changed and %d removed, and %d are added", counts.Rows, counts.Changed, counts.Removed, counts.Added), err
}
