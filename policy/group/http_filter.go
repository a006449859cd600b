package group

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/feature/api"
	"penstock/internal/gate/filters"
	"penstock/internal/groups"
	"penstock/internal/headers"
	"penstock/policy/group/internal/directory"
)

// pull gives the caller its batch, as far as the filters let it see. A change of those ends the wait.
func (c *call) pull(g *directory.Group, request groups.Pull) ([]groups.Message, error) {
	topics := request.Topics
	if g.Rule.IsQueue() {
		if topics = []string{g.Queue.Topic}; request.DeadLetters {
			topics = g.Queue.Topics()
		}
	} else if topics == nil {
		topics = g.Topics
	}
	_, stop, err := c.HoldFilters(c.filters, topics...)
	if err != nil {
		return nil, err
	}
	defer stop()
	if g.Rule.IsQueue() {
		if err := c.unrestricted(topics...); err != nil {
			return nil, err
		}
	}
	request.Show = c.show
	messages, err := g.Driver.Pull(c.Request.Context(), g.Group, request)
	if changed, ok := errors.AsType[*api.Problem](context.Cause(c.Request.Context())); ok {
		return nil, changed
	}
	return messages, err
}

// show is a groups.Show. It asks for the filter each time, since a batch that comes again may be of other topics than the call's.
func (c *call) show(ctx context.Context, records []*kgo.Record, visit func(stored, shown *kgo.Record) bool) error {
	filter, err := c.Filter(c.filters, records[0].Topic)
	if err != nil {
		return err
	} else if filter == nil {
		return groups.ShowAll(ctx, records, visit)
	}
	for err == nil && len(records) > 0 {
		err = filter.Work(ctx, func(judge *filters.Judge) error {
			for more := true; more; more = len(records) > 0 && !judge.Tired() {
				stored := records[0]
				shown, err := judge.Show(ctx, stored)
				if err != nil {
					return err
				}
				if shown != nil {
					shown = headers.CloneRecord(shown)
				}
				if records = records[1:]; !visit(stored, shown) {
					records = nil
				}
			}
			return nil
		})
	}
	if err != nil { // its text may be about a hidden record
		return cmp.Or[error](ctx.Err(), api.Refuse(http.StatusServiceUnavailable, "the records cannot be filtered just now, since the schema registry is unavailable or the filter has just changed"))
	}
	return nil
}
