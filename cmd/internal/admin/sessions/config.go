package sessions

import (
	"slices"
	"strings"

	"penstock/internal/setting"
)

// Config is admin.kafka_callers.
type Config struct {
	// Enabled is true if it is not given.
	Enabled *bool `yaml:"enabled"`
	// Mechanism is the one that passwords log in with. If it is empty, each is tried in turn.
	Mechanism string `yaml:"mechanism"`
	// Operators are the principals whose Alter on the cluster counts. An ACL alone cannot
	// say so, since a cluster that has no ACL on itself may give that right to everybody.
	Operators []setting.Pattern `yaml:"operators"`
}

// On reports whether callers may present Kafka credentials.
func (c Config) On() bool { return c.Enabled == nil || *c.Enabled }

// Validate fills in defaults and reports the first mistake.
func (c *Config) Validate() error {
	c.Enabled = new(c.On())
	if at := slices.IndexFunc(c.Operators, func(p setting.Pattern) bool { return !strings.HasPrefix(string(p), "User:") }); at >= 0 {
		return &setting.Error{Path: []any{"operators", at}, Problem: `give a principal or a glob that begins with "User:", such as "User:ops-*"`}
	}
	if c.Mechanism == "" {
		return nil
	}
	return setting.Choose("mechanism", &c.Mechanism, scram512, scram256, plainText)
}

func (c Config) isOperator(principal string) bool {
	return slices.ContainsFunc(c.Operators, func(p setting.Pattern) bool { return p.Match(principal) })
}
