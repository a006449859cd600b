package define

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/setting"
)

const maxKeyExpressions, maxIndexes = 16, 16

var errNow = errors.New("NOW() would change a row when nothing was written; use TIMESTAMP() for the record's time, or ttl to keep only recent rows")

func (c *compiler) compileView(t *Table, joined []*Table) (err error) {
	def := t.Definition
	if key := def.sourcedKey(); key != "" {
		return setting.Invalid(key, "a view keeps the keys and versions of %s; use group_by for other keys, or name a topic as the source", t.From.Name)
	}
	if t.Format = t.From.Format; len(def.Joins) > 0 || len(def.Select) > 0 {
		t.Format = format.JSON
	}
	if def.Format != "" && (setting.Choose("format", &def.Format, format.Formats...) != nil || def.Format != t.Format) {
		return setting.Invalid("format", "this view's rows are %s, which follows from its source and its other keys; remove the key", t.Format)
	}
	for i, written := range def.Joins {
		join, err := c.compileJoin(written, joined[i], t.Joins)
		if err != nil {
			return setting.Under(err, def.Joins.path(i)...)
		}
		t.Joins = append(t.Joins, join)
	}
	if def.Filter != "" {
		if t.Filter, err = compileWithoutNow(def.Filter); err != nil {
			return setting.Under(err, "filter")
		}
	}
	if t.GroupBy, err = compileKey(def.GroupBy); err != nil {
		return setting.Under(err, "group_by")
	}
	return t.compileSelect()
}

func (c *compiler) compileJoin(def JoinDefinition, other *Table, earlier []*Join) (*Join, error) {
	switch {
	case def.Table == "":
		return nil, setting.Invalid("table", "name the table whose rows are joined")
	case other == nil:
		return nil, setting.Invalid("table", "%q is not a table; %s", def.Table, c.suggest(def.Table, "define it first"))
	case len(def.Key) == 0:
		return nil, setting.Invalid("key", "say how a row finds its key in %s, such as [/customer_id]", other.Name)
	case strings.TrimSpace(def.As) == "" || strings.HasPrefix(def.As, "/"):
		return nil, setting.Invalid("as", "name the field that gets the row of %s, with no slash, such as customer", other.Name)
	case slices.ContainsFunc(earlier, func(join *Join) bool { return join.As == def.As }):
		return nil, setting.Invalid("as", "an earlier join already gives the field %q; choose another name", def.As)
	}
	key, err := compileKey(def.Key)
	if err != nil {
		return nil, setting.Under(err, "key")
	}
	if theirs := other.keyParts(); len(theirs) > 0 && len(theirs) != len(key) {
		return nil, setting.Invalid("key", "the key of %s is [%s], so no row would match; give one expression for each part", other.Name, theirs)
	}
	return &Join{Table: other, Key: key, As: def.As}, nil
}

// keyParts is empty if the rows have their records' own keys, or a single one.
func (t *Table) keyParts() expr.Key {
	switch {
	case t.Grouping != nil:
		return t.GroupBy
	case t.From != nil:
		return t.From.keyParts()
	}
	return t.Key
}

func (t *Table) compileSelect() (err error) {
	grouped := len(t.GroupBy) > 0
	columns := make([]expr.Column, len(t.Definition.Select))
	for i, written := range t.Definition.Select {
		value, err := expr.CompileAggregate(written.Value)
		if err == nil && value.Uses().Now {
			err = errNow
		}
		if err != nil {
			return setting.Under(err, "select", written.Key)
		}
		columns[i], grouped = expr.Column{Name: written.Key, Expr: value}, grouped || value.Uses().Aggregates
	}
	switch {
	case grouped && len(columns) == 0:
		return setting.Invalid("group_by", "add select to say what a group's row holds, such as {count: COUNT(*)}")
	case grouped:
		t.Grouping, err = expr.NewGrouping(t.GroupBy, columns)
	case len(columns) > 0:
		t.Select, err = expr.NewProjection(columns)
	}
	t.setRevision(columns)
	return setting.Under(err, "select")
}

func compileKey(sources []string) (expr.Key, error) {
	if len(sources) > maxKeyExpressions {
		return nil, fmt.Errorf("a key has at most %d expressions", maxKeyExpressions)
	}
	return compileList(sources)
}

func compileIndexes(sources []string) ([]*expr.Expr, error) {
	if len(sources) > maxIndexes {
		return nil, fmt.Errorf("a table has at most %d indexes", maxIndexes)
	}
	indexes, err := compileList(sources)
	for i, index := range indexes {
		if index.Uses() == (expr.Uses{}) {
			return nil, setting.Under(fmt.Errorf("%s is the same for every row; give a path such as /price", index), i)
		} else if slices.ContainsFunc(indexes[:i], func(other *expr.Expr) bool { return other.String() == index.String() }) {
			return nil, setting.Under(fmt.Errorf("%s is listed twice", index), i)
		}
	}
	return indexes, err
}

func compileList(sources []string) (key []*expr.Expr, _ error) {
	for i, source := range sources {
		part, err := compileWithoutNow(source)
		if err != nil {
			if i+1 < len(sources) && strings.Count(source, "(") > strings.Count(source, ")") {
				err = fmt.Errorf("%w; inside [ ], put an expression that has a comma in quotes", err)
			}
			return nil, setting.Under(err, i)
		}
		key = append(key, part)
	}
	return key, nil
}

func compileWithoutNow(source string) (*expr.Expr, error) {
	compiled, err := expr.Compile(source)
	if err == nil && compiled.Uses().Now {
		return nil, errNow
	}
	return compiled, err
}
