package rawjson

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The characters that have a short escape, and the letter of each.
const special, short = "\"\\\b\f\n\r\t/", `"\bfnrt/`

// Unquote is the content of a valid JSON string. It allocates only for escapes.
// Half a surrogate pair becomes U+FFFD, as in encoding/json.
func Unquote(quoted string) string {
	content, _ := UnquoteExact(quoted)
	return content
}

// UnquoteExact is Unquote, and reports false if the string has half a surrogate pair.
func UnquoteExact(quoted string) (content string, exact bool) {
	content = quoted[1 : len(quoted)-1]
	if strings.IndexByte(content, '\\') < 0 {
		return content, true
	}
	return unescape(content)
}

func unescape(content string) (_ string, exact bool) {
	exact = true
	var out strings.Builder
	out.Grow(len(content))
	for {
		plain, rest, found := strings.Cut(content, `\`)
		if out.WriteString(plain); !found {
			return out.String(), exact
		}
		if rest[0] != 'u' {
			out.WriteByte(special[strings.IndexByte(short, rest[0])])
			content = rest[1:]
			continue
		}
		r := codeUnit(rest[1:])
		if content = rest[5:]; strings.HasPrefix(content, `\u`) {
			if pair := utf16.DecodeRune(r, codeUnit(content[2:])); pair != utf8.RuneError {
				r, content = pair, content[6:]
			}
		}
		out.WriteRune(r)
		exact = exact && !utf16.IsSurrogate(r)
	}
}

func codeUnit(hex string) rune {
	unit, _ := strconv.ParseUint(hex[:4], 16, 16) // skipEscape has checked it
	return rune(unit)
}

// AppendQuoted escapes only what JSON demands, as RFC 8785 does. Bytes that are
// not UTF-8 pass unchanged.
func AppendQuoted(dst []byte, content string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	from := 0
	for at := range len(content) {
		c := content[at]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, from = append(dst, content[from:at]...), at+1
		if i := strings.IndexByte(special, c); i >= 0 {
			dst = append(dst, '\\', short[i])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, content[from:]...), '"')
}
