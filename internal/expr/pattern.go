package expr

import (
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
)

// maxPatternSteps bounds the compiled size of one text's regular expressions,
// which a few repeats such as x{1000} would make large.
const maxPatternSteps = 10000

var errRepeats = fmt.Errorf("the regular expressions repeat too much: written out, they may have %d parts", maxPatternSteps)

// pattern is a regular expression, which may take all of its steps at each character.
type pattern struct {
	*regexp.Regexp
	steps int
}

// CompilePattern holds a regular expression that stands alone to the limit of those in expressions.
func CompilePattern(source string) (*regexp.Regexp, error) {
	p, err := compilePattern(source, maxPatternSteps)
	return p.Regexp, err
}

func compilePattern(source string, maxSteps int) (p pattern, _ error) {
	parsed, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return p, err
	}
	if p.steps = steps(parsed); p.steps > maxSteps {
		return p, errRepeats
	}
	p.Regexp, err = regexp.Compile(source)
	return p, err
}

// steps is about the size of a pattern with its repeats written out.
func steps(pattern *syntax.Regexp) int {
	count := 1
	if pattern.Op == syntax.OpLiteral {
		count = len(pattern.Rune)
	}
	for _, sub := range pattern.Sub {
		count += steps(sub)
	}
	if pattern.Op == syntax.OpRepeat {
		count *= max(pattern.Min, pattern.Max, 1)
	}
	return count
}

// matches feeds a long search its text by the character, since package regexp has no other way to be interrupted.
func (p pattern) matches(r *Record, text string) bool {
	if r.pace.pause == nil {
		return p.MatchString(text)
	}
	if prefix, _ := p.LiteralPrefix(); !strings.Contains(text, prefix) {
		return false
	}
	if work := p.steps * patternWork; len(text) > WorkPerPause/work {
		return p.MatchReader(&pacedReader{*strings.NewReader(text), r, work})
	}
	return r.work(len(text)*p.steps*patternWork) && p.MatchString(text)
}

// pacedReader ends early if the evaluation is abandoned.
type pacedReader struct {
	text   strings.Reader
	record *Record
	work   int
}

func (p *pacedReader) ReadRune() (rune, int, error) {
	if !p.record.work(p.work) {
		return 0, 0, io.EOF
	}
	return p.text.ReadRune()
}
