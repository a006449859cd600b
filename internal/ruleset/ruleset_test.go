package ruleset_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/rulesettest"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
	"penstock/internal/testkit"
)

// files is what a test's config may name.
type files map[string]string

func compile(text string, given files) (*ruleset.Catalog, error) {
	var config struct {
		Rulesets []ruleset.Config `yaml:"rulesets"`
		Limits   ruleset.Limits   `yaml:"rule_limits"`
	}
	document, err := strict.Parse("rules.yaml", []byte(text))
	if err == nil {
		err = cmp.Or(document.Decode(&config, nil), config.Limits.Validate())
	}
	if err != nil {
		return nil, err
	}
	catalog, err := ruleset.Compile(config.Rulesets, ruleset.Env{Limits: config.Limits, ReadFile: func(path string) ([]byte, error) {
		if content, found := given[path]; found {
			return []byte(content), nil
		}
		return nil, fs.ErrNotExist
	}})
	return catalog, document.Locate(setting.Under(err, "rulesets"))
}

// mustCompile gives the Program that runs the ruleset r.
func mustCompile(t testing.TB, text string, given files) *ruleset.Program {
	t.Helper()
	return mustCompileWith(t, text, given, &ruleset.ListConfig{Name: "r"})
}

func mustCompileWith(t testing.TB, text string, given files, list *ruleset.ListConfig, fromHeader ...setting.Pattern) *ruleset.Program {
	t.Helper()
	catalog, err := compile(text, given)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = catalog.Close() })
	program, err := catalog.Program(list, ruleset.Options{FromHeader: fromHeader})
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func try(t testing.TB, program *ruleset.Program, given string) (string, ruleset.Evaluation) {
	t.Helper()
	return rulesettest.Try(t, func(ctx context.Context, record *kgo.Record) (ruleset.Evaluation, error) {
		e, _, err := program.Evaluate(ctx, record, format.Decoder{})
		return e, err
	}, given)
}

type example struct{ ruleset, given, want string }

func expectExamples(t *testing.T, given files, examples []example) {
	t.Helper()
	for _, e := range examples {
		if e.want == "1" || e.want == "-1" || e.want == "0" {
			e.want += " " + e.given // the record is unchanged
		}
		program := mustCompile(t, "rulesets: [{name: r, "+e.ruleset+"}]", given)
		if got, evaluation := try(t, program, e.given); got != e.want {
			t.Errorf("%s\non   %s\ngot  %s (%s)\nwant %s", e.ruleset, e.given, got, evaluation.Reason, e.want)
		}
	}
}

func TestMatches(t *testing.T) {
	const groups = `match: {include: [{headers: {a: "^x", n: "(0,10]"}}, {body: fuel}], exclude: [{headers: {test: ""}}]}`
	expectExamples(t, nil, []example{
		{`match: /id IS NOT NULL AND /amount > 0`, `¦{"id":1,"amount":2}`, "0"},
		{`match: /id IS NOT NULL AND /amount > 0`, `¦{"id":1,"amount":0}`, "1"},
		{`match: /id IS NOT NULL`, `¦{"id":1`, "1"},
		{`match: "HEADER('a') = 'x' AND KEY() = 'k'"`, `a=x¦text`, "0"},
		{groups, "a=xy;n=10¦", "0"}, {groups, "a=xy;n= 1e-3¦", "0"}, {groups, "¦low fuel", "0"},
		{groups, "a=xy;n=0¦", "1"}, {groups, "a=xy;n=10.0000000000000000001¦", "1"}, {groups, "a=xy;n=ten¦", "1"},
		{groups, "a=yx;n=5¦", "1"}, {groups, "a=xy¦", "1"}, {groups, "test=¦low fuel", "1"},
		{`match: {exclude: [{body: "[5,)"}]}`, "¦4", "0"}, {`match: {exclude: [{body: "[5,)"}]}`, "¦5", "1"},
	})
}

