package subscription

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

// maxDefined bounds the rules that are defined at run time, which every proxy holds.
const maxDefined = 1024

func definitions() control.Collection[json.RawMessage] {
	return control.Collection[json.RawMessage]{Prefix: "group/rule/", Format: 1}
}

// editions has one value, which every definition changes. So two that are each
// sound cannot pass each other.
func editions() control.Collection[int64] {
	return control.Collection[int64]{Prefix: "group/rules", Format: 1}
}

// ParseRule reads a rule from a JSON object with the keys of the config file.
func ParseRule(text []byte) (rule Rule, _ error) {
	document, err := strict.ParseJSON("the subscription", text)
	if err == nil {
		err = document.Decode(&rule, nil)
	}
	return rule, err
}

// MarshalJSON writes what ParseRule reads.
func (r Rule) MarshalJSON() ([]byte, error) {
	fields := map[string]any{"group": r.Group, "type": r.Type, "enforce": r.enforced()}
	for key, value := range map[string]time.Duration{"ack_timeout": r.AckTimeout, "backoff": r.Backoff, "max_backoff": r.MaxBackoff} {
		if value != 0 {
			fields[key] = value.String()
		}
	}
	if r.Type.IsQueue() {
		fields["source"], fields["queue_topic"], fields["start"] = r.Source, r.QueueTopic, r.Start
		fields["lanes"], fields["max_in_flight"], fields["max_retries"] = r.Lanes, r.MaxInFlight, r.MaxRetries
	}
	return json.Marshal(fields)
}

// rulebook is the rules in force. It is replaced, never changed.
type rulebook struct {
	configured Config
	// all goes on with the rules that were defined at run time.
	all Config
	// unusable says why a group's stored rule does not apply. Such a group takes no member.
	unusable map[string]error
}

func newRulebook(configured Config, state *control.State) *rulebook {
	book := &rulebook{configured: configured, all: slices.Clone(configured), unusable: map[string]error{}}
	for _, group := range definitions().Names(state) {
		if configured.match(group) != nil {
			continue
		}
		var rule Rule
		text, err := definitions().Get(state, group)
		if err == nil {
			rule, err = ParseRule(*text)
		}
		if err == nil {
			err = rule.validate(book.all)
		}
		if err != nil {
			book.unusable[group] = fmt.Errorf("the group's stored subscription cannot be used: %w", err)
		} else {
			book.all = append(book.all, rule)
		}
	}
	return book
}

// Configure replaces the config's rules, for live connections and held joins too.
func (m *Manager) Configure(config Config) {
	m.rewrite(func(*rulebook) Config { return slices.Clone(config) })
}

func (m *Manager) rewrite(configured func(*rulebook) Config) {
	m.rewriting.Lock()
	defer m.rewriting.Unlock()
	book := newRulebook(configured(m.book.Load()), m.log.State())
	for group, err := range book.unusable {
		m.report.write(zap.ErrorLevel, "a subscription is out of service", zap.String("group", group), zap.Error(err))
	}
	m.report.configure(book.all)
	// Followers go first, so that whoever finds a rule finds it in force everywhere.
	for _, follow := range m.followers {
		follow(book.all)
	}
	m.book.Store(book)
	m.reloaded.Send()
}

// Follow has fn called with the rules whenever they may have changed. Call it
// before Configure. fn must not wait.
func (m *Manager) Follow(fn func(Config)) { m.followers = append(m.followers, fn) }

// Rule returns a group's rule, or nil. The caller must not change it.
func (m *Manager) Rule(group string) *Rule { return m.book.Load().all.match(group) }

// Configured reports whether a group's rule is in the config file.
func (m *Manager) Configured(group string) bool { return m.book.Load().configured.match(group) != nil }

// Named lists the groups that a rule names outright.
func (m *Manager) Named() (names []string) {
	for _, rule := range m.book.Load().all {
		if !rule.Group.IsGlob() {
			names = append(names, string(rule.Group))
		}
	}
	return names
}

// ordered returns the rule of an exclusive or failover group, or nil.
func (m *Manager) ordered(group string) *Rule {
	if rule := m.Rule(group); rule != nil && !rule.Type.IsQueue() {
		return rule
	}
	return nil
}

func (m *Manager) isFailover(group string) bool {
	rule := m.Rule(group)
	return rule != nil && rule.Type == Failover
}

// Define gives a group a type on every proxy. approve has the last word on the
// rule, with its defaults filled in.
func (m *Manager) Define(ctx context.Context, rule Rule, approve func(Rule) error) error {
	group := string(rule.Group)
	if rule.Group.IsGlob() {
		return groups.Refuse(groups.Invalid, "a group whose id holds * or ? can be given a type only in the config file")
	}
	return m.editRule(ctx, group, func(others Config) (*json.RawMessage, error) {
		if len(others) >= maxDefined+len(m.book.Load().configured) {
			return nil, groups.Refuse(groups.Conflict, "%d subscriptions have been defined at run time, which is the most; delete one", maxDefined)
		}
		if err := rule.validate(others); err != nil {
			return nil, groups.Refuse(groups.Invalid, "%v", setting.Under(err))
		}
		text, err := json.Marshal(rule)
		if err == nil {
			err = approve(rule)
		}
		return new(json.RawMessage(text)), err
	})
}

// Forget takes away a group's type and its pause.
func (m *Manager) Forget(ctx context.Context, group string) error {
	if defined, err := definitions().Get(m.log.State(), group); defined != nil || err != nil {
		if err := m.editRule(ctx, group, func(Config) (*json.RawMessage, error) { return nil, nil }); err != nil {
			return err
		}
	}
	return m.Resume(ctx, group)
}

func (m *Manager) editRule(ctx context.Context, group string, plan func(others Config) (*json.RawMessage, error)) error {
	return m.log.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		book := newRulebook(m.book.Load().configured, state)
		if rule := book.configured.match(group); rule != nil {
			return control.Command{}, groups.Refuse(groups.Conflict, "the group has its type from the entry for %q in the config file; change it there", rule.Group)
		}
		text, err := plan(slices.DeleteFunc(book.all, func(other Rule) bool { return string(other.Group) == group }))
		return definitions().Set(state, group, text).And(editions().Set(state, "", new(state.Next()))), err
	})
}
