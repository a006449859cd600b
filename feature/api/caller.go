package api

import (
	"slices"
	"strconv"

	"penstock/internal/leased"
	"penstock/internal/setting"
)

// A Caller is the holder of one of admin.tokens, or of Kafka credentials.
type Caller struct {
	// Name is the token's, or a principal such as User:alice.
	Name string
	// Admin is false for a token that may only read.
	Admin bool
	// Topics holds the caller to these names or globs. Nil means every topic.
	Topics []setting.Pattern
	// Kafka is set for a caller with Kafka credentials. That one is no Admin and covers
	// no topic: only the methods of its Call, which ask the broker, grant it anything.
	Kafka Login
}

// KafkaCaller is a principal that has logged in to a broker.
func KafkaCaller(principal string, login Login) *Caller {
	return &Caller{Name: principal, Topics: []setting.Pattern{}, Kafka: login}
}

// Principal is the caller as filters and leases know it.
func (c *Caller) Principal() string {
	if c.Kafka != nil {
		return c.Name
	}
	return leased.TokenPrefix + c.Name
}

// String names the caller in a sentence.
func (c *Caller) String() string {
	if c.Kafka != nil {
		return c.Name
	}
	return "the token " + strconv.Quote(c.Name)
}

// Covers reports whether the caller has rights on a topic.
func (c *Caller) Covers(topic string) bool {
	return c.Topics == nil || slices.ContainsFunc(c.Topics, func(p setting.Pattern) bool { return p.Match(topic) })
}

// CoversPattern reports whether the token covers every topic that a name or a
// glob can match. Only a * of the token's can stand for the glob's wildcards.
func (c *Caller) CoversPattern(wanted setting.Pattern) bool {
	return c.Topics == nil || slices.ContainsFunc(c.Topics, func(own setting.Pattern) bool { return own.Covers(wanted) })
}

// CoversAll reports whether the caller has rights on every topic.
func (c *Caller) CoversAll() bool { return c.Topics == nil || slices.Contains(c.Topics, "*") }
