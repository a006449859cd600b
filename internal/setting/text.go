package setting

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 16 << 20 // a revocation list of 100,000 certificates takes over 5 MiB

// NewTextReader is the one way from bytes to text. It drops a byte-order mark,
// and converts the UTF-16 that one may announce. Other bytes pass unchanged.
func NewTextReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// IsText reports whether content is UTF-8 with no zero byte.
func IsText(content []byte) bool { return utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 }

// ReadFile gives the text of a file that a config or a flag names. Its errors
// leave out the path, which by mistake may be the secret itself.
func ReadFile(path string) (text []byte, err error) {
	file, err := os.Open(path)
	bounded := &io.LimitedReader{R: file, N: maxFileBytes + 1}
	if err == nil {
		text, err = io.ReadAll(NewTextReader(bounded))
		_ = file.Close() // nothing was written
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the file cannot be read: %w", failure.Err)
	}
	if bounded.N == 0 {
		return nil, fmt.Errorf("the file is over %d MiB; is it the right one?", maxFileBytes>>20)
	}
	return text, err
}
