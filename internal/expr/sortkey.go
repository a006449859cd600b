package expr

import (
	"encoding/binary"
	"strings"
)

// A sort key is bytes that compare as their value does in Compare. None is the beginning of another, so more may
// follow one. It begins with its Kind. Indexes on disk hold them, so a change needs another format there.

// AppendSortKey adds the sort key of a value.
func AppendSortKey(dst []byte, v Value) []byte { return appendSortKey(dst, v, 0) }

func appendSortKey(dst []byte, v Value, depth int) []byte {
	switch dst = append(dst, byte(v.kind)); {
	case v.kind == Null:
		return dst
	case v.kind == Bool:
		return append(dst, byte(v.coefficient))
	case v.kind == Number:
		return v.digits().appendSortKey(dst)
	case v.kind == String || depth == maxDepth:
		return AppendSortText(dst, v.text)
	}
	for _, part := range v.parts() {
		if dst = append(dst, 1); v.kind == Object {
			dst = AppendSortText(dst, part.name)
		}
		dst = appendSortKey(dst, fromRaw(part.raw), depth+1)
	}
	return append(dst, 0)
}

// SortTextEnd ends what AppendSortText adds, and is nowhere else in it.
const SortTextEnd = "\x00\x01"

// AppendSortText adds text so that it keeps its order whatever follows it.
func AppendSortText(dst []byte, text string) []byte {
	return append(appendEscaped(dst, text), SortTextEnd...)
}

func appendEscaped(dst []byte, text string) []byte {
	for at := strings.IndexByte(text, 0); at >= 0; at = strings.IndexByte(text, 0) {
		dst, text = append(append(dst, text[:at]...), 0, 0xff), text[at+1:]
	}
	return append(dst, text...)
}

// appendSortKey has the sign, the place of the point, and then the digits in pairs.
func (d digits) appendSortKey(dst []byte) []byte {
	const below, middle, above, usual = 0, 0x80, 0xff, 100
	if dst = append(dst, byte(d.sign+1)); d.sign == 0 {
		return dst
	}
	start := len(dst)
	switch point := d.point(); {
	case point < -usual:
		dst = binary.BigEndian.AppendUint64(append(dst, below), uint64(point))
	case point > usual:
		dst = binary.BigEndian.AppendUint64(append(dst, above), uint64(point))
	default:
		dst = append(dst, byte(middle+point))
	}
	for text := d.significant; text != ""; text = text[min(2, len(text)):] {
		pair := 1 + 10*(text[0]-'0')
		if len(text) > 1 {
			pair += text[1] - '0'
		}
		dst = append(dst, pair)
	}
	if dst = append(dst, 0); d.sign < 0 {
		Invert(dst[start:])
	}
	return dst
}

// Invert reverses the order of a sort key, in place.
func Invert(key []byte) {
	for i := range key {
		key[i] = ^key[i]
	}
}

// PrefixEnd gives the lowest bytes above all that begin with prefix, or nil if there are none.
func PrefixEnd(prefix []byte) []byte {
	for last := len(prefix) - 1; last >= 0; last-- {
		if prefix[last] != 0xff {
			return append(prefix[:last:last], prefix[last]+1)
		}
	}
	return nil
}
