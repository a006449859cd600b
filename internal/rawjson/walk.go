package rawjson

import "iter"

// What follows takes valid JSON with no space around it, as Parse gives and as
// all parts of it are. In other text, the iterators stop at the first fault.

// Members yields an object's names, decoded, and their values. Anything else has none.
func Members(object string) iter.Seq2[string, string] { return members(object, true) }

// QuotedMembers is Members with each name as it is spelled, in its quotes.
func QuotedMembers(object string) iter.Seq2[string, string] { return members(object, false) }

func members(object string, decode bool) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		if peek(object, 0) != '{' {
			return
		}
		for at := skipSpace(object, 1); peek(object, at) == '"'; {
			nameEnd, escaped := skipString(object, at)
			start := skipColon(object, nameEnd)
			end := skipValue(object, start, 0)
			if end == bad {
				return
			}
			name := object[at:nameEnd]
			if decode {
				if name = name[1 : len(name)-1]; escaped {
					name, _ = unescape(name)
				}
			}
			if !yield(name, object[start:end]) {
				return
			}
			at = skipSeparator(object, end)
		}
	}
}

// Elements yields an array's elements. Anything else has none.
func Elements(array string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if peek(array, 0) != '[' {
			return
		}
		for at := skipSpace(array, 1); at < len(array)-1; {
			end := skipValue(array, at, 0)
			if end == bad || !yield(array[at:end]) {
				return
			}
			at = skipSeparator(array, end)
		}
	}
}

func skipSeparator(text string, at int) int { return skipSpace(text, skipSpace(text, at)+1) }

// NextLeaf gives the first element of array, at any depth, that is no array
// itself, and the text in which to look for the next. It gives "" at the end.
func NextLeaf(array string) (leaf, rest string) {
	for at := range len(array) {
		if c := array[at]; c != '[' && c != ']' && c != ',' && !isSpace(c) {
			end := skipValue(array, at, 0)
			return array[at:end], array[end:]
		}
	}
	return "", ""
}

// AppendCompact adds value without the space between its tokens.
func AppendCompact(dst []byte, value string) []byte {
	from := 0
	for at := 0; at < len(value); {
		switch c := value[at]; {
		case c == '"':
			at, _ = skipString(value, at)
		case isSpace(c):
			dst = append(dst, value[from:at]...)
			at = skipSpace(value, at)
			from = at
		default:
			at++
		}
	}
	return append(dst, value[from:]...)
}

// RepeatedName finds a name that one object has twice, at any depth, in one pass.
func RepeatedName(value string) (name string, found bool) {
	if first := peek(value, 0); first != '{' && first != '[' {
		return "", false
	}
	type member struct {
		object int
		name   string
	}
	seen, open := map[member]bool{}, make([]int, 0, 16)
	for at := 0; at < len(value); at++ {
		switch value[at] {
		case '{':
			open = append(open, at)
		case '}':
			open = open[:len(open)-1]
		case '"':
			end, _ := skipString(value, at)
			if peek(value, skipSpace(value, end)) == ':' {
				next := member{open[len(open)-1], Unquote(value[at:end])}
				if seen[next] {
					return next.name, true
				}
				seen[next] = true
			}
			at = end - 1
		}
	}
	return "", false
}
