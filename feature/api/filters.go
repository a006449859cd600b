package api

import (
	"context"
	"errors"
	"maps"
	"net/http"

	"penstock/internal/gate/filters"
	"penstock/internal/setting"
)

func explainFilter(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, filters.ErrRefused):
		return Refuse(http.StatusForbidden, "%v", err)
	}
	return Refuse(http.StatusServiceUnavailable, "%v", err)
}

// Filter says what the config's filters show the caller of a topic, and is nil for all of it.
func (c *Call) Filter(book *filters.Book, topic string) (*filters.Filter, error) {
	filter, err := book.For(filters.Reader{Principal: c.Caller.Principal()}, topic)
	return filter, explainFilter(err)
}

// Filters is Filter for several topics. It leaves out those that the caller sees whole.
func (c *Call) Filters(book *filters.Book, topics ...string) (byTopic map[string]*filters.Filter, _ error) {
	for _, topic := range topics {
		filter, err := c.Filter(book, topic)
		if err != nil {
			return nil, err
		} else if filter == nil {
			continue
		}
		if byTopic == nil {
			byTopic = map[string]*filters.Filter{}
		}
		byTopic[topic] = filter
	}
	return byTopic, nil
}

// HoldFilters is Filters for a call that may last. Until stop, the request's context ends once the answer would be another.
func (c *Call) HoldFilters(book *filters.Book, topics ...string) (byTopic map[string]*filters.Filter, stop func() bool, err error) {
	revision := book.Revision()
	if byTopic, err = c.Filters(book, topics...); err != nil {
		return nil, nil, err
	}
	ctx, end := context.WithCancelCause(c.Request.Context())
	c.Request = c.Request.WithContext(ctx)
	return byTopic, context.AfterFunc(revision, func() { end(c.awaitOtherFilters(ctx, book, topics, byTopic)) }), nil
}

func (c *Call) awaitOtherFilters(ctx context.Context, book *filters.Book, topics []string, held map[string]*filters.Filter) error {
	for ctx.Err() == nil {
		revision := book.Revision()
		now, err := c.Filters(book, topics...)
		if err != nil {
			return err
		} else if !maps.EqualFunc(now, held, func(a, b *filters.Filter) bool { return a.ID() == b.ID() }) {
			return Refuse(http.StatusServiceUnavailable, "the filter for %s has just changed; ask again", c.Caller)
		}
		select {
		case <-ctx.Done():
		case <-revision.Done():
		}
	}
	return nil
}

// Unrestricted refuses a caller from whom a filter keeps anything in a topic that one of the names or globs may match.
// It is for what would copy, count or quote records with no regard to filters.
func (c *Call) Unrestricted(book *filters.Book, names ...string) error {
	for _, name := range names {
		if err := book.Whole(c.Caller.Principal(), setting.Pattern(name)); err != nil {
			return explainFilter(err)
		}
	}
	return nil
}
