package filters

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// Config says what some readers are shown of the topics that it matches.
type Config struct {
	Topic setting.Pattern `yaml:"topic"`
	// Principals is empty for all.
	Principals []setting.Pattern   `yaml:"principals"`
	Filter     Source              `yaml:"filter"`
	Ruleset    *ruleset.ListConfig `yaml:"ruleset"`
	// Format is that of the values, unless the topic is a table's.
	Format       format.Format `yaml:"format"`
	ClientFilter bool          `yaml:"client_filter"`
}

// Source is an expression's text.
type Source string

// UnmarshalText refuses an empty one, which is what a template gives for a value that it lacks, and would show everything.
func (s *Source) UnmarshalText(text []byte) error {
	if *s = Source(text); len(text) == 0 {
		return errors.New("give an expression, or leave the key out to show every record")
	}
	return nil
}

// Entry is a compiled Config.
type Entry struct {
	Config
	// Digest is equal for entries that hide the same from the same readers.
	Digest string

	mask *ruleset.Mask
}

// List is the entries in the order of the config. It is good while its catalog is open.
type List struct {
	Entries []*Entry
	catalog *ruleset.Catalog
}

// Compile fills in defaults, and reports the first mistake under its index.
func Compile(configs []Config, catalog *ruleset.Catalog, hasRegistry bool) (List, error) {
	list := List{catalog: catalog}
	for at := range configs {
		e, err := configs[at].compile(list, hasRegistry)
		if err != nil {
			return List{}, setting.Under(err, at)
		}
		list.Entries = append(list.Entries, e)
	}
	return list, nil
}

func (c *Config) compile(earlier List, hasRegistry bool) (_ *Entry, err error) {
	if err := cmp.Or(
		setting.CheckTopicPattern("topic", c.Topic), setting.Choose("format", &c.Format, format.Formats...),
		c.Format.CheckRegistry("format", hasRegistry), c.checkPrincipals(), c.checkReached(earlier.Entries),
	); err != nil {
		return nil, err
	}
	e, canonical, maskDigest := &Entry{Config: *c}, "", []byte(nil)
	if c.Filter != "" {
		compiled, err := compileFilter("\x00", string(c.Filter)) // no principal's name, so that the digest tells PRINCIPAL() from any
		if err != nil {
			return nil, setting.Under(err, "filter")
		}
		canonical = compiled.String()
	}
	if c.Ruleset != nil {
		if e.mask, err = earlier.catalog.Mask(c.Ruleset); err != nil {
			return nil, err
		}
		maskDigest = e.mask.Digest()
	}
	parts := []any{slices.Sorted(slices.Values(c.Principals)), canonical, c.Format, maskDigest}
	for _, other := range earlier.Entries {
		if other.mayPrecede(e) { // and so take readers from it
			parts = append(parts, other.Topic, slices.Sorted(slices.Values(other.Principals)))
		}
	}
	e.Digest = digest(parts...)
	return e, nil
}

// mayPrecede reports whether some reader of some topic matches both entries.
func (e *Entry) mayPrecede(later *Entry) bool {
	return e.overlaps(later.Topic) && (e.Principals == nil || later.Principals == nil ||
		slices.ContainsFunc(e.Principals, func(p setting.Pattern) bool { return slices.ContainsFunc(later.Principals, p.Overlaps) }))
}

// Warnings names each entry that was perhaps meant only to allow readers' own filters, and frees many readers from a later one.
func (l List) Warnings() (warnings []string) {
	for at, e := range l.Entries {
		if e.Restricts() || !e.ClientFilter || e.Principals != nil && !slices.ContainsFunc(e.Principals, setting.Pattern.IsGlob) {
			continue
		}
		for _, later := range l.Entries[at+1:] {
			if later.Restricts() && e.mayPrecede(later) {
				warnings = append(warnings, fmt.Sprintf("in filters, the entry for %q shows its readers everything, so the later one for %q does not bind them; move it down unless that is meant", e.Topic, later.Topic))
			}
		}
	}
	return warnings
}

// checkPrincipals refuses what would bind nobody, and so show everything.
func (c *Config) checkPrincipals() error {
	if c.Principals != nil && len(c.Principals) == 0 {
		return setting.Invalid("principals", "list some, or leave the key out to bind all")
	}
	for at, p := range c.Principals {
		if !slices.ContainsFunc([]setting.Pattern{"User:*", leased.TokenPrefix + "*", "DelegationToken:*", "Mechanism:*"}, p.Overlaps) {
			return setting.Under(fmt.Errorf("%q matches no principal; begin it with its type, as in \"User:billing\", or \"Token:dashboard\" for an HTTP token", p), "principals", at)
		}
	}
	return nil
}

func (c *Config) checkReached(earlier []*Entry) error {
	for _, other := range earlier {
		missed := func(p setting.Pattern) bool {
			return !slices.ContainsFunc(other.Principals, func(o setting.Pattern) bool { return o.Covers(p) })
		}
		if other.covers(c.Topic) && (other.Principals == nil || c.Principals != nil && !slices.ContainsFunc(c.Principals, missed)) {
			return setting.Invalid("topic", "this entry is never reached, because the one for %q comes first and binds the same readers; move it up, or join the two", other.Topic)
		}
	}
	return nil
}

func compileFilter(principal, source string) (*expr.Expr, error) {
	compiled, err := expr.CompileFor(strings.TrimPrefix(principal, "User:"), source)
	if err == nil && compiled.Uses().Now {
		return nil, errors.New("a filter cannot call NOW(), since a record that it has passed over does not come again")
	}
	return compiled, err
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

// Restricts reports whether the entry keeps anything from its readers.
func (e *Entry) Restricts() bool { return e.Filter != "" || e.mask != nil }

// overlaps leaves the topics of Kafka and of Penstock out of a glob.
func (e *Entry) overlaps(topic setting.Pattern) bool {
	return e.Topic == topic || e.Topic.Overlaps(topic) && !kafka.IsReserved(string(topic))
}

func (e *Entry) covers(topic setting.Pattern) bool { return e.overlaps(topic) && e.Topic.Covers(topic) }

func (e *Entry) binds(principal string) bool {
	return e.Principals == nil || slices.ContainsFunc(e.Principals, func(p setting.Pattern) bool { return p.Match(principal) })
}
