// Package desk is one way in to every kind of group: plain, ordered or a queue.
// It finds which package has a group, checks the caller's rights on the group's
// topics, and words the answers of the API. A Desk is safe for any goroutine.
package desk

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"penstock/internal/control"
	"penstock/internal/gate/fetches"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue"
	"penstock/policy/subscription"
)

const (
	syncWait     = 2 * time.Second
	looksAtATime = 16
)

// Deps is the packages that have the groups.
type Deps struct {
	Cluster       *kafka.Client
	Control       *control.Log
	Groups        *groups.Manager
	Subscriptions *subscription.Manager
	Queues        *queue.Manager
	Fetches       *fetches.Editor
}

// Desk serves the API's calls about groups.
type Desk struct{ deps Deps }

// New does no I/O.
func New(deps Deps) *Desk { return &Desk{deps} }

// Rights refuses a caller that may not act on a group with those topics.
type Rights func(topics ...string) error

// Group is one group, as found for a caller who has rights on it.
type Group struct {
	Deps
	name  string
	found groups.Group
	rule  *subscription.Rule
	// rights applies to further topics that a call names.
	rights Rights
}

// catchUp lets a call see what was defined through another proxy just before.
// Where there is no control log, or it fails, the last state serves.
func (d *Desk) catchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	_, _ = d.deps.Control.Sync(ctx)
}

// Open finds a group, which need not exist. more are topics that the call adds to it.
func (d *Desk) Open(ctx context.Context, name string, rights Rights, more ...string) (*Group, error) {
	d.catchUp(ctx)
	return d.open(ctx, name, rights, more)
}

func (d *Desk) open(ctx context.Context, name string, rights Rights, more []string) (_ *Group, err error) {
	g := &Group{Deps: d.deps, name: name, rule: d.deps.Subscriptions.Rule(name), rights: rights}
	if g.found, err = g.Groups.Look(ctx, name); err != nil {
		return nil, err
	}
	if len(g.topics()) == 0 && (g.rule != nil || len(g.members()) > 0) {
		more = nil // it is somebody's, and naming a topic of one's own must not open it
	}
	return g, rights(slices.Concat(g.topics(), more)...)
}

// OpenToConsume is Open for the frequent calls of a consumer. A queue's topics
// are known without asking Kafka.
func (d *Desk) OpenToConsume(ctx context.Context, name string, rights Rights, more ...string) (*Group, error) {
	g := &Group{Deps: d.deps, name: name, rule: d.deps.Subscriptions.Rule(name), rights: rights}
	if g.isQueue() {
		return g, rights(g.topics()...)
	}
	return d.Open(ctx, name, rights, more...)
}

func (g *Group) isQueue() bool { return g.rule != nil && g.rule.Type.IsQueue() }

// topics has all that a caller needs rights on. A queue's own topics only copy its source.
func (g *Group) topics() []string {
	topics, remains := g.found.Topics(), g.Queues.Remains(g.name)
	if g.isQueue() {
		remains = append([]string{g.rule.Source}, g.rule.Writes()...)
	}
	if remains == nil {
		return topics
	}
	return append(slices.DeleteFunc(topics, func(topic string) bool { return slices.Contains(remains, topic) }), remains[0])
}

// Exists is true for a group that Kafka has, that was created or that a rule names.
func (g *Group) Exists() bool {
	return g.found.State != "" || g.found.Kept || len(g.found.Offsets) > 0 || g.rule != nil && string(g.rule.Group) == g.name ||
		g.Queues.Remains(g.name) != nil || len(g.members()) > 0 || g.Subscriptions.Paused(g.name)
}

// Summary is a group in a list.
type Summary struct {
	Group    string            `json:"group"`
	Type     subscription.Type `json:"type,omitempty"`
	State    string            `json:"state"`
	Protocol string            `json:"protocol,omitempty"`
	Paused   bool              `json:"paused"`
	Members  int               `json:"members"`
	Topics   []string          `json:"topics"`
}

// List gives, by name, the groups that the caller has rights on.
func (d *Desk) List(ctx context.Context, rights Rights) ([]Summary, error) {
	d.catchUp(ctx)
	known, err := d.deps.Groups.List(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.AppendSeq(d.deps.Subscriptions.Named(), maps.Keys(known))
	slices.Sort(names)
	names = slices.Compact(names)
	list := make([]Summary, len(names))
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(looksAtATime)
	for i, name := range names {
		work.Go(func() error {
			g, err := d.open(ctx, name, rights, nil)
			if g != nil && err == nil {
				list[i] = Summary{name, g.kind(), g.state(), g.found.Protocol, g.Subscriptions.Paused(name), len(g.members()), append([]string{}, g.topics()...)}
			} else if g == nil {
				return err
			}
			return nil
		})
	}
	err = work.Wait()
	return slices.DeleteFunc(list, func(s Summary) bool { return s.Topics == nil }), err
}
