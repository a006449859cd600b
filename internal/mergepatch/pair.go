package mergepatch

import (
	"slices"

	"penstock/internal/rawjson"
)

// usualMembers is how many members fit on the stack, and are searched without a map.
const usualMembers = 32

// pair is the values of one name in two objects, with "" for none.
type pair struct{ name, left, right string }

// pairUp lists the names of left, and then those that only right has. What is no
// object has no names.
func pairUp(pairs []pair, left, right string) []pair {
	var indexes map[string]int
	for side, object := range [...]string{left, right} {
		for name, value := range rawjson.Members(object) {
			at, known := indexes[name]
			if indexes == nil {
				at = slices.IndexFunc(pairs, func(p pair) bool { return p.name == name })
				known = at >= 0
			}
			if !known {
				at, pairs = len(pairs), append(pairs, pair{name: name})
				indexes = indexed(indexes, pairs)
			}
			if side == 0 && !known {
				pairs[at].left = value
			} else if side == 1 && pairs[at].right == "" {
				pairs[at].right = value
			}
		}
	}
	return pairs
}

// indexed brings the indexes up to date, once there are too many pairs to search.
func indexed(indexes map[string]int, pairs []pair) map[string]int {
	if len(pairs) <= usualMembers {
		return nil
	}
	if indexes == nil {
		indexes = map[string]int{}
	}
	for at := len(indexes); at < len(pairs); at++ {
		indexes[pairs[at].name] = at
	}
	return indexes
}
