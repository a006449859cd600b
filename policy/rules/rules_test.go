package rules

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"

	"penstock/feature"
	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/rulesettest"
	"penstock/internal/setting/strict"
	"penstock/internal/testkit"
)

// compile closes the settings after a mistake, as the loader does.
func compile(text string, plugins ...Plugin) (*settings, error) {
	s := &settings{plugins: plugins}
	document, err := strict.Parse("rules.yaml", []byte(text))
	if err == nil {
		err = document.Decode(s, nil)
	}
	if err != nil {
		return nil, err
	}
	config := &feature.Config{SchemaRegistry: &format.RegistryConfig{}, ReadFile: func(string) ([]byte, error) { return nil, fs.ErrNotExist }}
	if err := s.Validate(config); err != nil {
		return nil, errors.Join(document.Locate(err), s.Close())
	}
	return s, nil
}

func mustCompile(t *testing.T, text string) *settings {
	t.Helper()
	s, err := compile(text)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func try(t *testing.T, s *settings, of subject, given string) (string, ruleset.Evaluation) {
	t.Helper()
	evaluate, err := s.evaluator(of, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return rulesettest.Try(t, evaluate, given)
}

func TestInspectionsTreatEachKindOfRecordAsTold(t *testing.T) {
	s := mustCompile(t, `
rulesets: [{name: ok, match: /id > 0}, {name: other}, {name: secret}]
inspect:
  - {topic: strict, ruleset: ok}
  - {topic: trial, ruleset: ok, enforce: false, result_header: true}
  - {topic: lax, ruleset: ok, from_header: [other], result_header: true, on_miss: pass, tombstones: inspect, deltas: pass}`)
	for _, c := range [][3]string{
		{"strict", `¦{"id":0}`, `reject 1 ¦{"id":0}`}, {"strict", "¦NULL", "accept - ¦"}, {"strict", `penstock-op=merge¦{}`, `reject 1 penstock-op=merge¦{}`},
		{"strict", `penstock-rule=other¦{}`, `reject 1 penstock-rule=other¦{}`}, {"trial", `¦{}`, `would_reject 1 ¦{}`},
		{"lax", "¦NULL", "accept 1 penstock-rc=1¦"}, {"lax", `penstock-op=merge¦{}`, `accept - penstock-op=merge¦{}`},
		{"lax", `penstock-rc=1;penstock-rule=other¦`, `accept 0 penstock-rule=other;penstock-original-rc=1;penstock-rc=0¦`},
		{"lax", `penstock-rc=0;penstock-op=merge¦{}`, `accept - penstock-op=merge;penstock-original-rc=0¦{}`},
		{"lax", `penstock-rule=ok;penstock-rule=other¦`, `reject -1 penstock-rule=ok;penstock-rule=other;penstock-rc=-1¦`},
		{"lax", `penstock-rule=secret¦`, `reject -1 penstock-rule=secret;penstock-rc=-1¦`},
	} {
		if got, e := try(t, s, subject{topic: c[0]}, c[1]); e.Verdict+" "+got != c[2] {
			t.Errorf("%s, %s: got %s %s, want %s", c[0], c[1], e.Verdict, got, c[2])
		}
	}
}

// Else a writer could get a record that misses past the rule, by repeating a name.
func TestAnAmbiguousRecordPassesOnlyWhereEveryRecordDoes(t *testing.T) {
	for settings, want := range map[string]string{
		"": "reject", "on_miss: pass": "reject", "on_error: pass": "reject", "on_miss: pass, on_error: pass": "accept",
	} {
		s := mustCompile(t, "rulesets: [{name: r, match: /n > 0}, {name: any}]\ninspect: [{topic: t, ruleset: {first: [r, any]}, "+settings+"}]")
		if _, e := try(t, s, subject{topic: "t"}, `¦{"n":-5,"n":-5}`); e.Verdict != want || *e.Result != -1 {
			t.Errorf("with %q got %s, %d", settings, e.Verdict, *e.Result)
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
	s, err := compile(config, plugin)
	if err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]string{" fine": "0 by=me¦Xfine", " error": "-1 ¦ error", " panic": "-1 ¦ panic", " hang": "-1 ¦ hang"} {
		if got, _ := try(t, s, subject{ruleset: "r"}, "¦"+body); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if _ = s.Close(); closed.Load() != 0 {
		t.Error("the plug-in was closed while it was at work")
	}
	close(release)
	testkit.Eventually(t, "the plug-in to be closed", func() bool { return closed.Load() == 1 })
	if _, err := compile(config+"\ninspect: [{topic: t, ruleset: absent}]", plugin); err == nil || closed.Load() != 2 {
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
		if _, err := compile(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", config, err, want)
		}
	}
}
