package routing

import (
	"slices"
	"strings"

	"penstock/internal/leased"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// Env is what the rest of the config means for routes.
type Env struct {
	Rulesets    ruleset.Provider
	Leases      leased.Rules
	HasRegistry bool
	Derivations []Derivation

	claims map[string]string
	owned  map[string]bool
}

// Derivation says that another feature writes to a topic of its own what it reads from others.
type Derivation struct {
	From setting.Pattern
	To   string
}

// Compile fills in defaults, and reports the first mistake under its index.
func Compile(configs []Config, env Env) (routes []*Route, _ error) {
	env.claims, env.owned = env.Leases.ClaimTargets(), map[string]bool{}
	for _, derivation := range env.Derivations {
		env.owned[derivation.To] = true
	}
	for i := range configs {
		c := &configs[i]
		err := c.validate(env.HasRegistry)
		switch {
		case err != nil:
		case slices.ContainsFunc(configs[:i], func(other Config) bool { return other.Name == c.Name }):
			err = setting.Invalid("name", "%q names an earlier route too", c.Name)
		case env.owned[c.ErrorsTopic()] || env.claims[c.ErrorsTopic()] != "":
			err = setting.Invalid("name", "the route needs the topic %s, which a table, a queue or a claim has; choose another name", c.ErrorsTopic())
		case env.claims[c.Source] != "":
			err = setting.Invalid("source", "%s is a claim topic, which stays empty; name %s", c.Source, env.claims[c.Source])
		}
		if env.owned[c.ErrorsTopic()] = true; err != nil {
			return nil, setting.Under(err, i)
		}
	}
	for i := range configs {
		route, err := configs[i].compile(&env)
		if err != nil {
			return nil, setting.Under(err, i)
		}
		routes = append(routes, route)
	}
	for i, route := range routes {
		if path := env.loop(route, routes); path != nil {
			return nil, setting.Under(setting.Invalid("source", "the route would feed itself, by way of %s; change a destination, or narrow its allow", strings.Join(path, " → ")), i)
		}
	}
	return routes, nil
}

// loop gives the topics by which a route's output could come back to its source, or nil.
func (e *Env) loop(start *Route, routes []*Route) []string {
	seen := map[setting.Pattern]bool{}
	var follow func(written []setting.Pattern, path []string) []string
	follow = func(written []setting.Pattern, path []string) []string {
		for _, topic := range written {
			if seen[topic] {
				continue
			}
			seen[topic] = true
			further := append(slices.Clip(path), string(topic))
			if e.reaches(topic, setting.Pattern(start.Source)) {
				return further
			}
			if found := follow(e.writtenFrom(topic, routes), further); found != nil {
				return found
			}
		}
		return nil
	}
	return follow(start.Writes(), []string{start.Source})
}

func (e *Env) writtenFrom(topic setting.Pattern, routes []*Route) (written []setting.Pattern) {
	for _, route := range routes {
		if e.reaches(topic, setting.Pattern(route.Source)) {
			written = append(written, route.Writes()...)
		}
	}
	for _, derivation := range e.Derivations {
		if e.reaches(topic, derivation.From) {
			written = append(written, setting.Pattern(derivation.To))
		}
	}
	return written
}

// reaches reports whether a write to one pattern may be read by another. No glob takes in an owned topic.
func (e *Env) reaches(written, read setting.Pattern) bool {
	return written == read || !e.owned[string(written)] && !e.owned[string(read)] && overlap(string(written), string(read))
}

// overlap reports whether some name matches both globs.
func overlap(a, b string) bool {
	// meets[i][j] is about a[i:] and b[j:].
	meets := make([][]bool, len(a)+1)
	for i := len(a); i >= 0; i-- {
		meets[i] = make([]bool, len(b)+1)
		for j := len(b); j >= 0; j-- {
			moreA, moreB := i < len(a), j < len(b)
			switch {
			case moreA && a[i] == '*' || moreB && b[j] == '*':
				meets[i][j] = moreA && meets[i+1][j] || moreB && meets[i][j+1]
			case moreA && moreB:
				meets[i][j] = (a[i] == b[j] || a[i] == '?' || b[j] == '?') && meets[i+1][j+1]
			default:
				meets[i][j] = moreA == moreB
			}
		}
	}
	return meets[0][0]
}
