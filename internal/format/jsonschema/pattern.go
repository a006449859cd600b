package jsonschema

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	library "github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxPatternBytes = 32 << 10
	// maxBacktracking is in words. It lets a group repeat over a string of a megabyte.
	maxBacktracking = 8 << 20
	// maxMatchTime is for a caller with no deadline of its own.
	maxMatchTime = 10 * time.Second
)

var (
	escape = regexp.MustCompile(`(?s)\\.`)
	// unicodeOnly finds the escapes that would silently stand for their letters outside Unicode mode.
	unicodeOnly = regexp.MustCompile(`\\([^bBdDsSwWfnrtvcxuk0-9]|u\{)`)
)

// pattern is a regular expression of ECMA-262, which has look-arounds and back-references that Go's lacks.
type pattern struct {
	source    string
	compiled  *regexp2.Regexp
	validator *validator
}

// compilePattern prefers Unicode mode, as JSON Schema does. Many schemas have what only
// the older mode allows, such as \_ or a bare {, and are read as they were meant.
func (v *validator) compilePattern(source string) (library.Regexp, error) {
	if len(source) > maxPatternBytes {
		return nil, fmt.Errorf("it is over %d KiB", maxPatternBytes>>10)
	}
	const punctuation = " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
	plain := escape.ReplaceAllStringFunc(source, func(found string) string {
		if strings.Contains(punctuation, found[1:]) {
			return fmt.Sprintf(`\x%02x`, found[1])
		}
		return found
	})
	bound := regexp2.OptionMaxBacktrackingStackSize(maxBacktracking)
	compiled, err := regexp2.Compile(plain, regexp2.ECMAScript|regexp2.Unicode, bound)
	if err != nil && !unicodeOnly.MatchString(plain) {
		compiled, err = regexp2.Compile(plain, regexp2.ECMAScript, bound)
	}
	return &pattern{source, compiled, v}, err
}

func (p *pattern) String() string { return p.source }

func (p *pattern) MatchString(text string) bool {
	ctx := p.validator.ctx
	p.compiled.MatchTimeout = maxMatchTime
	if deadline, has := ctx.Deadline(); has {
		p.compiled.MatchTimeout = min(maxMatchTime, time.Until(deadline))
	}
	matches, err := p.compiled.MatchString(text)
	switch {
	case ctx.Err() != nil:
		panic(stop{context.Cause(ctx)})
	case errors.Is(err, regexp2.ErrBacktrackingStackLimit):
		panic(stop{fmt.Errorf("the pattern %.100q needs too much memory for a string of %d bytes", p.source, len(text))})
	case err != nil: // its own words quote the text
		panic(stop{fmt.Errorf("the pattern %.100q takes too long", p.source)})
	}
	return matches
}
