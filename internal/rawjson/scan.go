// Package rawjson is the one reader of JSON in place: values are slices of the text,
// so numbers keep every digit, and members their order and their repeats. It checks
// what it passes over in the same pass, which is what makes a filter quick. It accepts
// just what encoding/json does, less text that is not UTF-8.
//
// Its functions are safe for any goroutine, and an Index belongs to one.
package rawjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// maxNesting is encoding/json's own limit, so that the two agree on what is JSON.
const maxNesting = 10000

// bad is what the skip functions give in place of the position after a value.
const bad = -1

// View is value as a string that shares its memory.
func View(value []byte) string { return unsafe.String(unsafe.SliceData(value), len(value)) }

// Valid reports whether text is one JSON value in UTF-8.
func Valid(text string) bool {
	end := skipValue(text, skipSpace(text, 0), 0)
	return end != bad && skipSpace(text, end) == len(text)
}

// Parse gives text without the space around it if it is Valid. what opens the error's message, as in "the patch".
func Parse(what, text string) (string, error) {
	if Valid(text) {
		return Trim(text), nil
	}
	if fault, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return "", fmt.Errorf("%s is not JSON: %w, at byte %d", what, fault, fault.Offset)
	}
	return "", fmt.Errorf("%s is not JSON: it is not UTF-8", what)
}

// Measure gives the deepest nesting in text, and about how many values it has. It need not be JSON.
func Measure(text string) (depth, values int) {
	for at, open, quoted := 0, 0, false; at < len(text); at++ {
		switch c := text[at]; {
		case c == '"':
			quoted = !quoted
		case quoted:
			if c == '\\' {
				at++
			}
		case c == '{' || c == '[':
			open, values = open+1, values+1
			depth = max(depth, open)
		case c == '}' || c == ']':
			open--
		case c == ',':
			values++
		}
	}
	return depth, values
}

// Trim removes the space around a value.
func Trim(text string) string { return strings.Trim(text, " \t\r\n") }

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\t' || c == '\r') }

func skipSpace(text string, at int) int {
	for at < len(text) && isSpace(text[at]) {
		at++
	}
	return at
}

// peek gives 0, which no JSON holds, beyond either end.
func peek(text string, at int) byte {
	if uint(at) < uint(len(text)) {
		return text[at]
	}
	return 0
}

func skipValue(text string, at, depth int) int {
	switch peek(text, at) {
	case '"':
		end, _ := skipString(text, at)
		return end
	case '{':
		return skipContainer(text, at, depth, '}')
	case '[':
		return skipContainer(text, at, depth, ']')
	case 't':
		return skipWord(text, at, "true")
	case 'f':
		return skipWord(text, at, "false")
	case 'n':
		return skipWord(text, at, "null")
	}
	return skipNumber(text, at)
}

func skipWord(text string, at int, word string) int {
	if strings.HasPrefix(text[at:], word) {
		return at + len(word)
	}
	return bad
}

func skipContainer(text string, at, depth int, closing byte) int {
	if depth == maxNesting {
		return bad
	}
	if at = skipSpace(text, at+1); peek(text, at) == closing {
		return at + 1
	}
	for {
		if closing == '}' {
			if peek(text, at) != '"' {
				return bad
			}
			at, _ = skipString(text, at)
			at = skipColon(text, at)
		}
		if at = skipValue(text, at, depth+1); at == bad {
			return bad
		}
		switch at = skipSpace(text, at); peek(text, at) {
		case ',':
			at = skipSpace(text, at+1)
		case closing:
			return at + 1
		default:
			return bad
		}
	}
}

// skipColon goes from the end of a name to the start of its value.
func skipColon(text string, at int) int {
	for at != bad && at < len(text) {
		if text[at] == ':' {
			return skipSpace(text, at+1)
		}
		if !isSpace(text[at]) {
			break
		}
		at++
	}
	return bad
}

func skipNumber(text string, at int) int {
	if peek(text, at) == '-' {
		at++
	}
	if peek(text, at) == '0' {
		at++
	} else {
		at = skipDigits(text, at)
	}
	if peek(text, at) == '.' {
		at = skipDigits(text, at+1)
	}
	if peek(text, at)|0x20 == 'e' {
		if at++; peek(text, at) == '+' || peek(text, at) == '-' {
			at++
		}
		at = skipDigits(text, at)
	}
	return at
}

func skipDigits(text string, from int) int {
	at := from
	for peek(text, at)-'0' <= 9 {
		at++
	}
	if at == from {
		return bad
	}
	return at
}

// skipString starts at the opening quote.
func skipString(text string, at int) (end int, escaped bool) {
	for at++; ; {
		if at+8 <= len(text) {
			found := unusual(word(text[at : at+8]))
			if found == 0 {
				at += 8
				continue
			}
			at += bits.TrailingZeros64(found) / 8
		}
		switch c := peek(text, at); {
		case c == '"':
			return at + 1, escaped
		case c == '\\':
			at, escaped = skipEscape(text, at), true
			if at == bad {
				return bad, false
			}
		case c < ' ':
			return bad, false
		case c < utf8.RuneSelf:
			at++
		default:
			_, size := utf8.DecodeRuneInString(text[at:])
			if size == 1 {
				return bad, false
			}
			at += size
		}
	}
}

// word compiles to one load.
func word(s string) uint64 {
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

// unusual marks, of eight bytes, the first that is a quote, a backslash, a
// control character or not ASCII. Marks on later bytes mean nothing.
func unusual(w uint64) uint64 {
	const each = 0x0101010101010101
	return (((w ^ '"'*each) - each) | ((w ^ '\\'*each) - each) | (w - ' '*each) | w) & (0x80 * each)
}

func skipEscape(text string, at int) int {
	switch peek(text, at+1) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return at + 2
	case 'u':
		for i := at + 2; i < at+6; i++ {
			if c := peek(text, i); c-'0' > 9 && (c|0x20)-'a' > 5 {
				return bad
			}
		}
		return at + 6
	}
	return bad
}
