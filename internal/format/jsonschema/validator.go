package jsonschema

import (
	"context"
	"errors"
	"fmt"

	library "github.com/santhosh-tekuri/jsonschema/v6"
)

const negatedAddress, meterAddress = "urn:penstock:negated", "urn:penstock:meter"

var errTooManySteps = fmt.Errorf("checking it takes over %d steps", maxSteps)

// validator is a compiled schema that can be stopped. The library takes no context, so each
// subschema and pattern calls back to its validator, which belongs to one goroutine at a time.
type validator struct {
	// negated holds for what root does not. Under a "not" the library stops at the first fault, and describes none.
	root, negated *library.Schema

	ctx   context.Context
	steps int
}

// stop is the panic that ends a run.
type stop struct{ cause error }

func (v *validator) newCompiler(d *documents) *library.Compiler {
	compiler := library.NewCompiler()
	compiler.UseLoader(d)
	compiler.UseRegexpEngine(v.compilePattern)
	compiler.DefaultDraft(d.draft)
	if d.assertFormats {
		compiler.AssertFormat()
	}
	return compiler
}

func newValidator(d *documents) (_ *validator, err error) {
	v := &validator{ctx: context.Background()}
	compiler := v.newCompiler(d)
	// Only a vocabulary is shown every subschema, those that a $dynamicRef leads to included.
	var subschemas []*library.Schema
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&library.Vocabulary{URL: meterAddress, Compile: func(c *library.CompilerContext, _ map[string]any) (library.SchemaExt, error) {
		subschemas = append(subschemas, c.Enqueue(nil))
		return nil, nil
	}})
	if v.root, err = compiler.Compile(d.root); err != nil {
		return nil, err
	}
	negated := map[string]any{"$schema": library.Draft7.String(), "not": map[string]any{"$ref": d.root}}
	if err = compiler.AddResource(negatedAddress, negated); err == nil {
		v.negated, err = compiler.Compile(negatedAddress)
	}
	for _, subschema := range subschemas {
		v.meter(subschema)
	}
	return v, err
}

// meter takes the place of a subschema's format, which the library checks before it goes any deeper.
// It also takes over the keywords that could run for long between two steps.
func (v *validator) meter(s *library.Schema) {
	format, enum, unique := s.Format, &library.Schema{Enum: s.Enum}, s.UniqueItems
	s.Enum, s.UniqueItems = nil, false
	s.Format = &library.Format{Validate: func(value any) error {
		v.step()
		if enum.Enum != nil && enum.Validate(value) != nil {
			return notAmong(enum.Enum.Values)
		}
		if format != nil && format.Validate(value) != nil {
			return errors.New("is not a valid " + format.Name)
		}
		if array, is := value.([]any); is && unique {
			return v.checkUnique(array)
		}
		return nil
	}}
}

// checkUnique is linear. The library's is quadratic for elements that differ only in signs or nesting.
func (v *validator) checkUnique(array []any) error {
	seen := make(map[string]int, len(array))
	for at, element := range array {
		key := string(v.appendCanonical(nil, element))
		if earlier, found := seen[key]; found {
			return fmt.Errorf("has equal elements at %d and %d", earlier, at)
		}
		seen[key] = at
	}
	return nil
}

func (v *validator) step() {
	if v.steps--; v.steps < 0 {
		panic(stop{errTooManySteps})
	} else if v.ctx.Err() != nil {
		panic(stop{context.Cause(v.ctx)})
	}
}

// run gives an error if it was stopped, and otherwise the misfit, if there is one.
func (v *validator) run(ctx context.Context, s *library.Schema, value any, steps int) (misfit *library.ValidationError, err error) {
	v.ctx, v.steps = ctx, steps
	defer func() {
		v.ctx = nil
		switch cause := recover().(type) {
		case nil:
		case stop:
			err = cause.cause
		default:
			err = fmt.Errorf("the validator panicked: %v", cause)
		}
	}()
	misfit, _ = errors.AsType[*library.ValidationError](s.Validate(value))
	return misfit, nil
}