func TestTheThreeKindsOfList(t *testing.T) {
	appends := func(letter string) string {
		return fmt.Sprintf(`{name: %s, actions: [{format: {header: h, pieces: [{}, {template: %[1]s}]}}]}`, letter)
	}
	program := mustCompileWith(t, fmt.Sprintf(`rulesets: [%s, %s, {name: N, match: "FALSE"}, {name: X, actions: [{parse: "(?P<x>never)"}]},
  {name: W, actions: [{format: {header: h, pieces: [{template: W}]}}, {time_window: {time: "0", layout: unix, max_age: 1s}}]}]`, appends("A"), appends("B")), nil, nil, "?")
	const padded = " A , B "
	for list, want := range map[string]string{
		"A,B": "0 h=AB A B", "A,N,B": "1", "N|A|B": "0 h=A A", "N|N": "1", "A:N:B": "0 h=AB A B", "A:N": "0 h=A A", "A:X:B": "-1",
		"N:N": "1", "X|A": "-1", "A:W:B": "0 h=AB A B", "W|B": "0 h=B B", padded: "0 h=AB A B", "A,Z": "-1", "A,B|N": "-1", "": "-1", "A,": "-1",
	} {
		got, e := try(t, program, "penstock-rule="+list+"¦")
		got = strings.NewReplacer("penstock-rule="+list+";", "", "penstock-rule="+list, "", "¦", " ").Replace(got) + strings.Join(e.Hits, " ")
		if strings.TrimSpace(got) != want {
			t.Errorf("%q: got %q (%s), want %q", list, got, e.Reason, want)
		}
	}
}

func TestTextActions(t *testing.T) {
	const lookup = `actions: [{lookup: {key: "##c##", header: name, map: {se: Sweden}%s}}]`
	expectExamples(t, files{"t.txt": "To ##a##: ##$body## ##$key####none##\r\n"}, []example{
		{`actions: [{format: {header: out, pieces: [{template: "##a##", substitute: [{pattern: x, with: y}], case: upper},
			{template: "-##b##", substitute: [{pattern: '\d', with: N, first: true}]}]}}]`, "a=xax;b=x12¦", "0 a=xax;b=x12;out=YAY-xN2¦"},
		{`actions: [{format: {pieces: [{substitute: [{pattern: '(\w+) (\w+)', with: "$2 $1"}], case: lower}]}}]`, "¦Low Fuel", "0 ¦fuel low"},
		{`actions: [{template: {file: t.txt, trim_newline: true}}]`, "a=##x##;x=no¦b", "0 a=##x##;x=no¦To ##x##: b k"},
		{`actions: [{template: t.txt}]`, "¦", "0 ¦To :  k\r\n"},
		{`actions: [{parse: '(?P<lvl>\w+) (?P<code>\d+):'}]`, "code=old¦WARN 17: low fuel", "0 lvl=WARN;code=17¦WARN 17: low fuel"},
		{`actions: [{parse: '(?P<lvl>\w+) (?P<code>\d+):'}]`, "¦low fuel", "-1"},
		{fmt.Sprintf(lookup, ""), "c=se¦", "0 c=se;name=Sweden¦"}, {fmt.Sprintf(lookup, ""), "c=no¦", "-1"},
		{fmt.Sprintf(lookup, ", default: ''"), "c=no¦", "0 c=no;name=¦"},
		{`actions: [{lookup: {key: "##$body##", map: {1: one}}}]`, "¦\x00\x00\x00\x00\x071", "0 ¦\x00\x00\x00\x00\x07one"},
		// A binary value may begin as a frame does.
		{`actions: [{lookup: {key: "##$body##", map: {"\0\0\0\0\0\0\0*": answer}}}]`, "¦\x00\x00\x00\x00\x00\x00\x00*", "0 ¦answer"},
		// A failure undoes the actions before it.
		{`actions: [{format: {pieces: [{template: new}]}}, {parse: "(?P<x>old)"}]`, "¦old", "-1"},
	})
}

