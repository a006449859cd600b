package expr

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// lexer reads the words of an expression. It keeps its first error and then
// stands at the end, so the rules that use it need not check for one.
type lexer struct {
	source string
	at     int
	err    *SyntaxError
}

func newLexer(source string) lexer {
	l := lexer{source: source}
	if len(source) > maxLength {
		l.failAt(maxLength, "an expression has at most %d bytes", maxLength)
		return l
	}
	for at, r := range source {
		if r == utf8.RuneError && !strings.HasPrefix(source[at:], string(utf8.RuneError)) {
			l.failAt(at, "the text is not UTF-8")
		}
	}
	return l
}

func isNameRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func (l *lexer) rest() string { return l.source[l.at:] }

func (l *lexer) sees(token string) bool { return strings.HasPrefix(l.rest(), token) }

// take consumes token if it comes next, with no space before it.
func (l *lexer) take(token string) bool {
	seen := l.sees(token)
	if seen {
		l.at += len(token)
	}
	return seen
}

// run consumes the characters that fit.
func (l *lexer) run(fits func(rune) bool) string {
	from := l.at
	l.at = len(l.source) - len(strings.TrimLeftFunc(l.rest(), fits))
	return l.source[from:l.at]
}

// next moves to the next token, and gives its position.
func (l *lexer) next() int {
	l.run(unicode.IsSpace)
	return l.at
}

// symbol consumes the first of the symbols that comes next, and gives it.
func (l *lexer) symbol(symbols ...string) string {
	l.next()
	for _, symbol := range symbols {
		if l.take(symbol) {
			return symbol
		}
	}
	return ""
}

func (l *lexer) keyword(keyword string) bool {
	from := l.next()
	if strings.EqualFold(l.run(isNameRune), keyword) {
		return true
	}
	l.at = from
	return false
}

// quoted reads text between quotes, where a doubled quote stands for one.
func (l *lexer) quoted(mark string) string {
	var content strings.Builder
	for l.take(mark) {
		piece, _, closed := strings.Cut(l.rest(), mark)
		if l.at += len(piece); !closed {
			l.expected("a closing " + mark)
			break
		}
		l.at += len(mark)
		if content.WriteString(piece); l.sees(mark) {
			content.WriteString(mark)
		}
	}
	return content.String()
}

func (l *lexer) name(what string) string {
	if l.sees(`"`) {
		return l.quoted(`"`)
	}
	name := l.run(isNameRune)
	if name == "" {
		l.expected(what)
	}
	return name
}

// path starts after the first slash.
func (l *lexer) path() (steps path) {
	for wantName := !l.sees("["); wantName || l.sees("["); wantName = !l.seesDivision() && l.take("/") {
		if len(steps) == maxDepth {
			l.failAt(l.at, "a path has at most %d steps", maxDepth)
		}
		if wantName {
			steps = append(steps, step{name: l.name("a field name")})
		} else {
			steps = append(steps, l.index())
		}
	}
	if l.seesUnquotedName() {
		l.expected(`the end of the path (quote a name that has more than letters, digits and _, as in /"odd-name"; a field of a field is /a/b)`)
	}
	return steps
}

func (l *lexer) seesDivision() bool {
	after, isSlash := strings.CutPrefix(l.rest(), "/")
	following, _ := utf8.DecodeRuneInString(after)
	return isSlash && unicode.IsSpace(following)
}

// seesUnquotedName finds /a.b and /order-id, but lets /a-1 and /a-NOW() be subtractions.
func (l *lexer) seesUnquotedName() bool {
	after, isHyphen := strings.CutPrefix(l.rest(), "-")
	following, _ := utf8.DecodeRuneInString(after)
	isCall := strings.HasPrefix(strings.TrimSpace(strings.TrimLeftFunc(after, isNameRune)), "(")
	return l.sees(".") || isHyphen && unicode.IsLetter(following) && !isCall
}

func (l *lexer) index() step {
	l.take("[")
	from := l.at
	written := l.run(func(r rune) bool { return r >= '0' && r <= '9' })
	index, err := strconv.ParseInt(written, 10, 32)
	switch {
	case written == "":
		l.expected("an index, counted from 0")
	case err != nil:
		l.failAt(from, "the index is too large")
	case !l.take("]"):
		l.expected("]")
	}
	return step{index: int(index), isIndex: true}
}

// end gives the first error, which may be that the text goes on.
func (l *lexer) end(what string) error {
	if l.next() < len(l.source) {
		l.expected(what)
	}
	if l.err != nil {
		return l.err
	}
	return nil
}

func (l *lexer) expected(what string) {
	const shown = 24
	found, _ := utf8.DecodeRuneInString(l.rest())
	word := l.rest()[:len(l.rest())-len(strings.TrimLeftFunc(l.rest(), isNameRune))]
	switch {
	case l.rest() == "":
		l.failAt(l.at, "expected %s, but the expression ends", what)
	case word != "":
		l.failAt(l.at, "expected %s, but found %.*q", what, shown, word)
	default:
		l.failAt(l.at, "expected %s, but found %q", what, found)
	}
}

func (l *lexer) failAt(at int, format string, args ...any) {
	if l.err == nil {
		l.err = &SyntaxError{Column: utf8.RuneCountInString(l.source[:at]) + 1, Problem: fmt.Sprintf(format, args...)}
	}
	l.at = len(l.source)
}
