package expr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"penstock/internal/rawjson"
)

// appendCanonical writes JSON with no spaces, with members in the order of
// their names, and with one spelling for each number and string.
func appendCanonical(dst []byte, v Value, depth int) ([]byte, error) {
	switch {
	case v.kind == String:
		return rawjson.AppendQuoted(dst, v.text), nil
	case v.kind == Number && v.exponent == 0:
		return strconv.AppendInt(dst, v.coefficient, 10), nil
	case v.kind == Number:
		d := v.digits()
		if d.overflows {
			return nil, errors.New("has a number whose exponent is too large")
		}
		return d.append(dst), nil
	case v.kind < Array:
		return v.AppendJSON(dst), nil
	case depth == maxDepth:
		return nil, fmt.Errorf("is nested more than %d deep", maxDepth)
	}
	dst = append(dst, v.text[0])
	for i, part := range v.parts() {
		if i > 0 {
			dst = append(dst, ',')
		}
		if v.kind == Object {
			dst = append(rawjson.AppendQuoted(dst, part.name), ':')
		}
		var err error
		if dst, err = appendCanonical(dst, fromRaw(part.raw), depth+1); err != nil {
			return nil, err
		}
	}
	return append(dst, v.text[len(v.text)-1]), nil
}

type part struct{ name, raw string }

// parts are an array's elements, or the first member of each name in an object, by name.
func (v Value) parts() (parts []part) {
	for raw := range rawjson.Elements(v.text) {
		parts = append(parts, part{raw: raw})
	}
	if v.kind == Array {
		return parts
	}
	for name, raw := range rawjson.Members(v.text) {
		parts = append(parts, part{name, raw})
	}
	slices.SortStableFunc(parts, func(a, b part) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(parts, func(a, b part) bool { return a.name == b.name })
}
