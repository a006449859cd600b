package jsonschema

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"

	"penstock/internal/rawjson"
)

// These bound a schema with all that it refers to. The library's time to compile is quadratic in the subschemas.
const maxDocuments, maxSchemaDepth, maxSubschemas = 1000, 500, 20_000

// documents is the library's only way to a schema's text, apart from the metaschemas that are
// built into it. After the first compilation nothing more is read, and it does not change.
type documents struct {
	root string
	// draft is for a document that names none.
	draft         *library.Draft
	assertFormats bool
	// read gives the text at an address, and what a user calls it.
	read func(address string) (name string, text []byte, err error)

	loaded     []*document
	subschemas int
}

type document struct {
	name    string
	content any
	// address is where it was asked for, and id is what its own references start from.
	address, id string
}

// compileRoot gives the root's draft to those documents that name none.
func (d *documents) compileRoot() (*Schema, error) {
	root, err := d.Load(d.root)
	if err != nil {
		return nil, err
	}
	object, _ := root.(map[string]any)
	named, _ := object["$schema"].(string)
	for _, draft := range []*library.Draft{library.Draft4, library.Draft6, library.Draft7, library.Draft2019, library.Draft2020} {
		if _, address, _ := strings.Cut(draft.String(), "://"); strings.Contains(named, address) {
			d.draft = draft
		}
	}
	return compile(d)
}

// Load is for the library.
func (d *documents) Load(address string) (any, error) {
	for _, known := range d.loaded {
		if known.address == address {
			return known.content, nil
		}
	}
	for _, known := range d.loaded {
		if known.id == address {
			return known.content, nil
		}
	}
	if d.read == nil || len(d.loaded) >= maxDocuments {
		return nil, fmt.Errorf("it refers to more than %d others", maxDocuments)
	}
	name, text, err := d.read(address)
	if err != nil {
		return nil, err
	}
	content, err := d.parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	d.loaded = append(d.loaded, &document{name: name, content: content, address: address, id: idOf(content, address)})
	return content, nil
}

func (d *documents) parse(text string) (any, error) {
	if fault, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+strings.Count(text[:max(fault.Offset-1, 0)], "\n"), fault)
	}
	if depth, _ := rawjson.Measure(text); depth > maxSchemaDepth {
		return nil, fmt.Errorf("it is nested more than %d deep", maxSchemaDepth)
	}
	text, err := rawjson.Parse("it", text)
	if err != nil {
		return nil, err
	}
	content, err := decode(context.Background(), text)
	if d.count(content); d.subschemas > maxSubschemas {
		return nil, fmt.Errorf("the schema has over %d objects and booleans, with those that it refers to", maxSubschemas)
	}
	return content, err
}

// count counts all that may be a subschema.
func (d *documents) count(value any) {
	switch value := value.(type) {
	case bool:
		d.subschemas++
	case map[string]any:
		d.subschemas++
		for _, member := range value {
			d.count(member)
		}
	case []any:
		for _, element := range value {
			d.count(element)
		}
	}
}

func idOf(content any, address string) string {
	object, _ := content.(map[string]any)
	id, found := object["$id"].(string)
	if !found {
		id, _ = object["id"].(string) // draft 4
	}
	id, _, _ = strings.Cut(id, "#")
	if base, err := url.Parse(address); err == nil && id != "" {
		if resolved, err := base.Parse(id); err == nil {
			return resolved.String()
		}
	}
	return address
}

// explain puts a mistake in a schema in its author's terms.
func (d *documents) explain(err error) error {
	if load, is := errors.AsType[*library.LoadURLError](err); is {
		return load.Err
	}
	text := err.Error()
	if invalid, is := errors.AsType[*library.SchemaValidationError](err); is {
		if misfit, is := errors.AsType[*library.ValidationError](invalid.Err); is {
			text = strings.TrimSuffix(invalid.URL, "#") + " is not a valid schema: " + describe(misfit, "it")
		}
	}
	for _, known := range d.loaded {
		text = strings.ReplaceAll(text, known.address, known.name)
	}
	return errors.New(text)
}
