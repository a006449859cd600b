package action

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"penstock/internal/expr"
	"penstock/internal/format"
)

// ErrAmbiguous is the failure of a record that repeats a name that a rule reads.
// Its readers may take another copy than the one that was judged.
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
	return record, nil
}

// BrokenObject fails for a value that begins as a JSON object and is none. Every
// path is null there, though a lenient parser may find the members, as Python's does beside NaN.
func (w *Work) BrokenObject(record *expr.Record) error {
	_, body := format.Unframe(w.body)
	if !bytes.HasPrefix(bytes.TrimLeft(body, "\uFEFF \t\r\n"), []byte("{")) {
		return nil
	}
	return record.Err()
}
