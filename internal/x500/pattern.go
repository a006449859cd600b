package x500

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// lineBreaks are what Java's ".", "$" or "\s" treat otherwise than Go's.
	lineBreaks = "\n\v\r\u0085\u2028\u2029"
	// foldedToASCII are the Kelvin sign and the long s, which (?i) takes for k and s in Go alone.
	foldedToASCII = "\u212a\u017f"

	sharedEscape = `\\(?:[^0-9A-Za-z[:^ascii:]]|[dDsSwWtnrf]|x[0-9A-Fa-f]{2}|[pP]\{[LMNPSZ][a-z]?\})`
	sharedCount  = `(?:0|[1-9]\d*)`
)

var (
	// sharedToken is a piece of syntax that means the same in Java and in Go.
	sharedToken = regexp.MustCompile(`^(?:` + sharedEscape + `|\\[Az]` +
		`|\[(?:\^|` + sharedEscape + `|[^\\\[\]^])(?:` + sharedEscape + `|[^\\\[\]])*\]` +
		`|\{` + sharedCount + `(?:,` + sharedCount + `?)?\}` +
		`|\(\?(?:i?:|i\)|<[A-Za-z][A-Za-z0-9]*>)|[^\\\[{])`)
	beyondASCII = regexp.MustCompile(`\\[pPx]|[[:^ascii:]]`)
)

// pattern is a Java regular expression, of the kind that Go reads in the same way.
type pattern struct {
	// whole matches all of a subject. first finds a match, and later one that begins after
	// the first character, where ^ cannot match. Each has the match itself as group 1.
	whole, first, later *regexp.Regexp
	// disputed are the characters of a subject on which Java and Go would differ.
	disputed string
}

func compile(text string) (*pattern, error) {
	ignoresCase, err := checkTokens(text)
	if err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if failure, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf("`%s` is wrong or not supported: %s", failure.Expr, failure.Code)
	}
	if err == nil {
		err = checkRepeats(tree)
	}
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(tree.CapNames(), func(name string) bool { return name == "" })
	if slices.Sort(names); len(slices.Compact(names)) < len(names) {
		return nil, errors.New("two groups have the same name")
	}
	p := &pattern{disputed: lineBreaks}
	if ignoresCase {
		p.disputed += foldedToASCII
	}
	var failures [3]error
	p.whole, failures[0] = regexp.Compile(`^(` + text + `)$`)
	p.first, failures[1] = regexp.Compile(`(` + text + `)`)
	p.later, failures[2] = regexp.Compile(`^.+?(` + text + `)`)
	if errors.Join(failures[:]...) != nil {
		return nil, errors.New("there is too much; make it shorter")
	}
	return p, nil
}

// checkTokens lets through only syntax that is known to be shared.
func checkTokens(text string) (ignoresCase bool, err error) {
	for rest := text; rest != ""; {
		token := sharedToken.FindString(rest)
		before := text[:len(text)-len(rest)]
		if token == "" || token == "(" && strings.HasPrefix(rest, "(?") || token == "[^]" ||
			token[0] == '[' && strings.Contains(token, "&&") || token == "(?i)" && before != "" && before != "^" {
			return false, fmt.Errorf("`%.12s` begins something that is not supported, such as a look-around, a back reference, "+
				`\b, \Q, a class within a class, or a flag other than a leading (?i); write the rule without it`, rest)
		}
		ignoresCase = ignoresCase || strings.HasPrefix(token, "(?i")
		rest = rest[len(token):]
		if token == "(?i)" && strings.IndexAny(rest, "*+?{") == 0 {
			return false, errors.New("a repeat follows (?i); remove it")
		}
	}
	if ignoresCase && beyondASCII.MatchString(text) {
		return false, errors.New(`(?i) is supported only with ASCII, and without \p and \x; write both cases, as in [éÉ]`)
	}
	return ignoresCase, nil
}

// checkRepeats refuses the loops after which Java's groups hold other text than Go's.
func checkRepeats(node *syntax.Regexp) error {
	if node.Op == syntax.OpStar || node.Op == syntax.OpPlus || node.Op == syntax.OpRepeat {
		body := node.Sub[0]
		if canBeEmpty(body) {
			return errors.New("repeating what can match nothing, as in (a*)+, is not supported; make it match at least one character")
		}
		if slices.ContainsFunc(body.Sub, func(inner *syntax.Regexp) bool { return inner.MaxCap() > 0 }) {
			return errors.New("a group within a repeated group is not supported; write the inner one as (?:…)")
		}
	}
	for _, inner := range node.Sub {
		if err := checkRepeats(inner); err != nil {
			return err
		}
	}
	return nil
}

func canBeEmpty(node *syntax.Regexp) bool {
	switch node.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL, syntax.OpNoMatch:
		return false
	case syntax.OpAlternate:
		return slices.ContainsFunc(node.Sub, canBeEmpty)
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		return !slices.ContainsFunc(node.Sub, func(inner *syntax.Regexp) bool { return !canBeEmpty(inner) })
	case syntax.OpRepeat:
		return node.Min == 0 || canBeEmpty(node.Sub[0])
	default:
		return true
	}
}

// replaceAll is Java's, which unlike Go's also replaces an empty match right after another.
func (p *pattern) replaceAll(subject string, replacement []piece) (string, error) {
	var result strings.Builder
	copied := 0
	for finder, base := p.first, 0; ; finder = p.later {
		match := finder.FindStringSubmatchIndex(subject[base:])
		if match == nil {
			return result.String() + subject[copied:], nil
		}
		start, end := base+match[2], base+match[3]
		result.WriteString(subject[copied:start])
		for _, piece := range replacement {
			result.WriteString(piece.text)
			if at := 2 * piece.group; at > 0 && match[at] >= 0 {
				result.WriteString(subject[base+match[at] : base+match[at+1]])
			}
		}
		copied, base = end, end
		if start < end {
			_, size := utf8.DecodeLastRuneInString(subject[:end])
			base -= size
		} else if next, _ := utf8.DecodeRuneInString(subject[end:]); next > 0xffff {
			return "", fmt.Errorf("a rule matches nothing before %U, which Java would cut in two", next)
		}
	}
}
