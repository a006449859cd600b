package rules

import "penstock/policy/lease/internal/stored"

// Set is a config's rules, indexed so that names cost one lookup however many there are.
type Set struct {
	All []Rule
	// ByClaimTopic has the rules that name a claim topic.
	ByClaimTopic map[string]*Rule
	// What any of the rules does. Timed is a limit on connections that do not write.
	Enforces, Tries, Timed bool

	names map[string]int
	globs []int
}

// NewSet keeps all. The first rule that matches a topic applies.
func NewSet(all []Rule) *Set {
	s := &Set{All: all, ByClaimTopic: make(map[string]*Rule), names: make(map[string]int)}
	for i, rule := range all {
		s.Enforces, s.Tries = s.Enforces || rule.Enforced, s.Tries || !rule.Enforced
		s.Timed = s.Timed || rule.IdleTimeout > 0 || rule.Mode == stored.ModeWait
		if rule.ClaimTopic != "" {
			s.ByClaimTopic[rule.ClaimTopic] = &all[i]
		}
		if rule.Topic.IsGlob() {
			s.globs = append(s.globs, i)
		} else if _, taken := s.names[string(rule.Topic)]; !taken {
			s.names[string(rule.Topic)] = i
		}
	}
	return s
}

// Match returns the first rule that matches topic, or nil.
func (s *Set) Match(topic string) *Rule {
	named, found := s.names[topic]
	for _, i := range s.globs {
		if found && i > named {
			break
		}
		if s.All[i].Topic.Match(topic) {
			return &s.All[i]
		}
	}
	if found {
		return &s.All[named]
	}
	return nil
}

// Enforced returns topic's rule, or nil if it has none that is enforced.
func (s *Set) Enforced(topic string) *Rule {
	if rule := s.Match(topic); rule != nil && rule.Enforced {
		return rule
	}
	return nil
}

// Making returns the rule that would make a lease on resource, or nil.
func (s *Set) Making(resource stored.Resource) *Rule {
	if rule := s.Match(resource.Topic); rule != nil && rule.makes(resource) {
		return rule
	}
	return nil
}
