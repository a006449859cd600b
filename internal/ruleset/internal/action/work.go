// Package action is the steps that a ruleset takes on a record: their config, and
// what each compiles to. A compiled action is safe for any goroutine, and a Work
// belongs to one.
package action

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
)

// ErrMiss ends a ruleset as if its match had not held.
var ErrMiss = errors.New("no hit")

// maxNodes bounds a JSON or XML document, each of whose nodes takes far more memory than its text.
const maxNodes = 250_000

// Limits bound what an action takes on.
type Limits struct {
	// MaxBytes bounds a body or a header that is built.
	MaxBytes int
	MaxDepth int
}

// Action changes a record, or fails.
type Action func(ctx context.Context, w *Work) error

// Draft is a record as actions have left it. Copying one saves it: its slices are
// replaced and never written to.
type Draft struct {
	kgo.Record
	// body is the value as actions see it, once it has been looked at.
	body    []byte
	decoded bool
	// undecodable is kept, so that a record waits for the registry only once.
	undecodable error
	// Changed is true once anything has been set.
	Changed bool
	// version is new with each change.
	version uint64
}

// Work is one record under a ruleset. It is large: keep one, and Begin on each record.
type Work struct {
	Draft
	Limits
	Decoder format.Decoder
	Now     time.Time

	versions uint64
	indexed  uint64
	index    expr.Record
	// goOn asks whether matching has ended. It is made only once.
	matching context.Context
	goOn     func() bool

	ambiguous       bool
	ambiguousHeader string

	registered   format.Registered
	unregistered error
}

// Begin starts on a record, which is not written to.
func (w *Work) Begin(record *kgo.Record) {
	w.versions++
	w.Draft, w.ambiguous = Draft{Record: *record, version: w.versions}, false
	w.registered, w.unregistered = format.Registered{}, nil
}

// Body is the value without a registry's frame, and as JSON if it is Avro or Protobuf.
func (w *Work) Body(ctx context.Context) ([]byte, error) {
	switch {
	case w.decoded || w.Value == nil:
	case !w.Decoder.Format.NeedsRegistry(): // apart, since the scratch below would be allocated
		w.body = unframed(w.Value)
	default:
		var scratch []byte
		w.body, w.undecodable = w.Decoder.Decode(ctx, &scratch, format.ValueOf(&w.Record))
	}
	w.decoded = true
	return w.body, w.undecodable
}

// unframed leaves a binary value whole, though it may begin as a registry's frame does.
func unframed(value []byte) []byte {
	if frame, body := format.Unframe(value); frame != nil && expr.IsJSON(body) {
		return body
	}
	return value
}

// Indexed is the record for expressions. Those of several rulesets share what they read.
func (w *Work) Indexed(ctx context.Context) (*expr.Record, error) {
	body, err := w.Body(ctx)
	if w.indexed != w.version && err == nil {
		w.index.ResetKafka(&w.Record, body)
		w.indexed, w.index.Now, w.index.Headers = w.version, w.Now.UnixMilli(), (*expressionHeaders)(w)
	}
	return &w.index, err
}

// Matches tests a ruleset's expression, and stops in the middle of a value when ctx ends.
func (w *Work) Matches(ctx context.Context, e *expr.Expr, reads expr.Reads) (bool, error) {
	record, err := w.Read(ctx, reads)
	if err != nil {
		return false, err
	}
	if w.matching = ctx; w.goOn == nil {
		w.goOn = func() bool { return w.matching.Err() == nil }
	}
	record.Pace(expr.WorkPerPause, w.goOn)
	matches := e.Match(record)
	if record.Abandoned() {
		matches, err = false, context.Cause(ctx)
	} else if !matches {
		err = record.Overrun()
	}
	record.Pace(0, nil) // for the others that read it
	return matches, err
}

func (w *Work) touch() {
	w.versions++
	w.version, w.Changed = w.versions, true
}

func (w *Work) fits(size int) error {
	if size > w.MaxBytes {
		return fmt.Errorf("the result is over rule_limits.max_batch_bytes, which is %d", w.MaxBytes)
	}
	return nil
}

// SetHeader replaces every header of a name with one, at the end.
func (w *Work) SetHeader(name string, value []byte) {
	w.DropHeader(name)
	w.Headers = append(w.Headers, kgo.RecordHeader{Key: name, Value: append([]byte{}, value...)})
}

// DropHeader removes every header of a name.
func (w *Work) DropHeader(name string) {
	w.Headers = slices.DeleteFunc(slices.Clone(w.Headers), func(h kgo.RecordHeader) bool { return h.Key == name })
	w.touch()
}

// Set writes to a header, or with no name to the body. JSON keeps its registry frame.
func (w *Work) Set(header string, value []byte) error {
	if err := w.fits(len(value)); err != nil {
		return err
	}
	if header != "" {
		w.SetHeader(header, value)
		return nil
	}
	var frame []byte
	if w.Decoder.Format.NeedsRegistry() {
		w.DropHeader(format.ValueSchemaHeader) // like a frame, it tells of the old value
	} else {
		if !w.decoded {
			w.body = unframed(w.Value)
		}
		frame = w.Value[:len(w.Value)-len(w.body)]
	}
	w.Value = append(append([]byte{}, frame...), value...)
	w.body, w.decoded, w.undecodable = w.Value[len(frame):], true, nil
	w.touch()
	return nil
}

// replace takes a whole record's key, value and headers. A nil body makes a tombstone.
func (w *Work) replace(key, body []byte, headers []kgo.RecordHeader) error {
	if !bytes.Equal(key, w.Key) || (key == nil) != (w.Key == nil) || len(headers)+len(w.Headers) > 0 && !reflect.DeepEqual(headers, w.Headers) {
		w.Key, w.Headers = key, headers
		w.touch()
	}
	switch {
	case body == nil && w.Value != nil:
		w.Value, w.body = nil, nil
		w.touch()
	case body != nil && (w.Value == nil || !bytes.Equal(body, w.body)):
		if w.Decoder.Format.NeedsRegistry() {
			return fmt.Errorf("it changed the value, which would then no longer be %s", w.Decoder.Format)
		}
		return w.Set("", body)
	}
	return nil
}

// Get reads a header, which may be missing, or with no name the body.
func (w *Work) Get(ctx context.Context, header string) ([]byte, error) {
	if header == "" {
		return w.Body(ctx)
	}
	value, _ := w.Header(header)
	return value, nil
}
