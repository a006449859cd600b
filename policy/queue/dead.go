package queue

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// DeadLetters visits the dead letters, oldest first and from an id on, until visit
// returns false. A letter's id is its offset in the dead-letter topic.
func (m *Manager) DeadLetters(ctx context.Context, group string, from int64, visit func(letter groups.Message, reason string) bool) error {
	q, err := m.need(group)
	if err != nil {
		return err
	}
	state, err := q.current(ctx)
	if err != nil || state.Dead.Count == 0 {
		return err
	}
	log, err := q.survey(ctx, q.Dead, state)
	for next := max(from, state.Dead.Next); err == nil; {
		var records []*kgo.Record
		if records, err = log.Next(ctx, m.deps.Cluster, 0, next); len(records) == 0 {
			break
		}
		for _, record := range records {
			if next = record.Offset + 1; stored.Covers(state.Dead.Gone, record.Offset) {
				continue
			}
			item, err := stored.ReadDeadLetter(record)
			if err != nil || !visit(q.message(strconv.FormatInt(record.Offset, 10), item), *item.DeadReason) {
				return err
			}
		}
	}
	return err
}

// Sweep takes out the dead letters with the given ids, or with nil all that there
// are now, and counts them. If redrive is set they go back into this queue as new.
func (m *Manager) Sweep(ctx context.Context, group string, redrive bool, ids []int64) (int64, error) {
	q, err := m.need(group)
	if err != nil {
		return 0, err
	}
	state, err := q.sync(ctx, nil)
	if err != nil {
		return 0, fmt.Errorf("nothing was changed: %w", err)
	}
	log, err := q.survey(ctx, q.Dead, state)
	if err != nil {
		return 0, err
	}
	request := stored.Request{Verb: stored.Purge, ID: rand.Text()[:16], Offsets: ids, Below: log.Ends[0]}
	if redrive {
		request.Verb = stored.Redrive
	}
	var sweep stored.Removal
	_, err = q.ask(ctx, request, func(state stored.State, _ int64) bool {
		if at := slices.IndexFunc(state.Dead.Removals, func(s stored.Removal) bool { return s.ID == request.ID }); at >= 0 {
			sweep = state.Dead.Removals[at]
		}
		return sweep.Done
	})
	switch {
	case err != nil:
		return 0, fmt.Errorf("%d letters were taken out, and the rest may yet be: %w", sweep.Count, err)
	case sweep.Error != "":
		return 0, groups.Refuse(groups.Conflict, "%d letters were taken out, and no more: %s", sweep.Count, sweep.Error)
	}
	return sweep.Count, nil
}
