package format

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/twmb/avro"
)

// avroParser parses a schema after those that it refers to. A registry's readers
// check neither names nor defaults and ignore a malformed logical type, so it
// gives the library, which is stricter, only what decides how bytes are read.
type avroParser struct {
	cache avro.SchemaCache
	// defined has the named types so far, by their full names.
	defined map[string]any
}

func (p *avroParser) parse(text string) (*avro.Schema, error) {
	var whole any
	if err := json.Unmarshal([]byte(text), &whole); err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	reduced, _ := json.Marshal(p.reduce(whole, "")) // it came from JSON
	return p.cache.Parse(string(reduced), avro.WithLaxNames(nil))
}

// reduce leaves what is malformed for the library to report.
func (p *avroParser) reduce(node any, namespace string) any {
	switch node := node.(type) {
	case []any:
		branches := make([]any, len(node))
		for i, branch := range node {
			branches[i] = p.reduce(branch, namespace)
		}
		return branches
	case map[string]any:
		switch node["type"] {
		case "record", "error", "enum", "fixed":
			return p.reduceNamed(node, namespace)
		case "array":
			return map[string]any{"type": "array", "items": p.reduce(node["items"], namespace)}
		case "map":
			return map[string]any{"type": "map", "values": p.reduce(node["values"], namespace)}
		}
		return withLogicalType(node, "type")
	}
	return node
}

func (p *avroParser) reduceNamed(node map[string]any, namespace string) any {
	name, _ := node["name"].(string)
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		namespace, name = name[:dot], name[dot+1:]
	} else if own, given := node["namespace"].(string); given {
		namespace = own
	}
	fullName := strings.TrimPrefix(namespace+"."+name, ".")
	// Two references may each spell out a type that they share.
	if reflect.DeepEqual(p.defined[fullName], any(node)) {
		return fullName
	}
	p.defined[fullName] = node
	reduced := withLogicalType(node, "type", "name", "size", "symbols")
	reduced["name"], reduced["namespace"] = name, namespace
	if fields, given := node["fields"].([]any); given {
		kept := make([]any, len(fields))
		for i, field := range fields {
			field, _ := field.(map[string]any)
			kept[i] = map[string]any{"name": field["name"], "type": p.reduce(field["type"], namespace)}
		}
		reduced["fields"] = kept
	}
	return reduced
}

// withLogicalType keeps the attributes of those names, and the logical type if it is sound.
func withLogicalType(node map[string]any, names ...string) map[string]any {
	if node["logicalType"] != nil {
		logical := pick(node, append(names, "logicalType", "precision", "scale"))
		text, _ := json.Marshal(logical) // it came from JSON
		if _, err := avro.Parse(string(text), avro.WithLaxNames(nil)); err == nil {
			return logical
		}
	}
	return pick(node, names)
}

func pick(node map[string]any, names []string) map[string]any {
	picked := map[string]any{}
	for _, name := range names {
		if value := node[name]; value != nil {
			picked[name] = value
		}
	}
	return picked
}
