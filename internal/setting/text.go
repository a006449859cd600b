package setting

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// AsUTF8 takes the result of reading a file that a config or a flag names. It drops
// a byte-order mark, and converts the UTF-16 that one may announce.
func AsUTF8(content []byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return text, err
}
