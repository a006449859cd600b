package filters

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/expr"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// Why a reader gets no record of a topic.
var (
	ErrRefused = errors.New("the topic is refused")
	ErrRollout = errors.New("another penstock proxy has a filter for these records that this one lacks; retry until their configs agree")
)

// ShownTopic ends the name of the proxy's own topic in which tables note the keys that filtered readers were shown.
const ShownTopic = "shown"

// ownFilterMark comes between a consumer's name and its own filter, in its client id.
const ownFilterMark = "?filter="

// revision is all that decisions are made from. It never changes, and does no I/O.
type revision struct {
	List
	book    *Book
	tables  map[string]Table
	queues  []string
	sources func(setting.Pattern) []setting.Pattern
	lacking []setting.Pattern

	life context.Context
	end  context.CancelFunc
}

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// binds is false if the reader has every topic whole.
func (r *revision) binds(clientID string) bool {
	return len(r.Entries)+len(r.lacking) > 0 || namesFilter(clientID)
}

// namesFilter finds a misspelt mark too, which must not pass for part of a name.
func namesFilter(clientID string) bool {
	if !strings.ContainsAny(clientID, "?=") {
		return false
	}
	plain := strings.ToLower(strings.ReplaceAll(clientID, " ", ""))
	_, query, _ := strings.Cut(plain, "?")
	return strings.Contains(plain, "?filter") || strings.Contains(plain, "filter=") || strings.Contains(query, "=")
}

// ownFilter gives nil for a reader that has none.
func ownFilter(reader Reader) (*expr.Expr, error) {
	if !namesFilter(reader.ClientID) {
		return nil, nil
	}
	_, source, marked := strings.Cut(reader.ClientID, ownFilterMark)
	if !marked {
		return nil, refuse("the client id seems to name a filter; spell it NAME%sEXPRESSION", ownFilterMark)
	}
	compiled, err := compileFilter(reader.Principal, source)
	if err != nil {
		return nil, refuse("the filter in the client id is wrong: %v", err)
	}
	return compiled, nil
}

func (r *revision) filterFor(reader Reader, topic string) (*Filter, error) {
	if !r.binds(reader.ClientID) {
		return nil, nil
	}
	name := setting.Pattern(topic)
	if len(r.lacking) > 0 && r.lacks(name, map[setting.Pattern]bool{}) {
		return nil, ErrRollout
	}
	if len(r.Entries) > 0 && strings.HasPrefix(topic, kafka.InternalPrefix) && strings.HasSuffix(topic, "."+ShownTopic) {
		return nil, refuse("%s tells which keys other readers were shown", topic)
	}
	own, err := ownFilter(reader)
	if err != nil {
		return nil, err
	}
	e, err := r.entryFor(reader.Principal, name)
	if err != nil {
		return nil, err
	}
	if source := r.restrictedSource(reader.Principal, name, e, map[setting.Pattern]bool{name: true}); source != "" {
		return nil, refuse("%s holds records of %s, which is filtered for %s; to let it in, give %s an entry of its own in filters", topic, source, reader.Principal, topic)
	}
	_, isTable := r.tables[topic]
	switch {
	case own == nil && !e.Restricts():
		return nil, nil
	case slices.Contains(r.queues, topic):
		return nil, refuse("%s is a queue's, and a record that a filter left out would count as done", topic)
	case own != nil && !e.ClientFilter && !isTable:
		return nil, refuse("the client id has a filter, and no entry in filters gives %s client_filter on %s", reader.Principal, topic)
	}
	return r.newFilter(e, reader.Principal, topic, own)
}

// mayBe reports that the entry may be meant for a reader whose principal does not say who it is, such as a delegation token's.
func (e *Entry) mayBe(principal string) bool {
	return e.Restricts() && !strings.HasPrefix(principal, "User:") && !strings.HasPrefix(principal, leased.TokenPrefix)
}

// entryFor gives an empty entry if none applies.
func (r *revision) entryFor(principal string, topic setting.Pattern) (*Entry, error) {
	for _, e := range r.Entries {
		switch {
		case !e.overlaps(topic):
		case e.binds(principal):
			return e, nil
		case e.mayBe(principal):
			return nil, refuse("%s is filtered for some users, and %s may be one of them; log in as a user, or list it in an earlier entry of filters", topic, principal)
		}
	}
	return &Entry{}, nil
}

// restrictedSource finds a source that a copy's entry does not answer for. A glob that matches the source too
// was written for the source's fields, which a view may have renamed or summed.
func (r *revision) restrictedSource(principal string, topic setting.Pattern, e *Entry, seen map[setting.Pattern]bool) setting.Pattern {
	if e.Topic == topic && !topic.IsGlob() {
		return ""
	}
	for _, source := range r.sources(topic) {
		if seen[source] || e.Restricts() && !e.overlaps(source) {
			continue
		}
		if seen[source] = true; r.restricted(principal, source, seen) {
			return source
		}
	}
	return ""
}

// restricted reports whether anything is kept from a principal, in a topic or in any that fits a glob.
func (r *revision) restricted(principal string, topic setting.Pattern, seen map[setting.Pattern]bool) bool {
	for _, e := range r.Entries {
		switch binds := e.binds(principal); {
		case !e.overlaps(topic):
		case binds && e.Restricts(), !binds && e.mayBe(principal):
			return true
		case binds && e.covers(topic):
			return r.restrictedSource(principal, topic, e, seen) != ""
		}
	}
	return r.restrictedSource(principal, topic, &Entry{}, seen) != ""
}

func (r *revision) lacks(topic setting.Pattern, seen map[setting.Pattern]bool) bool {
	if seen[topic] {
		return false
	}
	seen[topic] = true
	return slices.ContainsFunc(r.lacking, func(p setting.Pattern) bool { return (&Entry{Config: Config{Topic: p}}).overlaps(topic) }) ||
		slices.ContainsFunc(r.sources(topic), func(source setting.Pattern) bool { return r.lacks(source, seen) })
}

// Whole gives nil if nothing is kept from a principal in a topic, or in any that fits a glob. Otherwise it is as For's error.
func (b *Book) Whole(principal string, topic setting.Pattern) error {
	switch r := b.current.Load(); {
	case !r.binds(""):
	case r.lacks(topic, map[setting.Pattern]bool{}):
		return ErrRollout
	case r.restricted(principal, topic, map[setting.Pattern]bool{topic: true}):
		return refuse("%s is not shown all of %s", principal, topic)
	}
	return nil
}

// Evaluator shows what a reader would get of each record, and counts nothing.
func (b *Book) Evaluator(reader Reader, topic string) (ruleset.Evaluator, error) {
	f, err := b.For(reader, topic)
	if err != nil {
		return nil, err
	}
	return f.evaluate, nil
}
