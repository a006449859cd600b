// Package catalog owns the subscriptions that are in force: those of the config file,
// and those that were defined at run time, which the control log holds.
// A Catalog is safe for any goroutine.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/setting"
	"penstock/internal/wake"
)

// maxDefined bounds the rules that are defined at run time, which every proxy holds.
const maxDefined = 1024

// Definitions has the rules that were defined at run time, by group.
func Definitions() control.Collection[json.RawMessage] {
	return control.Collection[json.RawMessage]{Prefix: "group/rule/", Format: 1}
}

// Revision has one value, which every definition changes. So two that are each
// valid cannot pass each other.
func Revision() control.Collection[int64] {
	return control.Collection[int64]{Prefix: "group/rules", Format: 1}
}

// Snapshot is the rules in force at one moment. It is read-only.
type Snapshot struct {
	configured subscriptions.Config
	// Rules has the config file's, and then those that were defined at run time.
	Rules subscriptions.Config
	// Unusable says why a group's stored rule does not apply. Such a group takes no member.
	Unusable map[string]error
}

// Catalog follows the config and the control log.
type Catalog struct {
	// ValidateQueue does for the keys of a queue what Rule.Validate does for the rest. Set it while features are made.
	ValidateQueue func(rule *subscriptions.Rule, earlier subscriptions.Config) error
	// Replaced is sent after each new Snapshot, for one receiver.
	Replaced wake.Signal

	log       *control.Log
	current   atomic.Pointer[Snapshot]
	mu        sync.Mutex
	followers []func(*Snapshot)
}

// New returns a Catalog with no rules. It does no I/O.
func New(log *control.Log) *Catalog {
	c := &Catalog{log: log, Replaced: wake.New()}
	c.current.Store(&Snapshot{})
	// This runs before a definer is told that its change was made, so its proxy stays in the control log.
	log.OnChange(func(change control.Change) {
		if change.Touches(Definitions().Prefix) {
			c.mu.Lock()
			c.replace(c.Current().configured)
			c.mu.Unlock()
			log.SetRuntimePolicies("subscriptions", change.State.HasPrefix(Definitions().Prefix))
		}
	})
	return c
}

// Load gives the rules that a config and a state of the control log come to.
func (c *Catalog) Load(configured subscriptions.Config, state *control.State) *Snapshot {
	s := &Snapshot{configured: configured, Rules: slices.Clone(configured), Unusable: map[string]error{}}
	for _, group := range Definitions().Names(state) {
		if configured.Match(group) != nil {
			continue
		}
		var rule subscriptions.Rule
		text, err := Definitions().Get(state, group)
		if err == nil {
			rule, err = subscriptions.ParseRule(*text)
		}
		if err == nil {
			err = c.validate(&rule, s.Rules)
		}
		if err != nil {
			s.Unusable[group] = fmt.Errorf("the group's stored subscription cannot be used: %w", err)
		} else {
			s.Rules = append(s.Rules, rule)
		}
	}
	return s
}

func (c *Catalog) validate(rule *subscriptions.Rule, earlier subscriptions.Config) error {
	if err := rule.Validate(earlier); err != nil || !rule.IsQueue() {
		return err
	}
	return c.ValidateQueue(rule, earlier)
}

// Configure replaces the config file's rules.
func (c *Catalog) Configure(config subscriptions.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(slices.Clone(config))
}

func (c *Catalog) replace(configured subscriptions.Config) {
	next := c.Load(configured, c.log.State())
	// Followers go first, so that whoever finds a rule finds it in force everywhere.
	for _, follow := range c.followers {
		follow(next)
	}
	c.current.Store(next)
	c.Replaced.Send()
}

// Follow has fn called with each later Snapshot. fn must not wait.
func (c *Catalog) Follow(fn func(*Snapshot)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.followers = append(c.followers, fn)
}

// Current gives the rules in force.
func (c *Catalog) Current() *Snapshot { return c.current.Load() }

// Rule returns a group's rule, or nil. The caller must not change it.
func (c *Catalog) Rule(group string) *subscriptions.Rule { return c.Current().Rules.Match(group) }

// Ordered returns the rule of an exclusive or failover group, or nil.
func (c *Catalog) Ordered(group string) *subscriptions.Rule {
	if rule := c.Rule(group); !rule.IsQueue() {
		return rule
	}
	return nil
}

// IsFailover reports whether that is a group's type.
func (c *Catalog) IsFailover(group string) bool {
	rule := c.Rule(group)
	return rule != nil && rule.Type == subscriptions.Failover
}

// Configured reports whether a group's rule is in the config file.
func (c *Catalog) Configured(group string) bool { return c.Current().configured.Match(group) != nil }

// Define gives a group a type on every proxy, if approve accepts the rule with its defaults filled in.
func (c *Catalog) Define(ctx context.Context, rule subscriptions.Rule, approve func(subscriptions.Rule) error) error {
	if rule.Group.IsGlob() {
		return groups.Refuse(groups.Invalid, "a group whose id holds * or ? can be given a type only in the config file")
	}
	return c.edit(ctx, string(rule.Group), func(others subscriptions.Config) (*json.RawMessage, error) {
		if len(others) >= maxDefined+len(c.Current().configured) {
			return nil, groups.Refuse(groups.Conflict, "%d subscriptions have been defined at run time, which is the most; delete one", maxDefined)
		}
		if err := c.validate(&rule, others); err != nil {
			return nil, groups.Refuse(groups.Invalid, "%v", setting.Under(err))
		}
		text, err := json.Marshal(rule)
		if err == nil {
			err = approve(rule)
		}
		return new(json.RawMessage(text)), err
	})
}

// Undefine takes away a type that a group was given at run time.
func (c *Catalog) Undefine(ctx context.Context, group string) error {
	if defined, err := Definitions().Get(c.log.State(), group); defined == nil && err == nil {
		return nil
	}
	return c.edit(ctx, group, func(subscriptions.Config) (*json.RawMessage, error) { return nil, nil })
}

func (c *Catalog) edit(ctx context.Context, group string, plan func(others subscriptions.Config) (*json.RawMessage, error)) error {
	return c.log.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		now := c.Load(c.Current().configured, state)
		if rule := now.configured.Match(group); rule != nil {
			return control.Command{}, groups.Refuse(groups.Conflict, "the group has its type from the entry for %q in the config file; change it there", rule.Group)
		}
		text, err := plan(slices.DeleteFunc(now.Rules, func(other subscriptions.Rule) bool { return string(other.Group) == group }))
		return Definitions().Set(state, group, text).And(Revision().Set(state, "", new(state.Next()))), err
	})
}
