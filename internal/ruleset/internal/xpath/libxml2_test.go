//go:build xslt

package xpath

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"penstock/internal/ruleset/internal/xpath/internal/libxml2"
)

func TestLibxml2AgreesWithTheExamples(t *testing.T) {
	for _, e := range examples {
		if got, err := libxml2.Evaluate(e.path, e.document, prefixes); got != e.want || err != nil {
			t.Errorf("%s on %s: libxml2 gives %q, %v; want %q", e.path, e.document, got, err, e.want)
		}
	}
}

func TestLibxml2RefusesTheMistakesToo(t *testing.T) {
	for path := range mistakes {
		if got, err := libxml2.Evaluate(path, "<r><a/></r>", prefixes); err == nil {
			t.Errorf("%s: libxml2 gives %q", path, got)
		}
	}
}

// generator keeps clear of the places where libxml2 leaves the standard; see departures.
type generator struct{ *rand.Rand }

func (g generator) one(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) element(depth int, declarations string) string {
	name := g.one("a", "a", "b", "div", "p:a", "p:b")
	if declarations == "" {
		declarations = g.one("", "", "", "", ` xmlns="urn:d"`, ` xmlns=""`, ` xmlns:p="urn:d"`)
	}
	out := "<" + name + declarations + g.one("", ` a="1"`, ` a=" 2.5 "`, " a='x\n&#10;y'") + g.one("", "", ` b="2"`, ` p:a="-3"`, ` xml:lang="en-GB"`, ` xml:lang="SV"`) + ">"
	for range g.IntN(2 + 2*depth) {
		if depth > 0 && g.IntN(3) > 0 {
			out += g.element(depth-1, "")
		} else {
			out += g.one("1", "2", " 3 ", "0.5", "x", "å y", "\r\n", "&lt;", "<![CDATA[<4]]>", "<!--5-->", "<?a 6?>", "<?b 8?>")
		}
	}
	return out + "</" + name + ">"
}

func (g generator) predicates(depth int) (out string) {
	for depth > 0 && g.IntN(3) == 0 {
		out += "[" + g.one("1", "2", "last()", "position() > 1", "position() mod 2 = 1", "@a", g.any(depth-1), g.truth(depth-1)) + "]"
	}
	return out
}

func (g generator) step(depth int) string {
	if g.IntN(8) == 0 {
		return g.one(".", "..")
	}
	axis := g.one("", "", "", "", "self::", "child :: ", "parent::", "descendant::", "descendant-or-self::", "ancestor::", "ancestor-or-self::",
		"following-sibling::", "preceding-sibling::", "preceding::", "ancestor-or-self::*[1]/following::", "@", "attribute::")
	return axis + g.one("a", "a", "b", "div", "*", "*", "*", "node()", "node()", "q:a", "q:*", "d:a", "d:*", "text()", "comment()",
		"processing-instruction()", "processing-instruction('a')") + g.predicates(depth)
}

func (g generator) nodes(depth int) string {
	if depth > 0 && g.IntN(4) == 0 {
		return "(" + g.nodes(depth-1) + " | " + g.nodes(depth-1) + ")" + g.predicates(depth) + g.one("", "/"+g.step(depth-1))
	}
	out := g.one("//", "//", "//", "/*/", "", ".//") + g.step(depth)
	for g.IntN(3) == 0 {
		out += g.one("/", "/", "//") + g.step(depth)
	}
	return out
}

// fill puts an expression of that type in place of each of N, S, X (a number), B and A (any).
func (g generator) fill(depth int, shapes ...string) (out string) {
	makers := map[rune]func(int) string{'N': g.nodes, 'S': g.text, 'X': g.number, 'B': g.truth, 'A': g.any}
	for _, r := range g.one(shapes...) {
		if maker := makers[r]; maker != nil {
			out += maker(depth - 1)
		} else {
			out += string(r)
		}
	}
	return out
}

func (g generator) number(depth int) string {
	if depth <= 0 {
		return g.one("0", "1", "2", "3", ".5", "2.5", "-1", "-1.5", "(0 div 0)", "(1 div 0)")
	}
	return g.fill(depth, "count(N)", "count(N)", "sum(N)", "number(A)", "number()", "string-length(S)", "floor(X)", "ceiling(X)", "round(X)",
		"(X + A)", "(A - X - X)", "X * X", "(X div 2)", "(X mod X)", "- X", "(X + X * X)")
}

func (g generator) text(depth int) string {
	if depth <= 0 {
		return g.one("''", "'1'", `"x"`, "' 3 '", "'å y'", "'2.5'", "'en'", "'sv'", "12")
	}
	return g.fill(depth, "N", "string(N)", "string(B)", "string()", "name(N)", "local-name(N)", "namespace-uri(N)", "name()", "concat(S, S, B)", "normalize-space(S)",
		"substring(S, X)", "substring(S, X, X)", "substring-before(S, S)", "substring-after(S, S)", "translate(S, S, S)")
}

func (g generator) truth(depth int) string {
	if depth <= 0 {
		return g.one("true()", "false()", "lang('en')")
	}
	return g.fill(depth, "(A = A)", "(A != A)", "(N = N)", "(N != N)", "(N = A)", "(A < A)", "(A <= N)", "(N > A)", "(A >= A)", "(A or A and A)", "(X < X = B)",
		"not(A)", "boolean(A)", "contains(S, S)", "starts-with(S, S)", "lang(S)")
}

func (g generator) any(depth int) string { return g.fill(depth+1, "N", "S", "X", "B") }

func TestRandomPathsGiveWhatLibxml2Gives(t *testing.T) {
	const documents, pathsEach = 200, 100
	g, telling, failures := generator{rand.New(rand.NewPCG(1, 2))}, 0, 0
	for range documents {
		document := g.one("", "<?xml version='1.0'?>\n", "<?a 7?>") + g.element(3, ` xmlns:p="urn:p"`) + g.one("", "\n")
		for range pathsEach {
			// A set is told by its size, and by two of its nodes.
			path := strings.ReplaceAll(g.one(g.any(3), "concat(count(SET), name(SET), SET, name((SET)[last()]), (SET)[2])"), "SET", g.nodes(2))
			if len(path) > maxLength {
				continue
			}
			// Without parentheses libxml2 takes a short cut, which is wrong for some paths.
			want, err := libxml2.Evaluate("("+path+")", document, prefixes)
			if err != nil {
				t.Fatalf("%s: %v", path, err)
			}
			// libxml2 writes only 15 digits.
			got := evaluate(t, path, document)
			if got != want && !(math.Abs(parseNumber(got)/libxml2Number(want)-1) < 1e-12) {
				if t.Errorf("%s\non %q\ngives %q, and %q in libxml2", path, document, got, want); failures > 5 {
					t.FailNow()
				}
				failures++
			}
			if !slices.Contains([]string{"", "0", "NaN", "false"}, want) {
				telling++
			}
		}
	}
	if telling < documents*pathsEach/4 {
		t.Errorf("only %d paths found anything", telling)
	}
}

func libxml2Number(text string) (n float64) {
	if _, err := fmt.Sscanln(text, &n); err != nil {
		return math.NaN()
	}
	return n
}
