// Package draft makes a table's rows under another definition, beside the table and without
// writing to it, and works out how the two differ. A Draft belongs to one goroutine at a time.
package draft

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/sourced"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/maintain/worker"
)

const (
	// A draft is near enough to the sources' end once a round takes no longer than nearTime, or after maxRounds.
	nearTime, maxRounds = 250 * time.Millisecond, 10
	// budgetMargin is the part of the shared budget that a draft leaves, so that it never stops a table.
	budgetMargin = 16
)

// Config says what to make.
type Config struct {
	Spec job.Spec
	// Previous is the progress of the table's present build.
	Previous job.Progress
	// Earlier is that build's definition, if it is known and is no view.
	Table, Earlier *define.Table
	Jobs           *job.Runner
	Cluster        *kafka.Client
	Budget         *index.Budget
	// NewRun and OpenView are those of the table's maintainer.
	NewRun   func(context.Context, *define.Table, *job.Session) *worker.Run
	OpenView func(context.Context, *worker.Run) (job.Worker, error)
	// Tell hears what holds the draft up.
	Tell func(error)
}

// Draft is a table's rows as they would be.
type Draft struct {
	Config
	Job *job.Draft

	change  define.Change
	run     *worker.Run
	step    job.Worker
	sourced *sourced.Draft // nil for a view
	rows    rows
	present present
	byTag   map[string]int
	// movedRows is set once rows have been carried to other keys.
	movedRows bool
	// stores are counted together in memory.
	stores []state.Store
	memory *worker.Memory
	end    context.CancelFunc
}

// Make returns once the draft is near to the sources' end. The caller closes it.
func Make(ctx context.Context, config Config) (*Draft, error) {
	d, err := newDraft(ctx, config)
	if err != nil {
		return nil, err
	}
	ctx, d.end = context.WithCancel(ctx)
	err = d.open(ctx)
	for round := 0; err == nil; round++ {
		began := time.Now()
		if err = d.CatchUp(ctx); err == nil && (time.Since(began) < nearTime || round == maxRounds) {
			return d, nil
		}
	}
	d.Close()
	return nil, err
}

func newDraft(ctx context.Context, config Config) (_ *Draft, err error) {
	d := &Draft{Config: config, change: config.Table.ChangeFrom(config.Previous.Revision), byTag: map[string]int{}}
	if d.Job, err = d.Jobs.NewDraft(ctx, d.Spec, d, d.Tell); err != nil {
		return nil, err
	}
	for i, source := range d.Job.Sources {
		d.byTag[applied.Tag(source.ID)] = i
	}
	return d, nil
}

func (d *Draft) open(ctx context.Context) (err error) {
	table := *d.Table
	table.Conflate = 0
	d.run = d.NewRun(ctx, &table, d.Job.Session)
	// It holds the new rows, and may hold the old ones too.
	d.memory = worker.NewMemory(ctx, 2*min(table.MaxMemoryBytes, 1<<60), d.Budget)
	var covered state.Store
	for _, store := range []*state.Store{&d.rows.store, &d.present.store, &covered} {
		if *store, err = d.run.OpenScratch(); err != nil {
			return err
		}
		d.stores = append(d.stores, *store)
	}
	if table.Kind == define.View {
		d.step, err = d.OpenView(ctx, d.run)
	} else if d.sourced, err = sourced.OpenDraft(ctx, d.run, d.Previous, covered); err == nil {
		d.step = d.sourced.Step
	}
	if err != nil {
		return err
	}
	return d.carry(ctx)
}

// CatchUp takes in what has been written to the sources, and to the table.
func (d *Draft) CatchUp(ctx context.Context) error {
	if err := d.Job.CatchUp(ctx, d.step); err != nil {
		return err
	}
	return d.Job.ScanOutput(ctx, d.present.next, func(record *kgo.Record) error {
		d.notePresent(record, nil)
		return d.check()
	})
}

// Close frees all that it holds.
func (d *Draft) Close() {
	d.end()
	d.Job.Close()
}

// check counts the stores, and gives the failure of any.
func (d *Draft) check() (err error) {
	bytes := int64(d.rows.rejectedBytes)
	for _, store := range d.stores {
		bytes, err = bytes+store.Bytes(), cmp.Or(err, store.Err())
	}
	switch limit := d.Budget.Limit(); {
	case err != nil:
		return err
	case bytes/2 > d.Table.MaxMemoryBytes:
		return job.Stopped(fmt.Errorf("the new rows need more than max_memory_bytes (%d); raise the table's limit", d.Table.MaxMemoryBytes))
	case d.Budget.Used() > limit-limit/budgetMargin:
		return job.Stopped(fmt.Errorf("sow_limits.max_memory_bytes (%d) leaves no room for the new rows beside the old; raise it and reload", limit))
	}
	return d.memory.Set(bytes)
}
