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

// Compile gives a table for each definition, in the same order. Its error is a
// *setting.Error whose path begins with the position of the definition at fault.
func Compile(defs []Definition, rebuilds map[string]Rebuild) ([]*Table, error) {
	c := compiler{
		defs: defs, rebuilds: rebuilds, positions: map[string]int{}, written: map[string]bool{},
		tables: make([]*Table, len(defs)), depths: map[*Table]int{},
	}
	for _, def := range defs {
		for _, topic := range def.Writes() {
			c.written[topic] = true
		}
	}
	for i, def := range defs {
		if err := c.register(i, def); err != nil {
			return nil, setting.Under(err, i)
		}
	}
	for i := range defs {
		if err := c.resolve(i, nil); err != nil {
			return nil, err
		}
	}
	return c.tables, nil
}

type compiler struct {
	defs      []Definition
	rebuilds  map[string]Rebuild
	positions map[string]int
	written   map[string]bool
	tables    []*Table
	depths    map[*Table]int
}

func (c *compiler) register(position int, def Definition) error {
	if err := def.check(); err != nil {
		return err
	}
	if _, taken := c.positions[def.Name]; taken {
		return setting.Invalid("name", "the table %q is defined twice", def.Name)
	}
	c.positions[def.Name] = position
	for _, other := range c.defs {
		if written := other.Writes(); len(written) > 0 && written[1] == def.Name {
			return setting.Invalid("name", "%q is where the table %s puts the records that it cannot use; choose another name", def.Name, other.Name)
		}
	}
	return nil
}

// resolve compiles a definition after the tables that it reads. waiting holds the
// names of the views that wait for it.
func (c *compiler) resolve(position int, waiting []string) error {
	if c.tables[position] != nil {
		return nil
	}
	def := c.defs[position]
	waiting = append(slices.Clip(waiting), def.Name)
	from, err := c.input(position, string(def.Source), waiting, "source")
	if err != nil {
		return err
	}
	joined := make([]*Table, len(def.Joins))
	for i, join := range def.Joins {
		if joined[i], err = c.input(position, join.Table, waiting, append(def.Joins.path(i), "table")...); err != nil {
			return err
		}
	}
	c.tables[position], err = c.compile(def, from, joined)
	return setting.Under(err, position)
}

// input gives the table that a field of a definition names, or nil if it names none.
func (c *compiler) input(position int, name string, waiting []string, field ...any) (*Table, error) {
	at, defined := c.positions[name]
	if !defined {
		return nil, nil
	}
	if start := slices.Index(waiting, name); start >= 0 {
		circle := strings.Join(waiting[start:], " reads ") + " reads " + name
		return nil, setting.Under(&setting.Error{Path: field, Problem: "tables cannot read each other in a circle: " + circle}, position)
	}
	err := c.resolve(at, waiting)
	return c.tables[at], err
}

func (c *compiler) compile(def Definition, from *Table, joined []*Table) (*Table, error) {
	def.MaxMemoryBytes = cmp.Or(def.MaxMemoryBytes, defaultMaxMemoryBytes)
	if err := setting.Choose("storage", &def.Storage, Memory, Disk); err != nil {
		return nil, err
	} else if def.Storage == Memory {
		def.Storage = ""
	}
	indexes, err := compileIndexes(def.Index)
	if err != nil {
		return nil, setting.Under(err, "index")
	}
	t := &Table{
		Kind: InPlace, Name: def.Name, Source: def.Source, written: c.written, Indexes: indexes, OnDisk: def.Storage == Disk,
		TTL: def.TTL, History: def.History, Conflate: def.Conflate, MaxMemoryBytes: def.MaxMemoryBytes,
	}
	if def.Source != "" {
		t.Kind, t.Errors, t.rebuild = Sourced, def.Name+ErrorsSuffix, c.rebuilds[def.Name]
	}
	if from != nil && (from.Maintained() || def.viewKey() != "") {
		t.Kind, t.Definition, t.From = View, def, from
		for _, input := range append(joined, from) {
			c.depths[t] = max(c.depths[t], 1+c.depths[input])
		}
		if c.depths[t] > maxChain {
			return nil, setting.Invalid("source", "at most %d views can build on one another; merge some of them", maxChain)
		}
		return t, c.compileView(t, joined)
	}
	if err := setting.Choose("format", &def.Format, format.Formats...); err != nil {
		return nil, err
	}
	if err := setting.Choose("key_format", &def.KeyFormat, append([]format.Format{textKeys}, format.Formats...)...); err != nil {
		return nil, err
	}
	// The default stays unwritten, so that a definition can be given to a release that lacks the key.
	if def.KeyFormat == textKeys {
		def.KeyFormat = ""
	}
	t.Definition, t.Format, t.KeyFormat = def, def.Format, def.KeyFormat
	return t, c.compileOnTopic(t, from)
}

// compileOnTopic takes the table that indexes the source in place, if any.
func (c *compiler) compileOnTopic(t, inPlace *Table) (err error) {
	def := t.Definition
	switch key := def.viewKey(); {
	case key != "":
		return setting.Invalid(key, "only a view has this, and %q is not a table; %s", def.Source,
			c.suggest(string(def.Source), "define a table on it, and name that table as the source"))
	case c.written[string(def.Source)]:
		return setting.Invalid("source", "%q is written by a table's maintainer; name a topic that producers write to", def.Source)
	case inPlace != nil && inPlace.Format != t.Format:
		return setting.Invalid("format", "the table %s says that this source is %s; write format: %[2]s here too", inPlace.Name, inPlace.Format)
	}
	if t.Key, err = compileKey(def.Key); err != nil {
		return setting.Under(err, "key")
	}
	if def.Version != "" {
		if t.Version, err = compileWithoutNow(def.Version); err != nil {
			return setting.Under(err, "version")
		}
	}
	t.setRevision(nil)
	return nil
}

// suggest names the table that was probably meant: one that is made from the
// name, or spelled almost like it.
func (c *compiler) suggest(name, otherwise string) string {
	var names []string
	for _, def := range c.defs {
		if string(def.Source) == name && def.viewKey() == "" {
			return "did you mean " + def.Name + ", which is made from it?"
		}
		names = append(names, def.Name)
	}
	if near := setting.Nearest(name, names); near != "" {
		return "did you mean " + near + "?"
	}
	return otherwise
}
