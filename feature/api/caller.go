package api

import (
	"slices"
	"strings"

	"penstock/internal/setting"
)

// A Caller is the holder of one of admin.tokens.
type Caller struct {
	Name string
	// Admin is false for a token that may only read.
	Admin bool
	// Topics holds the caller to these names or globs. Nil means every topic.
	Topics []setting.Pattern
}

// Covers reports whether the caller has rights on a topic.
func (c *Caller) Covers(topic string) bool {
	return c.Topics == nil || slices.ContainsFunc(c.Topics, func(p setting.Pattern) bool { return p.Match(topic) })
}

// CoversPattern reports whether the token covers every topic that a name or a
// glob can match. Only a * of the token's can stand for the glob's wildcards.
func (c *Caller) CoversPattern(wanted setting.Pattern) bool {
	return c.Topics == nil || slices.ContainsFunc(c.Topics, func(own setting.Pattern) bool {
		return own == wanted || own.Match(string(wanted)) && (!wanted.IsGlob() || !strings.Contains(string(own), "?"))
	})
}

// CoversAll reports whether the caller has rights on every topic.
func (c *Caller) CoversAll() bool { return c.Topics == nil || slices.Contains(c.Topics, "*") }
