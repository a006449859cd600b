// Package jsonschema checks JSON against a JSON Schema of draft 4 to 2020-12, in bounded
// time, and says which fields do not fit. It never reaches the network. A Schema is safe
// for any goroutine.
package jsonschema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"penstock/internal/rawjson"
)

// maxSteps bounds how often one value has a part of its schema applied. That
// bounds memory too, since the library keeps every fault of every alternative.
const maxSteps = 3_000_000

// Limits bound a value that is checked.
type Limits struct{ MaxDepth, MaxValues int }

// A Schema is compiled, with all that it refers to.
type Schema struct {
	documents *documents
	// A validator serves one goroutine at a time, so more are made as they are needed.
	idle chan *validator
	made atomic.Int32
}

func compile(d *documents) (*Schema, error) {
	// With a vocabulary added, the library does not hold the subschemas of draft 2019-09 to its metaschema.
	if _, err := (&validator{ctx: context.Background()}).newCompiler(d).Compile(d.root); err != nil {
		return nil, d.explain(err)
	}
	first, err := newValidator(d)
	if err != nil {
		return nil, d.explain(err)
	}
	d.read = nil
	s := &Schema{documents: d, idle: make(chan *validator, 4*runtime.GOMAXPROCS(0))}
	s.made.Store(1)
	s.idle <- first
	return s, nil
}

// Check says why text does not fit, without quoting its values. It stops when ctx ends.
func (s *Schema) Check(ctx context.Context, text []byte, limits Limits) error {
	depth, values := rawjson.Measure(rawjson.View(text))
	if depth > limits.MaxDepth {
		return fmt.Errorf("the JSON is nested more than %d deep", limits.MaxDepth)
	} else if values > limits.MaxValues {
		return fmt.Errorf("the JSON has more than %d values", limits.MaxValues)
	}
	valid, err := rawjson.Parse("the value", rawjson.View(text))
	if err != nil {
		return err
	}
	value, err := decode(ctx, valid)
	if err != nil {
		return err
	}
	v, err := s.take(ctx)
	if err != nil {
		return err
	}
	defer func() { s.idle <- v }()
	if misfit, err := v.run(ctx, v.negated, value, maxSteps); misfit != nil || err != nil {
		return err
	}
	// Each fault now holds its path, so a deep value gets fewer steps.
	misfit, _ := v.run(ctx, v.root, value, maxSteps/(1+depth/4))
	if misfit == nil {
		return cmp.Or(context.Cause(ctx), errors.New("it has too many faults to name one"))
	}
	return errors.New(describe(misfit, "the value"))
}

// take does not wait for a new validator if another comes back sooner, since a large schema is slow to compile.
func (s *Schema) take(ctx context.Context) (*validator, error) {
	select {
	case v := <-s.idle:
		return v, nil
	default:
	}
	if made := s.made.Load(); int(made) < cap(s.idle) && s.made.CompareAndSwap(made, made+1) {
		go func() {
			if v, err := newValidator(s.documents); err == nil { // it has compiled before
				s.idle <- v
			}
		}()
	}
	select {
	case v := <-s.idle:
		return v, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
