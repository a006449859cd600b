// Package directory finds any group for a caller, checks the caller's rights on its
// topics, and has the group's driver describe or change it. A Directory is safe for
// any goroutine, and a Group belongs to one call.
package directory

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"penstock/internal/control"
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
)

const (
	syncWait       = 2 * time.Second
	lookupsAtATime = 16
)

// Directory has no state of its own.
type Directory struct {
	Cluster  *kafka.Client
	Control  *control.Log
	Registry *registry.Registry
}

// Rights refuses a caller that may not act on a group with those topics.
type Rights func(topics ...string) error

// Group is one that its caller has rights on.
type Group struct {
	*registry.Group
	// Driver is the one for its type.
	Driver registry.Driver
	dir    *Directory
}

// catchUp lets a call see what was defined through another proxy just before.
// Where there is no control log, or it fails, the last state serves.
func (d *Directory) catchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	_, _ = d.Control.Sync(ctx)
}

// Open finds a group, which need not exist. more are topics that the call adds to it.
func (d *Directory) Open(ctx context.Context, name string, rights Rights, more ...string) (*Group, error) {
	d.catchUp(ctx)
	g, err := d.lookUp(ctx, name, rights)
	if err != nil {
		return nil, err
	}
	if len(g.Topics) == 0 && (g.Rule != nil || len(g.Members) > 0) {
		more = nil // it is somebody's, and naming a topic of one's own must not open it
	}
	return g, rights(slices.Concat(g.Topics, more)...)
}

// OpenToConsume is Open for the frequent calls of a consumer. Where the rule names
// the group's source, Kafka need not be asked for its topics.
func (d *Directory) OpenToConsume(ctx context.Context, name string, rights Rights, more ...string) (*Group, error) {
	if rule := d.Registry.Catalog.Rule(name); rule != nil && rule.Source != "" {
		g := d.inspect(name, rule, bindings.Group{}, rights)
		return g, rights(g.Topics...)
	}
	return d.Open(ctx, name, rights, more...)
}

func (d *Directory) lookUp(ctx context.Context, name string, rights Rights) (*Group, error) {
	rule := d.Registry.Catalog.Rule(name)
	found, err := d.Registry.Bindings.Describe(ctx, name)
	if err != nil {
		return nil, err
	}
	return d.inspect(name, rule, found, rights), nil
}

func (d *Directory) inspect(name string, rule *subscriptions.Rule, found bindings.Group, rights Rights) *Group {
	g := &registry.Group{Name: name, Rule: rule, Kafka: found, Allow: rights, Members: found.Members, Topics: found.Topics(), Consumed: found.Consumed()}
	if rule != nil {
		g.Type, g.Exists = rule.Type, string(rule.Group) == name
	}
	for _, driver := range d.Registry.Drivers {
		driver.Inspect(g)
	}
	g.Exists = g.Exists || found.State != "" || found.Stored || len(found.Offsets) > 0 || len(g.Members) > 0 || pauses.Paused(d.Control.State(), name)
	return &Group{g, d.Registry.DriverOf(rule), d}
}

// List gives, by name, the groups that the caller has rights on. It looks up only those that choose keeps.
func (d *Directory) List(ctx context.Context, choose func(names []string) ([]string, error), rights Rights) ([]Summary, error) {
	d.catchUp(ctx)
	names, err := d.Registry.Bindings.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, rule := range d.Registry.Catalog.Current().Rules {
		if !rule.Group.IsGlob() {
			names = append(names, string(rule.Group))
		}
	}
	slices.Sort(names)
	if names, err = choose(slices.Compact(names)); err != nil {
		return nil, err
	}
	list := make([]Summary, len(names))
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(lookupsAtATime)
	for i, name := range names {
		work.Go(func() error {
			g, err := d.lookUp(ctx, name, rights)
			if err == nil && rights(g.Topics...) == nil {
				list[i] = Summary{g.heading(), len(g.Members), append([]string{}, g.Topics...), g.AsMembersRead(g.Topics)}
			}
			return err
		})
	}
	err = work.Wait()
	return slices.DeleteFunc(list, func(s Summary) bool { return s.Topics == nil }), err
}
