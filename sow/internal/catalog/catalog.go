// Package catalog is the tables that were defined at run time, and the requests
// for rebuilds, as the control log stores them. It does no I/O, and a Catalog
// is never changed, so any goroutine may use it.
package catalog

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"penstock/internal/control"
	"penstock/internal/setting"
	"penstock/sow/internal/define"
)

const (
	// Prefix begins every key.
	Prefix = "sow/"
	// editionKey is written with every change, so that two changes that are each
	// sound cannot pass each other.
	editionKey    = Prefix + "edition"
	tablePrefix   = Prefix + "table/"
	rebuildPrefix = Prefix + "rebuild/"

	format = 1
)

// stored is the value of every key.
type stored struct {
	Format  int             `json:"format"`
	Edition string          `json:"edition,omitempty"`
	Rule    json.RawMessage `json:"rule,omitempty"`
	Rebuild *define.Rebuild `json:"rebuild,omitempty"`
}

// Catalog is one edition.
type Catalog struct {
	edition     control.Entry
	Definitions map[string]define.Definition
	rebuilds    map[string]define.Rebuild
	// unreadable says why a table's stored entries cannot be used.
	unreadable map[string]error
}

// Read never fails as a whole, so that one entry cannot stop the other tables.
func Read(state *control.State) *Catalog {
	c := &Catalog{Definitions: map[string]define.Definition{}, rebuilds: map[string]define.Rebuild{}, unreadable: map[string]error{}}
	c.edition, _ = state.Get(editionKey)
	for key, entry := range state.Range(Prefix) {
		c.add(key, entry.Value)
	}
	return c
}

func (c *Catalog) add(key, text string) {
	var value stored
	err := json.Unmarshal([]byte(text), &value)
	if value.Format > format {
		err = fmt.Errorf("it has format %d and this penstock reads up to %d; upgrade this proxy", value.Format, format)
	}
	if name, found := strings.CutPrefix(key, tablePrefix); found {
		var def define.Definition
		if err == nil {
			def, err = define.Parse("definition", value.Rule)
		}
		if def.Name = name; err != nil {
			c.unreadable[name] = fmt.Errorf("its stored definition cannot be read: %w", err)
			return
		}
		c.Definitions[name] = def
	} else if name, found := strings.CutPrefix(key, rebuildPrefix); found {
		if err == nil && value.Rebuild == nil {
			err = errors.New("it is damaged")
		}
		if err != nil {
			c.unreadable[name] = fmt.Errorf("its stored request for a rebuild cannot be read: %w", err)
			return
		}
		c.rebuilds[name] = *value.Rebuild
	}
}

// HasDefinitions reports whether any table has been defined at run time.
func HasDefinitions(state *control.State) bool { return state.HasPrefix(tablePrefix) }

// IsCurrent reports whether the state holds this edition.
func (c *Catalog) IsCurrent(state *control.State) bool {
	edition, _ := state.Get(editionKey)
	return c.edition == edition
}

// Define is the command that stores a definition.
func (c *Catalog) Define(def define.Definition) control.Command {
	text, _ := def.MarshalJSON() // it holds only text and numbers
	return c.command(put(tablePrefix+def.Name, stored{Rule: text}))
}

// Drop is the command that forgets a definition. A request for a rebuild stays, since
// it is part of the revision of the rows that the topic keeps.
func (c *Catalog) Drop(name string) control.Command {
	command := c.command()
	command.Delete = []string{tablePrefix + name}
	return command
}

// Rebuild is the command that has a table's rows made afresh.
func (c *Catalog) Rebuild(t *define.Table, acceptLoss bool) control.Command {
	request := &define.Rebuild{ID: rand.Text()[:12]}
	if acceptLoss {
		request.LossAccepted = t.BaseDigest()
	}
	return c.command(put(rebuildPrefix+t.Name, stored{Rebuild: request}))
}

func (c *Catalog) command(puts ...control.Put) control.Command {
	return control.Command{
		If:  []control.Condition{{Key: editionKey, Generation: c.edition.Generation}},
		Put: append(puts, put(editionKey, stored{Edition: rand.Text()[:12]})),
	}
}

func put(key string, value stored) control.Put {
	value.Format = format
	text, _ := json.Marshal(value) // Rule is JSON that was just made
	return control.Put{Key: key, Value: string(text)}
}

// Compile gives the config's tables, which must be valid, and then those of the
// catalog that fit in with them. invalid says why the others do not. A name in
// the config hides the catalog's.
func (c *Catalog) Compile(config []define.Definition) (tables []*define.Table, invalid map[string]error) {
	invalid = maps.Clone(c.unreadable)
	var waiting []define.Definition
	for _, name := range slices.Sorted(maps.Keys(c.Definitions)) {
		if !slices.ContainsFunc(config, func(def define.Definition) bool { return def.Name == name }) {
			waiting = append(waiting, c.Definitions[name])
		}
	}
	if all, err := define.Compile(slices.Concat(config, waiting), c.rebuilds); err == nil {
		return all, invalid
	}
	taken := slices.Clone(config)
	tables, _ = define.Compile(taken, c.rebuilds)
	for progress := true; progress; {
		before := len(waiting)
		waiting = slices.DeleteFunc(waiting, func(def define.Definition) bool {
			more, err := define.Compile(append(slices.Clip(taken), def), c.rebuilds)
			if err != nil {
				invalid[def.Name] = fmt.Errorf("its definition does not fit in with this proxy's other tables: %w", Explain(err, append(taken, def), def.Name))
				return false
			}
			tables, taken = more, append(taken, def)
			if c.unreadable[def.Name] == nil {
				delete(invalid, def.Name)
			}
			return true
		})
		progress = len(waiting) < before
	}
	return tables, invalid
}

// Rebuilds gives a copy of the requests for rebuilds, by table.
func (c *Catalog) Rebuilds() map[string]define.Rebuild { return maps.Clone(c.rebuilds) }

// Explain words an error of define.Compile for someone who is defining one table.
func Explain(err error, defs []define.Definition, name string) error {
	mistake, ok := errors.AsType[*setting.Error](err)
	if !ok {
		return err
	}
	position, _ := mistake.Path[0].(int)
	inner := &setting.Error{Path: mistake.Path[1:], Problem: mistake.Problem}
	if defs[position].Name == name {
		return inner
	}
	return fmt.Errorf("it would break the table %s: %w", defs[position].Name, inner)
}
