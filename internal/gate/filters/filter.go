package filters

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/ruleset"
)

// turn is how long Work keeps a worker while others may wait for it.
const turn = 50 * time.Millisecond

var errReloaded = errors.New("the config has just been reloaded, or the proxy is stopping")

// A Filter is what one reader is shown of one topic.
type Filter struct {
	book    *Book
	catalog *ruleset.Catalog
	topic   string
	// policy is tested on the stored record, and own on the masked one.
	policy, own condition
	mask        *ruleset.Mask
	// table has only a Decoder unless isTable.
	table        Table
	isTable      bool
	id, audience string
	counters     counters
}

// condition holds for every record if it has no expression.
type condition struct {
	*expr.Expr
	reads expr.Reads
	uses  expr.Uses
}

func conditionOf(e *expr.Expr) condition { return condition{e, expr.ReadsOf(e), e.Uses()} }

func (r *revision) newFilter(e *Entry, principal, topic string, own *expr.Expr) (*Filter, error) {
	f := &Filter{book: r.book, topic: strings.Clone(topic), own: conditionOf(own), mask: e.mask, counters: r.book.metrics.countersOf(e.Topic)}
	if f.table, f.isTable = r.tables[topic]; !f.isTable {
		f.table.Decoder = format.Decoder{Format: e.Format, Registry: r.book.registry}
	}
	if e.Filter != "" {
		policy, err := compileFilter(principal, string(e.Filter))
		if err != nil {
			return nil, refuse("the filter of %s is wrong for %s: %v", topic, principal, err)
		}
		f.policy, f.audience = conditionOf(policy), digest(policy.String())
	}
	if e.mask != nil { // which keeps from its readers the records that it fails on
		f.catalog, f.audience = r.catalog, digest(f.audience, e.mask.Digest())
	}
	kind := "topic"
	if f.isTable {
		kind = "table"
	}
	f.id = digest(kind, topic, f.audience, own.String(), f.table.Decoder.Format)
	return f, nil
}

// ID is equal for filters that show the same.
func (f *Filter) ID() string { return f.id }

// Audience is equal for readers whose entries allow them the same records. It is empty if they may have all.
func (f *Filter) Audience() string { return f.audience }

// Masks reports whether a record may be shown changed.
func (f *Filter) Masks() bool { return f.mask != nil }

// OnTable reports whether the topic is a table's.
func (f *Filter) OnTable() bool { return f.isTable }

// Conditions are each true of every record that is shown, as it is stored.
func (f *Filter) Conditions() []*expr.Expr {
	all := []*expr.Expr{f.policy.Expr}
	if f.mask == nil {
		all = append(all, f.own.Expr)
	}
	return slices.DeleteFunc(all, func(e *expr.Expr) bool { return e == nil })
}

// Open may fail once the Book's revision has ended. The caller closes the Judge.
func (f *Filter) Open() (*Judge, error) {
	if f.catalog != nil && !f.catalog.Retain() {
		return nil, errReloaded
	}
	j := f.book.judges.Get().(*Judge)
	j.filter, j.opened = f, time.Now()
	return j, nil
}

// Work waits for one of the workers, and lends it a Judge. work should return once that is Tired.
func (f *Filter) Work(ctx context.Context, work func(*Judge) error) error {
	workers := f.book.workers
	if f.table.Decoder.Format.NeedsRegistry() || f.table.Key != nil {
		workers = f.book.registryWorkers
	}
	select {
	case workers <- struct{}{}:
		defer func() { <-workers }()
	case <-ctx.Done():
		return errors.Join(errors.New("the proxy's filters are too busy"), ctx.Err())
	}
	j, err := f.Open()
	if err != nil {
		return err
	}
	defer j.Close()
	return work(j)
}

// evaluate takes a nil Filter.
func (f *Filter) evaluate(ctx context.Context, record *kgo.Record) (ruleset.Evaluation, error) {
	e := ruleset.Evaluation{Hits: []string{}, Verdict: "show", Record: record}
	if f == nil {
		return e, nil
	}
	j := &Judge{filter: f}
	record.Topic = f.topic
	shown, why := j.judge(ctx, record)
	if e = j.masked.Evaluation(shown); shown != nil {
		e.Verdict = "show"
		return e, nil
	} else if isOutage(ctx, why) {
		return e, why
	}
	if e.Verdict, e.Reason, e.Record = "withhold", why.Error(), new(kgo.Record); isHidden(why) {
		e.Verdict = "hide"
	}
	return e, nil
}
