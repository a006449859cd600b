package action

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"penstock/internal/expr"
	"penstock/internal/format"
)

// ErrAmbiguous is the failure of a record that parsers differ on, as when it repeats
// a name that a rule reads. Its readers may see another value than the one that was judged.
var ErrAmbiguous = errors.New("it is ambiguous")

func repeatsName(name string) error {
	return fmt.Errorf("%w: a JSON object repeats the name %.100q", ErrAmbiguous, name)
}

// Header gives the header of a name. If there are several that differ, Ambiguity says so.
func (w *Work) Header(name string) (value []byte, found bool) {
	for _, header := range w.Headers {
		if header.Key != name {
			continue
		}
		if found && (!bytes.Equal(value, header.Value) || (value == nil) != (header.Value == nil)) {
			w.ambiguous, w.ambiguousHeader = true, name
		}
		value, found = header.Value, true
	}
	return value, found
}

// Ambiguity fails if a header that has been read since the last call has several values.
func (w *Work) Ambiguity() error {
	if !w.ambiguous {
		return nil
	}
	w.ambiguous = false
	return fmt.Errorf("%w: the header %.100q is repeated with another value", ErrAmbiguous, w.ambiguousHeader)
}

// expressionHeaders lets HEADER() read as actions do.
type expressionHeaders Work

func (h *expressionHeaders) Header(name string) []byte {
	value, _ := (*Work)(h).Header(name)
	return value
}

// Read is Indexed for an expression of a rule, which fails if what it reads is ambiguous.
func (w *Work) Read(ctx context.Context, reads expr.Reads) (*expr.Record, error) {
	record, err := w.Indexed(ctx)
	if err != nil {
		return nil, err
	}
	if name, found := reads.Repeated(record); found {
		return nil, repeatsName(name)
	}
	if len(reads) > 0 && !record.IsJSON() && looksLikeObject(w.body) {
		return nil, fmt.Errorf("%w: a lenient parser may read it, though %w", ErrAmbiguous, record.Err())
	}
	return record, nil
}

// looksLikeObject is true for what a parser may read as one in spite of a flaw,
// as Python's does with NaN. Every path would be null there.
func looksLikeObject(value []byte) bool {
	_, body := format.Unframe(value)
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	return bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) && bytes.LastIndexByte(body, '}') > 0
}
