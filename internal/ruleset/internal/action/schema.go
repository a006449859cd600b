package action

import (
	"context"
	"errors"
	"maps"
	"slices"

	"penstock/internal/format"
	"penstock/internal/format/jsonschema"
	"penstock/internal/setting"
)

// Schema fails for a value that does not fit a JSON Schema in a file, or a schema of its topic's
// subject. That is no miss, since a route sends a miss on and a mask shows it as it is.
type Schema struct {
	File string `yaml:"file,short"`
	// References has the local copies of schemas that File names by their addresses.
	References    map[string]string `yaml:"references"`
	AssertFormats bool              `yaml:"assert_formats"`
	Registry      bool              `yaml:"registry"`
}

var errTombstone = errors.New("a tombstone has no value to fit a schema")

func (c *Schema) compile(env Env) (Action, bool, error) {
	switch {
	case c.Registry == (c.File != ""):
		return nil, false, errors.New("give either a file, or registry: true")
	case !c.Registry:
		run, err := c.compileFile(env)
		return run, false, setting.Under(err, "file")
	case len(c.References) > 0 || c.AssertFormats:
		return nil, false, errors.New("references and assert_formats are for a file; leave them out with registry")
	case !env.HasRegistry:
		return nil, false, setting.Invalid("registry", "add schema_registry, with its url, to the config")
	}
	return checkRegistered, false, nil
}

func (c *Schema) compileFile(env Env) (Action, error) {
	texts := map[string][]byte{}
	schema, err := jsonschema.Files{Folder: env.Folder, Copies: c.References, AssertFormats: c.AssertFormats, Read: func(path string) (_ []byte, err error) {
		texts[path], err = env.ReadFile(path)
		return texts[path], err
	}}.Compile(c.File)
	// They are read in any order, and every proxy must get the same digest.
	for _, path := range slices.Sorted(maps.Keys(texts)) {
		env.Digest(texts[path])
	}
	return func(ctx context.Context, w *Work) error {
		body, err := w.Body(ctx)
		if err != nil {
			return err
		} else if w.Value == nil {
			return errTombstone
		}
		return asAmbiguity(schema.Check(ctx, body, w.schemaLimits()))
	}, err
}

func checkRegistered(ctx context.Context, w *Work) error {
	w.Header(format.ValueSchemaHeader) // copies that differ are ambiguous
	if err := w.FetchRegistered(ctx); err != nil {
		return err
	}
	return asAmbiguity(w.registered.Check(ctx, format.ValueOf(&w.Record), w.schemaLimits()))
}

// FetchRegistered finds the schema that the value names among those of its topic's subject, once for each record.
func (w *Work) FetchRegistered(ctx context.Context) error {
	if w.Value == nil {
		return errTombstone
	}
	if w.registered == (format.Registered{}) && w.unregistered == nil {
		w.registered, w.unregistered = w.Decoder.Registry.Registered(ctx, format.ValueOf(&w.Record))
	}
	return w.unregistered
}

func (w *Work) schemaLimits() jsonschema.Limits {
	return jsonschema.Limits{MaxDepth: w.MaxDepth, MaxValues: maxNodes}
}

func asAmbiguity(err error) error {
	if repeated, is := errors.AsType[*jsonschema.RepeatedNameError](err); is {
		return repeatsName(repeated.Name)
	}
	return err
}
