package define

import (
	"cmp"
	"slices"
	"strings"

	"penstock/internal/format"
	"penstock/internal/setting"
)

// maxChain is the most views between a reader and a topic. A current read
// waits for each of them in turn.
const maxChain = 16

// Compile gives a table for each rule, in the same order. Its error is a
// *setting.Error whose path begins with the place of the rule at fault.
func Compile(rules []Rule, rebuilds map[string]Rebuild) ([]*Table, error) {
	c := compiler{
		rules: rules, rebuilds: rebuilds, places: map[string]int{}, written: map[string]bool{},
		tables: make([]*Table, len(rules)), depths: map[*Table]int{},
	}
	for _, rule := range rules {
		for _, topic := range rule.Writes() {
			c.written[topic] = true
		}
	}
	for i, rule := range rules {
		if err := c.enter(i, rule); err != nil {
			return nil, setting.Under(err, i)
		}
	}
	for i := range rules {
		if err := c.resolve(i, nil); err != nil {
			return nil, err
		}
	}
	return c.tables, nil
}

type compiler struct {
	rules    []Rule
	rebuilds map[string]Rebuild
	places   map[string]int
	written  map[string]bool
	tables   []*Table
	depths   map[*Table]int
}

func (c *compiler) enter(place int, rule Rule) error {
	if err := rule.check(); err != nil {
		return err
	}
	if _, taken := c.places[rule.Name]; taken {
		return setting.Invalid("name", "the table %q is defined twice", rule.Name)
	}
	c.places[rule.Name] = place
	for _, other := range c.rules {
		if written := other.Writes(); len(written) > 0 && written[1] == rule.Name {
			return setting.Invalid("name", "%q is where the table %s puts the records that it cannot use; choose another name", rule.Name, other.Name)
		}
	}
	return nil
}

// resolve compiles a rule after the tables that it reads. waiting holds the
// names of the views that wait for it.
func (c *compiler) resolve(place int, waiting []string) error {
	if c.tables[place] != nil {
		return nil
	}
	rule := c.rules[place]
	waiting = append(slices.Clip(waiting), rule.Name)
	from, err := c.input(place, string(rule.Source), waiting, "source")
	if err != nil {
		return err
	}
	var other *Table
	if rule.Join != nil {
		if other, err = c.input(place, rule.Join.Table, waiting, "join", "table"); err != nil {
			return err
		}
	}
	c.tables[place], err = c.compile(rule, from, other)
	return setting.Under(err, place)
}

// input gives the table that a field of a rule names, or nil if it names none.
func (c *compiler) input(place int, name string, waiting []string, field ...any) (*Table, error) {
	at, defined := c.places[name]
	if !defined {
		return nil, nil
	}
	if start := slices.Index(waiting, name); start >= 0 {
		circle := strings.Join(waiting[start:], " reads ") + " reads " + name
		return nil, setting.Under(&setting.Error{Path: field, Problem: "tables cannot read each other in a circle: " + circle}, place)
	}
	err := c.resolve(at, waiting)
	return c.tables[at], err
}

func (c *compiler) compile(rule Rule, from, other *Table) (*Table, error) {
	rule.MaxMemoryBytes = cmp.Or(rule.MaxMemoryBytes, defaultMaxMemoryBytes)
	t := &Table{
		Kind: InPlace, Name: rule.Name, Source: rule.Source, written: c.written,
		TTL: rule.TTL, History: rule.History, Conflate: rule.Conflate, MaxMemoryBytes: rule.MaxMemoryBytes,
	}
	if rule.Source != "" {
		t.Kind, t.Errors, t.rebuild = Sourced, rule.Name+ErrorsSuffix, c.rebuilds[rule.Name]
	}
	if from != nil && (from.Maintained() || rule.viewKey() != "") {
		t.Kind, t.Rule, t.From = View, rule, from
		if c.depths[t] = 1 + max(c.depths[from], c.depths[other]); c.depths[t] > maxChain {
			return nil, setting.Invalid("source", "at most %d views can build on one another; merge some of them", maxChain)
		}
		return t, c.compileView(t, other)
	}
	if err := setting.Choose("format", &rule.Format, format.Formats...); err != nil {
		return nil, err
	}
	if err := setting.Choose("key_format", &rule.KeyFormat, append([]format.Format{textKeys}, format.Formats...)...); err != nil {
		return nil, err
	}
	// The default stays unwritten, so that a definition can be given to a release that lacks the key.
	if rule.KeyFormat == textKeys {
		rule.KeyFormat = ""
	}
	t.Rule, t.Format, t.KeyFormat = rule, rule.Format, rule.KeyFormat
	return t, c.compileOnTopic(t, from)
}

// compileOnTopic takes the table that indexes the source in place, if any.
func (c *compiler) compileOnTopic(t, inPlace *Table) (err error) {
	rule := t.Rule
	switch key := rule.viewKey(); {
	case key != "":
		return setting.Invalid(key, "only a view has this, and %q is not a table; %s", rule.Source,
			c.suggest(string(rule.Source), "define a table on it, and name that table as the source"))
	case c.written[string(rule.Source)]:
		return setting.Invalid("source", "%q is written by a table's maintainer; name a topic that producers write to", rule.Source)
	case inPlace != nil && inPlace.Format != t.Format:
		return setting.Invalid("format", "the table %s says that this source is %s; write format: %[2]s here too", inPlace.Name, inPlace.Format)
	}
	if t.Key, err = compileKey(rule.Key); err != nil {
		return setting.Under(err, "key")
	}
	if rule.Version != "" {
		if t.Version, err = compileTimeless(rule.Version); err != nil {
			return setting.Under(err, "version")
		}
	}
	t.revise(nil)
	return nil
}

// suggest names the table that was probably meant: one that is made from the
// name, or spelled almost like it.
func (c *compiler) suggest(name, otherwise string) string {
	var names []string
	for _, rule := range c.rules {
		if string(rule.Source) == name && rule.viewKey() == "" {
			return "did you mean " + rule.Name + ", which is made from it?"
		}
		names = append(names, rule.Name)
	}
	if near := setting.Nearest(name, names); near != "" {
		return "did you mean " + near + "?"
	}
	return otherwise
}
