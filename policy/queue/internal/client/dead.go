package client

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
func (c *Client) DeadLetters(ctx context.Context, from int64, visit func(letter groups.Message, reason string) bool) error {
	state, err := c.Current(ctx)
	if err != nil || state.Dead.Count == 0 {
		return err
	}
	log, err := c.DescribeLog(ctx, c.Dead, state)
	for next := max(from, state.Dead.Next); err == nil; {
		var records []*kgo.Record
		if records, err = log.Next(ctx, c.factory.Cluster, 0, next); len(records) == 0 {
			break
		}
		for _, record := range records {
			if next = record.Offset + 1; stored.Covers(state.Dead.Gone, record.Offset) {
				continue
			}
			item, err := stored.ReadDeadLetter(record)
			if err != nil || !visit(c.message(strconv.FormatInt(record.Offset, 10), item), *item.DeadReason) {
				return err
			}
		}
	}
	return err
}

// RemoveDeadLetters takes out the dead letters with the given ids, or with nil all that there
// are now, and counts them. If redrive is set they go back into this queue as new.
func (c *Client) RemoveDeadLetters(ctx context.Context, redrive bool, ids []int64) (int64, error) {
	state, err := c.Sync(ctx, nil)
	if err != nil {
		return 0, fmt.Errorf("nothing was changed: %w", err)
	}
	log, err := c.DescribeLog(ctx, c.Dead, state)
	if err != nil {
		return 0, err
	}
	request := stored.Request{Verb: stored.Purge, ID: rand.Text()[:16], Offsets: ids, Below: log.Ends[0]}
	if redrive {
		request.Verb = stored.Redrive
	}
	var removal stored.Removal
	_, err = c.ask(ctx, request, func(state stored.State, _ int64) bool {
		if at := slices.IndexFunc(state.Dead.Removals, func(s stored.Removal) bool { return s.ID == request.ID }); at >= 0 {
			removal = state.Dead.Removals[at]
		}
		return removal.Done
	})
	switch {
	case err != nil:
		return 0, fmt.Errorf("%d letters were taken out, and the rest may yet be: %w", removal.Count, err)
	case removal.Error != "":
		return 0, groups.Refuse(groups.Conflict, "%d letters were taken out, and no more: %s", removal.Count, removal.Error)
	}
	return removal.Count, nil
}
