package rules

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset/action"
	"penstock/internal/setting/strict"
	"penstock/internal/testkit"
)

// files is what a test's config may name.
type files map[string]string

func compile(text string, given files, plugins ...Plugin) (*Book, error) {
	document, err := strict.Parse("rules.yaml", []byte(text))
	var config Config
	if err == nil {
		err = document.Decode(&config, nil)
	}
	if err != nil {
		return nil, err
	}
	book, err := config.Compile(Materials{Plugins: plugins, HasRegistry: true, ReadFile: func(path string) ([]byte, error) {
		if content, found := given[path]; found {
			return []byte(content), nil
		}
		return nil, fs.ErrNotExist
	}})
	return book, document.Locate(err)
}

func mustCompile(t testing.TB, text string, given files, plugins ...Plugin) *Book {
	t.Helper()
	book, err := compile(text, given, plugins...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = book.Close() })
	return book
}

// try takes a record as "name=value;…¦body", and gives the result and the output in that form.
func try(t testing.TB, book *Book, trial Trial, given string) (string, Evaluation) {
	t.Helper()
	headers, body, _ := strings.Cut(given, "¦")
	record := &kgo.Record{Key: []byte("k"), Value: []byte(body), Timestamp: time.Now()}
	if body == "NULL" {
		record.Value = nil
	}
	for pair := range strings.FieldsFuncSeq(headers, func(r rune) bool { return r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	evaluate, err := book.Evaluator(trial, nil)
	if err != nil {
		t.Fatal(err)
	}
	e, err := evaluate(t.Context(), record)
	if err != nil {
		t.Fatal(err)
	}
	var pairs []string
	for _, header := range e.Record.Headers {
		pairs = append(pairs, header.Key+"="+string(header.Value))
	}
	result := "-"
	if e.Result != nil {
		result = fmt.Sprint(*e.Result)
	}
	return fmt.Sprintf("%s %s¦%s", result, strings.Join(pairs, ";"), e.Record.Value), e
}

type example struct{ ruleset, given, want string }

func expectExamples(t *testing.T, given files, examples []example) {
	t.Helper()
	for _, e := range examples {
		if e.want == "1" || e.want == "-1" || e.want == "0" {
			e.want += " " + e.given // the record is unchanged
		}
		book := mustCompile(t, "rulesets: [{name: r, "+e.ruleset+"}]", given)
		if got, evaluation := try(t, book, Trial{Ruleset: "r"}, e.given); got != e.want {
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
	book := mustCompile(t, fmt.Sprintf(`rulesets: [%s, %s, {name: N, match: "FALSE"}, {name: X, actions: [{parse: "(?P<x>never)"}]},
  {name: W, actions: [{format: {header: h, pieces: [{template: W}]}}, {time_window: {time: "0", layout: unix, max_age: 1s}}]}]
inspect: [{topic: t, from_header: ["?"]}]`, appends("A"), appends("B")), nil)
	const padded = " A , B "
	for list, want := range map[string]string{
		"A,B": "0 h=AB A B", "A,N,B": "1", "N|A|B": "0 h=A A", "N|N": "1", "A:N:B": "0 h=AB A B", "A:N": "0 h=A A", "A:X:B": "-1",
		"N:N": "1", "X|A": "-1", "A:W:B": "0 h=AB A B", "W|B": "0 h=B B", padded: "0 h=AB A B", "A,Z": "-1", "A,B|N": "-1", "": "-1", "A,": "-1",
	} {
		got, e := try(t, book, Trial{Topic: "t"}, "penstock-rule="+list+"¦")
		got = strings.NewReplacer("penstock-rule="+list+";", "", "penstock-rule="+list, "", "¦", " ").Replace(got) + strings.Join(e.Hits, " ")
		if strings.TrimSpace(got) != want {
			t.Errorf("%q: got %q (%s), want %q", list, got, e.Reason, want)
		}
	}
}

func TestTextActions(t *testing.T) {
	const lookup = `actions: [{lookup: {key: "##c##", header: name, map: {se: Sweden}%s}}]`
	expectExamples(t, files{"t.txt": "\uFEFFTo ##a##: ##$body## ##$key####none##\r\n"}, []example{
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

func TestInspectionsTreatEachKindOfRecordAsTold(t *testing.T) {
	book := mustCompile(t, `
rulesets: [{name: ok, match: /id > 0}, {name: other}, {name: secret}]
inspect:
  - {topic: strict, ruleset: ok}
  - {topic: trial, ruleset: ok, enforce: false, result_header: true}
  - {topic: lax, ruleset: ok, from_header: [other], result_header: true, on_miss: pass, tombstones: inspect, deltas: pass}`, nil)
	for _, c := range [][3]string{
		{"strict", `¦{"id":0}`, `reject 1 ¦{"id":0}`}, {"strict", "¦NULL", "accept - ¦"}, {"strict", `penstock-op=merge¦{}`, `reject 1 penstock-op=merge¦{}`},
		{"strict", `penstock-rule=other¦{}`, `reject 1 penstock-rule=other¦{}`}, {"trial", `¦{}`, `would_reject 1 ¦{}`},
		{"lax", "¦NULL", "accept 1 penstock-rc=1¦"}, {"lax", `penstock-op=merge¦{}`, `accept - penstock-op=merge¦{}`},
		{"lax", `penstock-rc=1;penstock-rule=other¦`, `accept 0 penstock-rule=other;penstock-original-rc=1;penstock-rc=0¦`},
		{"lax", `penstock-rc=0;penstock-op=merge¦{}`, `accept - penstock-op=merge;penstock-original-rc=0¦{}`},
		{"lax", `penstock-rule=ok;penstock-rule=other¦`, `reject -1 penstock-rule=ok;penstock-rule=other;penstock-rc=-1¦`},
		{"lax", `penstock-rule=secret¦`, `reject -1 penstock-rule=secret;penstock-rc=-1¦`},
	} {
		if got, e := try(t, book, Trial{Topic: c[0]}, c[1]); e.Verdict+" "+got != c[2] {
			t.Errorf("%s, %s: got %s %s, want %s", c[0], c[1], e.Verdict, got, c[2])
		}
	}
}

type fakeAction struct {
	apply  func(context.Context, *Record) error
	closed *atomic.Int32
}

func (a fakeAction) Apply(ctx context.Context, r *Record) error { return a.apply(ctx, r) }
func (a fakeAction) Close() error                               { a.closed.Add(1); return nil }

func TestAPlugInIsBuiltRunWithinLimitsAndClosedOnce(t *testing.T) {
	var closed atomic.Int32
	release := make(chan struct{})
	plugin := Plugin{Name: "p", New: func(settings map[string]string) (Action, error) {
		return fakeAction{closed: &closed, apply: func(_ context.Context, r *Record) error {
			r.Value[0], r.Headers = 'X', append(r.Headers, Header{"by", []byte(settings["by"])})
			switch string(r.Value[1:]) {
			case "error":
				return errors.New("it cannot")
			case "panic":
				panic("out of range")
			case "hang":
				<-release
			}
			return nil
		}}, nil
	}}
	const config = "rule_limits: {max_record_time: 500ms}\nrulesets: [{name: r, actions: [{plugin: {name: p, settings: {by: me}}}]}]"
	book, err := compile(config, nil, plugin)
	if err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]string{" fine": "0 by=me¦Xfine", " error": "-1 ¦ error", " panic": "-1 ¦ panic", " hang": "-1 ¦ hang"} {
		if got, _ := try(t, book, Trial{Ruleset: "r"}, "¦"+body); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if _ = book.Close(); closed.Load() != 0 {
		t.Error("the plug-in was closed while it was at work")
	}
	close(release)
	testkit.Eventually(t, "the plug-in to be closed", func() bool { return closed.Load() == 1 })
	if _, err := compile(config+"\ninspect: [{topic: t, ruleset: absent}]", nil, plugin); err == nil || closed.Load() != 2 {
		t.Errorf("after a mistake further down, got %v and %d closes", err, closed.Load())
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	acting := func(text string) string { return "rulesets:\n  - name: r\n    actions:\n      - " + text }
	for config, want := range map[string]string{
		"rulesets:\n  - name: a b":                                                          ":2: rulesets[0].name: give a name",
		"rulesets:\n  - name: r\n  - name: r":                                               `:3: rulesets[1].name: "r" names an earlier`,
		"rulesets:\n  - name: r\n    match: /a >":                                           ":3: rulesets[0].match: column 5",
		"rulesets:\n  - name: r\n    match: {include: [{body: '(9,1]'}]}":                   ":3: rulesets[0].match.include[0].body: the interval",
		"rulesets: [{name: valid}]\ninspect:\n  - topic: t\n    ruleset: valod":             `:4: inspect[0].ruleset: there is no ruleset "valod"; did you mean "valid"?`,
		"rulesets: [{name: r}]\ninspect:\n  - topic: t\n    ruleset: {all: [r], each: [r]}": ":4: inspect[0].ruleset: give a ruleset's name, or one list",
		"inspect:\n  - topic: t":                                                            ":2: inspect[0].ruleset: name a ruleset",
		acting("template: absent.txt"):                                                      ":4: rulesets[0].actions[0].template.file: file does not exist",
		acting("{parse: '(?P<a>x)', xml_cut: /a}"):                                          "xml_cut: is in one entry with parse",
		acting("{}"):           "name an action",
		acting("parse: '(x)'"): "has no named group",
		acting("extract: {jsonpath: {a: 'a.b'}}"):                                                           "extract.jsonpath.a: jsonpath",
		acting("xml_cut: '/a['"):                                                                            "is not an XPath",
		acting(`json_template: '{##a##: 1}'`):                                                               "is not JSON",
		acting(`json_template: '{"a": "\u00##a##"}'`):                                                       "is not JSON",
		acting(`json: {steps: [{op: merge, value: '{"a": ##a##'}]}`):                                        "steps[0].value: is not JSON",
		acting("json: {steps: [{op: set, value: x, type: number}]}"):                                        `"x" is not a number`,
		acting("format: {pieces: [{template: '##$boddy##'}]}"):                                              "##$boddy## is not known",
		acting("time_window: {hours: 9-17}"):                                                                "is not two times of day",
		acting("time_window: {max_age: 1s, zone: Mars/Olympus}"):                                            "is not a zone",
		acting("plugin: absent"):                                                                            `this binary has no plug-in "absent"`,
		acting("lookup: {key: '##a##', map: {a: b}}") + "\ninspect: [{topic: t, ruleset: r, format: avro}]": "would then no longer be avro",
	} {
		if _, err := compile(config, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", config, err, want)
		}
	}
}

func TestARecordCannotGrowWithoutBound(t *testing.T) {
	for _, growing := range []string{
		`format: {pieces: [{substitute: [{pattern: ., with: "$0$0$0$0"}]}]}`, `format: {pieces: [{template: "##$body####$body####$body##"}]}`,
		`json: {steps: [{op: select, selector: $..*}]}`, `json: {steps: [{op: set, selector: $..*, value: "##$body##"}]}`,
	} {
		book := mustCompile(t, "rule_limits: {max_batch_bytes: 1000}\nrulesets: [{name: r, actions: [{"+growing+"}]}]", nil)
		if got, e := try(t, book, Trial{Ruleset: "r"}, `¦[[[["`+strings.Repeat("x", 400)+`"]]]]`); !strings.Contains(e.Reason, "max_batch_bytes") {
			t.Errorf("%s: got %.40s (%s)", growing, got, e.Reason)
		}
	}
}

// expectToStop runs a ruleset that would take many minutes, under a context that soon ends.
func expectToStop(t *testing.T, actions string, given files, body string) {
	t.Helper()
	book := mustCompile(t, "rulesets: [{name: r, actions: [{"+actions+"}]}]\ninspect: [{topic: t, ruleset: r}]", given)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	w := new(action.Work)
	book.prepare(w, format.Decoder{})
	w.Begin(&kgo.Record{Value: []byte(body)})
	done := make(chan judgement, 1)
	go func() { done <- book.inspections[0].judge(ctx, w) }()
	testkit.Eventually(t, actions+" to stop", func() bool { return len(done) > 0 })
	if j := <-done; !errors.Is(j.Err, context.DeadlineExceeded) || w.Changed {
		t.Errorf("%s: got %d, %v", actions, j.Code, j.Err)
	}
}

func TestAnActionWhoseTimeIsUpGivesItsWorkerBack(t *testing.T) {
	const steep = `"//a[count(//a[count(//a) > 0]) > 0]"`
	elements := "<r>" + strings.Repeat("<a/>", 5000) + "</r>"
	expectToStop(t, "extract: {xpath: {n: "+steep+"}}", nil, elements)
	expectToStop(t, "xml_cut: "+steep, nil, elements)
	expectToStop(t, `format: {pieces: [{substitute: [{pattern: "a*b|a", with: ""}]}]}`, nil, strings.Repeat("a", 90_000))
}

func TestOnlyARecordThatOverstaysIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noticed := make(chan [2]int, 2)
		w := startWatchdog(time.Second, func(part, record int) { noticed <- [2]int{part, record} })
		for record := range 5 {
			w.enter(1, record)
			time.Sleep(999 * time.Millisecond)
		}
		w.enter(1, betweenRecords)
		time.Sleep(time.Minute)
		w.enter(2, 7)
		began := time.Now()
		if got := <-noticed; got != [2]int{2, 7} || time.Since(began) < time.Second || time.Since(began) > 1125*time.Millisecond {
			t.Errorf("it noticed %v after %v", got, time.Since(began))
		}
	})
}

func TestAReasonThatQuotesARecordFitsEveryReply(t *testing.T) {
	if message := (part{}).invalid(0, strings.Repeat("\xff", 1<<16)).Message; len(message) > 5000 || !utf8.ValidString(message) {
		t.Errorf("the message has %d bytes", len(message))
	}
}
