package expr

import (
	"bytes"
	"slices"

	"penstock/internal/rawjson"
)

// An index key is a section and then a sort key. As a rule a record has one in the section Own, and more where
// an operator reads its value in another way too.
const (
	// Own has each record's value, so it gives the order of Compare.
	Own byte = iota
	// spelled has the number that a string spells.
	spelled
	// element and spelledElement are those two, for each element of an array.
	element
	spelledElement
	// Unknown has the records that any look-up must find. They have no other key.
	Unknown
)

// maxElementKeys keeps one record from filling an index.
const maxElementKeys = 256

// IndexKeys appends to keys those under which an index on the expression holds a record, in order
// and without repeats. It reuses the room that keys has.
func (e *Expr) IndexKeys(keys [][]byte, r *Record) [][]byte {
	start, v := len(keys), e.Eval(r)
	if r.overBudget() || r.Abandoned() {
		return UnknownKeys(keys)
	}
	if keys = appendKeysOf(keys, Own, v); v.kind != Array {
		return keys
	}
	for leaf, rest := rawjson.NextLeaf(v.text); leaf != ""; leaf, rest = rawjson.NextLeaf(rest) {
		if keys = appendKeysOf(keys, element, fromRaw(leaf)); len(keys) > start+1+maxElementKeys {
			return UnknownKeys(keys[:start])
		}
	}
	slices.SortFunc(keys[start:], bytes.Compare)
	return keys[:start+len(slices.CompactFunc(keys[start:], bytes.Equal))]
}

// UnknownKeys is IndexKeys for a record on which the expression cannot be evaluated.
func UnknownKeys(keys [][]byte) [][]byte {
	return appendIndexKey(keys, Unknown, Value{})
}

func appendKeysOf(keys [][]byte, section byte, v Value) [][]byte {
	if keys = appendIndexKey(keys, section, v); v.kind == String {
		if number := v.AsNumber(); number.kind == Number {
			return appendIndexKey(keys, section+spelled, number)
		}
	}
	return keys
}

func appendIndexKey(keys [][]byte, section byte, v Value) [][]byte {
	keys = slices.Grow(keys, 1)[:len(keys)+1]
	last := &keys[len(keys)-1]
	*last = AppendSortKey(append((*last)[:0], section), v)
	return keys
}
