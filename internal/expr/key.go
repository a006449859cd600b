package expr

import (
	"fmt"
	"strings"
)

// Key is the expressions whose values identify a row.
type Key []*Expr

// Append adds the record's key to dst: the text of one value, or a compact
// JSON array of several. Equal values give the same bytes however they were
// spelled. Keys are stored in Kafka, so this format must never change.
func (k Key) Append(dst []byte, r *Record) (_ []byte, err error) {
	for i, part := range k {
		value := part.Eval(r)
		switch {
		case r.overBudget():
			err = errOverBudget
		case value.IsNull() && part.uses.Value && !r.json.Valid():
			return nil, r.Err()
		case value.IsNull():
			return nil, fmt.Errorf("the key %s is missing or null", part)
		default:
			dst, err = appendKeyPart(dst, value, i, len(k))
		}
		if err != nil {
			return nil, fmt.Errorf("the key %s %w", part, err)
		}
	}
	return dst, nil
}

// AppendKey adds the key that Key.Append makes of these values, but allows nulls.
func AppendKey(dst []byte, values ...Value) (_ []byte, err error) {
	for i, value := range values {
		if dst, err = appendKeyPart(dst, value, i, len(values)); err != nil {
			return nil, fmt.Errorf("the key %w", err)
		}
	}
	return dst, nil
}

func appendKeyPart(dst []byte, value Value, index, count int) (_ []byte, err error) {
	switch {
	case count == 1 && value.kind == String:
		return append(dst, value.text...), nil
	case count == 1:
		return appendCanonical(dst, value, 0)
	case index == 0:
		dst = append(dst, '[')
	default:
		dst = append(dst, ',')
	}
	if dst, err = appendCanonical(dst, value, 0); err == nil && index == count-1 {
		dst = append(dst, ']')
	}
	return dst, err
}

// String is the canonical text of the expressions.
func (k Key) String() string { return join(k) }

func join[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ", ")
}
