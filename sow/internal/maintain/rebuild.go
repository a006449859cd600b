package maintain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/backoff"
	"penstock/internal/job"
	"penstock/sow/internal/define"
)

const inputWait = 5 * time.Second

// takeOver returns nil once the session may write to the table as it is.
func (m *Maintainer) takeOver(ctx context.Context, s *job.Session) error {
	// The old rows stay for as long as an input cannot give new ones.
	if err := m.awaitInputs(ctx, func(cause error) { _ = s.Stall(ctx, cause) }); err != nil {
		return err
	}
	before := s.Previous
	if before.Format != 0 && !s.Rebuild {
		return nil
	}
	if !before.Wrote(s.Output) {
		_, err := s.Scan(ctx, s.Output, func(*kgo.Record) error {
			return fmt.Errorf("topic %s holds records that this table's maintainer did not write; name the table differently, or delete the topic on the broker", m.Table.Name)
		})
		return err
	}
	switch {
	case before.OutputPartitions != len(s.Output.Leaders): // keys move to other partitions
	case m.Table.Kind == define.View && before.Build != "" && before.Notes[runningNote] == encodeRunning(m.Table):
		s.Continue() // only the tables beneath it have changed
		return nil
	case m.Table.Kind == define.View && (m.Table.ChangeFrom(before.Revision).FromView || before.Build == ""):
		return nil // a view always begins by writing the differences
	case s.Lost && m.Table.HasBaseRevision(before.Revision):
		// The rows are right as they are, and say what they were made from.
		if trimmed, err := m.MayLose(ctx, before); err != nil {
			return err
		} else if trimmed {
			s.Continue()
			return nil
		}
	}
	// There is no earlier definition to run meanwhile.
	d, err := m.prepare(ctx, before, s.Report)
	if err == nil {
		defer d.Close()
		err = m.adopt(ctx, s, d)
	}
	if loss, lossy := errors.AsType[*LossError](err); lossy {
		return fmt.Errorf("%w; restore the definition (%s), or run penstock sow rebuild %s --accept-loss", loss, before.Revision, m.Table.Name)
	}
	return err
}

func (m *Maintainer) awaitInputs(ctx context.Context, tell func(error)) error {
	for _, input := range m.Table.Inputs() {
		if !input.Maintained() {
			continue
		}
		for range (backoff.Policy{First: retryPause, Max: time.Second}).Attempts(ctx) {
			brief, cancel := context.WithTimeout(ctx, inputWait)
			err := m.awaitBuilt(brief, input)
			if cancel(); err == nil {
				break
			}
			if failure := m.Jobs.StatusOf(input.Job()).Error; failure != "" {
				tell(fmt.Errorf("it waits for the table %s: %s", input.Name, failure))
			}
		}
	}
	return ctx.Err()
}