func TestJSONActions(t *testing.T) {
	steps := func(list string) string { return "actions: [{json: {steps: [" + list + "]}}]" }
	const doc = `¦{"z":9007199254740993,"o":{"a":1,"b":2},"l":[{"n":3},{"n":1.50},{"n":7}]}`
	expectExamples(t, nil, []example{
		{`actions: [{extract: {jsonpath: {z: $.z, o: $.o, ns: "$.l[?@.n > 2].n", none: $.x}}}]`, doc, `0 z=9007199254740993;o={"a":1,"b":2};ns=[3,7]` + doc},
		{`actions: [{extract: {jsonpath: {s: $.s}}}]`, `¦{"s":"a\"b"}`, `0 s=a"b¦{"s":"a\"b"}`},
		{`actions: [{extract: {jsonpath: {s: $.s}}}]`, `¦{"s":`, "-1"},
		{steps(`{op: merge, selector: $.o, value: '{"b":9,"c":3}'}`), `¦{"o":{"a":1,"b":2}}`, `0 ¦{"o":{"a":1,"b":9,"c":3}}`},
		{steps(`{op: merge, value: '{"by":"##u##"}'}`), `u=x","admin":"y¦{}`, `0 u=x","admin":"y¦{"by":"x\",\"admin\":\"y"}`},
		{steps(`{op: get}`), "¦[" + strings.Repeat("0,", 250_000) + "0]", "-1"},
		{steps(`{op: get, selector: $.o}`), doc, `0 ¦{"a":1,"b":2}`},
		{steps(`{op: get, selector: $.z, type: string}`), doc, `0 ¦"9007199254740993"`},
		{steps(`{op: get, selector: $.o.b, header: b}`), doc, "0 b=2" + doc},
		{steps(`{op: get, selector: $.x}`), doc, "-1"}, {steps(`{op: get, selector: $..n}`), doc, "-1"},
		{steps(`{op: select, selector: $..n}`), doc, `0 ¦[3,1.50,7]`},
		{steps(`{op: select, selector: $.o.*}, {op: last}`), doc, `0 ¦2`},
		{steps(`{op: first, selector: $.l}`), doc, `0 ¦{"n":3}`}, {steps(`{op: last, selector: "$.l[*].n"}`), doc, `0 ¦7`},
		{steps(`{op: remove, selector: "$.l[?@.n < 5]"}, {op: remove, selector: $.o}, {op: remove, selector: $.x}`), doc, `0 ¦{"z":9007199254740993,"l":[{"n":7}]}`},
		{steps(`{op: set, selector: $.p.q, value: "##n##", type: number}, {op: set, selector: $.s, value: "##n##"}`), `n=4¦{"s":0}`, `0 n=4¦{"s":"4","p":{"q":4}}`},
		{steps(`{op: set, selector: "$[*].n", value: "true", type: boolean}`), `¦[{"n":1},{"n":2},{}]`, `0 ¦[{"n":true},{"n":true},{}]`},
		{steps(`{op: set, selector: $.n, value: "##n##", type: number}`), `n=four¦{}`, "-1"},
		{steps(`{op: set, selector: $.a.b, value: x}`), `¦{"a":1}`, "-1"},
		{steps(`{op: get}`), "¦" + strings.Repeat("[", 129) + strings.Repeat("]", 129), "-1"},
		{`actions: [{json_template: '{"to":"Dear ##a##","raw":##a##,"none":##b##}'}]`, "a=\"\\\n\xff¦", "0 a=\"\\\n\xff¦" + `{"to":"Dear \"\\\n\ufffd","raw":"\"\\\n\ufffd","none":null}`},
	})
}

func TestXMLActions(t *testing.T) {
	expectExamples(t, nil, []example{
		{`actions: [{xml_merge: s}]`, "s=<s><b/></s>¦<r><a/></r>", "0 s=<s><b/></s>¦<r><a/><b/></r>"},
		{`actions: [{xml_merge: {header: s, into: /r/a}}]`, `s=<s xmlns:p="u"><p:b/></s>¦<r><a/></r>`, `0 s=<s xmlns:p="u"><p:b/></s>¦<r><a><p:b xmlns:p="u"/></a></r>`},
		{`actions: [{xml_merge: s}]`, "¦<r/>", "-1"},
		{`actions: [{xml_cut: /r/a}]`, "¦<?xml version='1.0' encoding='ISO-8859-1'?><r b='&#10;'>\xe5<a/></r>", `0 ¦<?xml version='1.0' encoding='UTF-8'?><r b="&#10;">å</r>`},
		{`actions: [{xml_cut: /r/a}]`, "¦<r><a/><b/></r>", "0 ¦<r><b/></r>"},
		{`actions: [{xml_cut: //@x}]`, `¦<?xml version="1.0"?><r x="1" y="&lt;"> a &amp; b </r>`, `0 ¦<?xml version="1.0"?><r y="&lt;"> a &amp; b </r>`},
		{`actions: [{xml_cut: /r/none}]`, "¦<r><a></a></r>", "0"}, {`actions: [{xml_cut: /r}]`, "¦<r/>", "-1"},
		{`actions: [{extract: {xpath: {id: /r/@id, t: "/r/n:a", c: "count(/r/*)", none: /r/x}, namespaces: {n: u}}}]`,
			`¦<r id="7" xmlns:q="u"><q:a>x<i>y</i></q:a></r>`, `0 id=7;t=xy;c=1¦<r id="7" xmlns:q="u"><q:a>x<i>y</i></q:a></r>`},
		{`actions: [{xml_cut: /r/a}]`, `¦<!DOCTYPE r [<!ENTITY e "x">]><r/>`, "-1"}, {`actions: [{xml_cut: /r/a}]`, "¦<r/><r/>", "-1"},
		{`actions: [{xml_cut: /r/a}]`, "¦<r>" + strings.Repeat("<a/>", 250_000) + "</r>", "-1"},
		{`actions: [{xml_cut: /r/a}]`, "¦plain", "-1"}, {`actions: [{xml_cut: /r/a}]`, "¦" + strings.Repeat("<r>", 129) + strings.Repeat("</r>", 129), "-1"},
	})
}

