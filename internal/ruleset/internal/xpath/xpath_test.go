package xpath

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"penstock/internal/ruleset/internal/xmldoc"
)

var prefixes = map[string]string{"d": "urn:d", "q": "urn:p"}

func mustParse(t testing.TB, text string) *xmldoc.Document {
	t.Helper()
	document, err := xmldoc.Parse([]byte(text), 128, 250_000)
	if err != nil {
		t.Fatal(err)
	}
	return document
}

func evaluate(t testing.TB, path, document string) string {
	t.Helper()
	compiled, err := Compile(path, prefixes)
	if err != nil {
		t.Fatal(err)
	}
	text, _, err := compiled.Text(t.Context(), mustParse(t, document))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

type example struct{ document, path, want string }

const (
	order  = `<o n="7"><l>3</l><l> 4.5 </l><l>x</l><t>1200</t></o>`
	spaced = `<o xmlns="urn:d" xmlns:p="urn:p" n="1" p:n="2"><l/><p:l/><p:m/><l xmlns=""/></o>`
	mixed  = "<?xml version='1.0'?>\n<?first a?>\n<o>a<![CDATA[<b>]]>c<!--d--><![CDATA[]]><?e f?>\r\n</o>\n"
)

// A build with the tag xslt checks these against libxml2.
var examples = []example{
	{order, "sum(/o/l[position() < 3])", "7.5"}, {order, "sum(/o/l)", "NaN"}, {order, "sum(/o/none)", "0"},
	{order, "(/o/t | /o/l)[1]", "3"}, {order, "/o/t/preceding-sibling::l", "3"}, {order, "/o/t/preceding-sibling::l[1]", "x"},
	{order, "count(//l/..)", "1"}, {order, "count(//l | /o/*)", "4"}, {order, "name(//l/ancestor-or-self::*[last()])", "o"},
	{order, "/o/t/preceding::text()[2]", " 4.5 "}, {order, "count(/o/l[1]/following::node())", "6"}, {order, "count(/o/@n/following-sibling::*)", "0"},
	{order, "//l[. > 3][1]", " 4.5 "}, {order, "//l[1.5]", ""}, {order, "//l[0]", ""}, {order, "//l[last()]", "x"},
	{order, "contains(/o/t, 120)", "true"}, {order, "concat(1, true(), /o/@n)", "1true7"},
	{order, "//l = 4.5", "true"}, {order, "//l = '4.5'", "false"}, {order, "//l != //l", "true"}, {order, "//t != //t", "false"},
	{order, "//none != 1", "false"}, {order, "//none = false()", "true"}, {order, "4 < //l", "true"}, {order, "//l >= //t", "false"},
	{order, "'2' > true()", "true"}, {order, "3 > 2 > 1", "false"},
	{order, "1 div 0", "Infinity"}, {order, "-1 div 0", "-Infinity"}, {order, "-0", "0"}, {order, "-5 mod 3", "-2"}, {order, "--1 - -1", "2"},
	{order, "round(-2.5)", "-2"}, {order, "1 div round(-0.2)", "-Infinity"}, {order, "number('+1')", "NaN"}, {order, "number(' -.5 ')", "-0.5"},
	{order, "substring('åbcde', 1.5, 2.6)", "bcd"}, {order, "substring('abc', -1 div 0, 1 div 0)", ""}, {order, "string-length('å€')", "2"},
	{order, "translate('a-bå', 'åaa-', 'xyz')", "ybx"}, {order, "normalize-space(' a \u00a0 b ')", "a \u00a0 b"}, {order, "substring-before('ab', 'c')", ""},
	{`<div><div>6</div><mod>4</mod><a-b>1</a-b></div>`, "div/div mod div/mod * */a-b", "2"},
	{spaced, "count(/d:o/q:*)", "2"}, {spaced, "count(/o)", "0"}, {spaced, "count(//l)", "1"}, {spaced, "count(/*/@*)", "2"},
	{spaced, "/*/@q:n", "2"}, {spaced, "/*/@d:n", ""}, {spaced, "name(//q:l)", "p:l"}, {spaced, "namespace-uri(/*)", "urn:d"},
	{spaced, "count(/*/namespace::* | /*/namespace::p)", "3"}, {spaced, "//q:m/namespace::p", "urn:p"}, {spaced, "name(//q:m/namespace::p/..)", "p:m"},
	{mixed, "/o/text()", "a<b>c"}, {mixed, "count(/node())", "2"}, {mixed, "/", "a<b>c\n"}, {mixed, "//comment()", "d"},
	{mixed, "//processing-instruction('e')", "f"}, {mixed, "name(/processing-instruction())", "first"},
	{"<o a='1\n2\t3&#10;4'/>", "/o/@a", "1 2 3\n4"}, {`<o xml:lang="en-GB"><l/></o>`, "count(//l[lang('EN')] | //@xml:lang)", "2"},
	{"\xff\xfe<\x00o\x00>\x00\xe5\x00<\x00/\x00o\x00>\x00", "/o", "å"},
}

// departures are where libxml2 2.9 leaves the standard, which is followed here.
var departures = []example{
	{order, "number('1e3')", "NaN"}, {order, "number('-')", "NaN"}, {order, "0.1 + 0.2", "0.30000000000000004"}, {order, "100000 * 100000 * 100000", "1000000000000000"},
	{order, "count(/o/@n/following::l)", "3"}, {spaced, "count(//l/namespace::*)", "2"}, {mixed, "count(/o/text())", "2"},
	{"<o/><!--c-->", "count(//comment()/preceding::*)", "1"}, {"<o><?p?></o>", "/o = //processing-instruction()", "true"},
}

func TestPathsGiveWhatXPath1Defines(t *testing.T) {
	for _, e := range append(departures, examples...) {
		if got := evaluate(t, e.path, e.document); got != e.want {
			t.Errorf("%s on %s: got %q, want %q", e.path, e.document, got, e.want)
		}
	}
}

var mistakes = map[string]string{
	"/r/a[1] rubbish": "column 9 has rubbish in place of an operator or the end", "/r/a]": "column 5 has ]", "/r/a[": "it ends where a path",
	"/r/": "it ends where a name", "'open": "column 1 has '", "/r/x:a": "the prefix x stands for nothing", "/r/*:a": "column 5 has :",
	"sideways::a": "there is no axis sideways", "$n": "there are no variables", "ends-with(., 'a')": "XPath 1.0 has no function ends-with()",
	"count()": "count() cannot take 0 arguments", "true(1)": "cannot take 1", "count(1)": "count() is for nodes, and not for a number",
	"1 | /r": "| is for nodes", "'a'/r": "/ is for nodes, and not for a string", "true()[1]": "a predicate is for nodes", "/r/name()": "column 8 has (",
	"/r/(a|b)": "in place of a name", "concat('a', 'b',)": "column 17 has )", ".[1]": "column 2 has [",
}

func TestWhatIsNotSupportedDoesNotCompile(t *testing.T) {
	expect := func(path, want string) {
		if _, err := CompileNodes(path, prefixes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", path, err, want)
		}
	}
	for path, want := range mistakes {
		expect(path, want)
	}
	expect("id('a')", "id() needs a DOCTYPE")
	expect("count(/r)", "gives a number")
	expect(strings.Repeat("(", 5000), "over 4096 bytes")
}

func TestLongListsTakeNoTimeThatGrowsWithTheirSquare(t *testing.T) {
	document := "<r>" + strings.Repeat("<a>1</a><b>2</b>", 60_000) + "</r>"
	if got := evaluate(t, "concat(count(//a/following-sibling::*[1]), //a = //b, //a > //b)", document); got != "60000falsefalse" {
		t.Errorf("got %s", got)
	}
}

func TestASetOfNodesHasABound(t *testing.T) {
	var declarations strings.Builder
	for n := range 1000 {
		fmt.Fprintf(&declarations, ` xmlns:p%d="u"`, n)
	}
	path, _ := Compile("//namespace::*", nil)
	if _, err := path.Nodes(t.Context(), mustParse(t, "<r"+declarations.String()+">"+strings.Repeat("<a/>", 100_000)+"</r>")); !errors.Is(err, errTooMany) {
		t.Errorf("got %v", err)
	}
}

func FuzzAPathThatCompilesCanBeEvaluated(f *testing.F) {
	for _, e := range examples {
		f.Add(e.path, e.document)
	}
	f.Fuzz(func(t *testing.T, text, body string) {
		path, pathErr := Compile(text, prefixes)
		document, bodyErr := xmldoc.Parse([]byte(body), 8, 16)
		if pathErr != nil || bodyErr != nil || strings.Count(text, "[") > 4 {
			return
		}
		before, _, err := path.Text(t.Context(), document)
		written := string(document.Append(nil))
		if after := evaluate(t, text, written); err != nil || after != before {
			t.Errorf("got %q, %v, and %q once the document is written as %q", before, err, after, written)
		}
	})
}
