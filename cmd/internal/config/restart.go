package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

// CanBecome refuses a config that differs from c in a setting that needs a
// restart. Taking the rest alone could be unsafe: a file that moves the HTTP
// side to loopback may also drop its tokens.
func (c *Config) CanBecome(next *Config) error {
	changed := fixedChanges(c.whole(), next.whole(), nil)
	if len(changed) == 0 {
		return nil
	}
	problem := "a change to this needs a restart"
	var others []string
	for _, path := range changed[1:] {
		others = append(others, strings.TrimSuffix((&setting.Error{Path: path}).Error(), ": "))
	}
	if len(others) > 0 {
		problem += fmt.Sprintf(" (as does %s)", strings.Join(others, ", "))
	}
	return &setting.Error{Path: changed[0], Problem: problem + "; restart the proxy, or undo the change"}
}

func fixedChanges(old, next reflect.Value, path []any) (changed [][]any) {
	switch kind := old.Kind(); {
	case kind == reflect.Pointer && !old.IsNil() && !next.IsNil():
		return fixedChanges(old.Elem(), next.Elem(), path)
	case kind == reflect.Struct && len(strict.Fields(old.Type())) > 0: // one with no keys, such as an address, is a single value
		for _, field := range strict.Fields(old.Type()) {
			if field.Tag.Get("reload") != "live" {
				inner := append(slices.Clip(path), field.Key)
				changed = append(changed, fixedChanges(old.FieldByIndex(field.Index), next.FieldByIndex(field.Index), inner)...)
			}
		}
	case (kind == reflect.Slice || kind == reflect.Map) && old.Len()+next.Len() == 0:
	case !reflect.DeepEqual(old.Interface(), next.Interface()):
		changed = append(changed, path)
	}
	return changed
}
