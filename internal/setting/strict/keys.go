package strict

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"penstock/internal/setting"
)

// Field is a struct field that a key sets.
type Field struct {
	reflect.StructField
	Key string
	// Short marks the field that a single value sets, where one stands for the whole section.
	Short bool
}

// Fields lists the exported fields of a struct type that have a yaml tag, with those of
// its inline members.
func Fields(t reflect.Type) []Field {
	var fields []Field
	for field := range t.Fields() {
		key, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if options == "inline" {
			for _, inner := range Fields(field.Type) {
				inner.Index = slices.Concat(field.Index, inner.Index)
				fields = append(fields, inner)
			}
		} else if key != "" && key != "-" && field.IsExported() {
			fields = append(fields, Field{field, key, options == "short"})
		}
	}
	return fields
}

func keys(fields []Field) []string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Key
	}
	return names
}

func keyList(fields []Field) string { return strings.Join(keys(fields), ", ") }

func explainUnknown(key string, fields []Field) string {
	if at := strings.IndexAny(key, ":="); at >= 0 && nearest(key[:at], fields) != "" {
		return fmt.Sprintf("write '%s: value', with a colon and then a space", nearest(key[:at], fields))
	}
	if near := nearest(key, fields); near != "" {
		return fmt.Sprintf("the key %+q is not known; did you mean %q?", key, near)
	}
	if slices.ContainsFunc(fields, func(f Field) bool { return f.Type == reflect.TypeFor[setting.Secret]() }) {
		// Inside { }, the tail of a password with a comma in it arrives as a key.
		return "a key on this line is not known (if it is part of a secret, quote the secret); the keys are " + keyList(fields)
	}
	if at := strings.IndexAny(key, ":= "); at > 0 {
		key = key[:at]
	}
	for _, field := range fields {
		if path := sectionOf(key, field); path != "" {
			return fmt.Sprintf("the key %q is not known here; indent it under %s", key, path)
		}
	}
	return fmt.Sprintf("the key %+q is not known here; check its indentation, or use one of %s", key, keyList(fields))
}

// sectionOf returns the field's key if key belongs inside that field.
func sectionOf(key string, field Field) string {
	inner := field.Type
	for inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice {
		inner = inner.Elem()
	}
	if isSection(inner) && slices.ContainsFunc(Fields(inner), func(f Field) bool { return f.Key == key }) {
		return field.Key
	}
	return ""
}

func nearest(key string, fields []Field) string { return setting.Nearest(key, keys(fields)) }