func TestTimeWindows(t *testing.T) {
	const age = `actions: [{time_window: {time: /at, max_age: 60s}}]`
	const night = `actions: [{time_window: {time: /at, layout: "2006-01-02 15:04", zone: Asia/Tokyo, hours: 22:00-06:00, weekdays: [Fri]}}]`
	const office = `actions: [{time_window: {time: /at, layout: unix, zone: America/New_York, hours: 09:00-17:00}}]`
	ago := func(d time.Duration) string {
		return fmt.Sprintf(`¦{"at":%q}`, time.Now().Add(-d).Format(time.RFC3339Nano))
	}
	// A clock that stands still, so that the edge can be hit exactly.
	synctest.Test(t, func(t *testing.T) {
		expectExamples(t, nil, []example{
			{age, ago(59 * time.Second), "0"}, {age, ago(60 * time.Second), "1"}, {age, `¦{"at":"noon"}`, "-1"}, {age, `¦{}`, "-1"},
			{`actions: [{time_window: {max_age: 1s}}]`, "¦", "0"},
			{night, `¦{"at":"2026-01-02 22:00"}`, "0"}, {night, `¦{"at":"2026-01-03 05:59"}`, "0"}, {night, `¦{"at":"2026-01-03 06:00"}`, "1"},
			{night, `¦{"at":"2026-01-02 05:00"}`, "1"}, {night, `¦{"at":"2026-01-02 21:59"}`, "1"},
			{office, `¦{"at":1767362400}`, "0"}, {office, `¦{"at":1767362399}`, "1"}, {office, `¦{"at":1e300}`, "-1"},
		})
	})
}

func TestARecordCannotGrowWithoutBound(t *testing.T) {
	for _, growing := range []string{
		`format: {pieces: [{substitute: [{pattern: ., with: "$0$0$0$0"}]}]}`, `format: {pieces: [{template: "##$body####$body####$body##"}]}`,
		`json: {steps: [{op: select, selector: $..*}]}`, `json: {steps: [{op: set, selector: $..*, value: "##$body##"}]}`,
	} {
		program := mustCompile(t, "rule_limits: {max_batch_bytes: 1000}\nrulesets: [{name: r, actions: [{"+growing+"}]}]", nil)
		if got, e := try(t, program, `¦[[[["`+strings.Repeat("x", 400)+`"]]]]`); !strings.Contains(e.Reason, "max_batch_bytes") {
			t.Errorf("%s: got %.40s (%s)", growing, got, e.Reason)
		}
	}
}

// expectToStop runs a ruleset that would take many minutes, under a context that soon ends.
func expectToStop(t *testing.T, actions string, given files, body string) {
	t.Helper()
	program := mustCompile(t, "rulesets: [{name: r, actions: [{"+actions+"}]}]", given)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	runner := new(ruleset.Runner)
	runner.Prepare(program.Catalog(), format.Decoder{})
	runner.Begin(&kgo.Record{Value: []byte(body)})
	done := make(chan ruleset.Result, 1)
	go func() { done <- runner.Run(ctx, program) }()
	testkit.Eventually(t, actions+" to stop", func() bool { return len(done) > 0 })
	if result := <-done; !errors.Is(result.Err(), context.DeadlineExceeded) || runner.Changed() {
		t.Errorf("%s: got %d, %v", actions, result.Code, result.Err())
	}
}

func TestAnActionWhoseTimeIsUpGivesItsWorkerBack(t *testing.T) {
	const steep = `"//a[count(//a[count(//a) > 0]) > 0]"`
	elements := "<r>" + strings.Repeat("<a/>", 5000) + "</r>"
	expectToStop(t, "extract: {xpath: {n: "+steep+"}}", nil, elements)
	expectToStop(t, "xml_cut: "+steep, nil, elements)
	expectToStop(t, `format: {pieces: [{substitute: [{pattern: "a*b|a", with: ""}]}]}`, nil, strings.Repeat("a", 90_000))
}
