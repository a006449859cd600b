package ruleset_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset"
)

func jsonStep(step string) string { return "actions: [{json: {steps: [{" + step + "}]}}]" }

func TestARecordThatRepeatsANameThatIsReadIsAmbiguous(t *testing.T) {
	for _, c := range [][2]string{
		{`match: /n > 0`, `¦{"n":1,"n":-5}`}, {`match: /n > 0`, `¦{"n":-5,"x":0,"n":1}`}, {`match: /n > 0`, `¦{"n":1,"n":1}`},
		{`match: /n > 0`, `¦{"n":1,"\u006e":-5}`}, {`match: '/"😀/" > 0'`, `¦{"😀/":1,"\ud83d\uDE00\/":-5}`},
		{`match: /n > 0`, "¦\x00\x00\x00\x00\x07" + `{"n":1,"n":-5}`},
		{`match: /o/n > 0`, `¦{"o":{"n":1,"n":-5}}`}, {`match: /o/n IS NULL`, `¦{"o":{},"o":{"n":1}}`},
		{`match: "/l[1]/n > 0"`, `¦{"l":[0,{"n":1,"n":-5}]}`}, {`match: "/[0]/n > 0"`, `¦ [{"n":1,"n":-5}]`},
		{`match: "/a = 1 OR ABS(/n) = 2"`, `¦{"a":1,"n":1,"n":2}`}, {`match: /a = /b`, `¦{"a":[{"n":1,"x":{},"\u006e" :2}],"b":[{"n":1}]}`},
		{`actions: [{time_window: {time: /at, layout: unix, hours: 00:00-01:00}}]`, `¦{"at":1,"at":7200}`},

		{`actions: [{extract: {jsonpath: {n: $.o.n}}}]`, `¦{"o":{"n":1,"\u006e":2}}`},
		{jsonStep(`op: remove, selector: $.pay.card`), `¦{"pay":{},"pay":{"card":"4111"},"pay":{}}`},
		{jsonStep(`op: remove, selector: $..card`), `¦{"a":[{"pay":{"card":"4111"},"pay":0}]}`},
		{jsonStep(`op: remove, selector: $..card`), `¦{"a":{"card":1,"card":2}}`},
		{jsonStep(`op: remove, selector: "$.l[?@.secret == true]"`), `¦{"l":[{"secret":true,"secret":false}]}`},
		{jsonStep(`op: remove, selector: "$.l[?$.hide == true]"`), `¦{"l":[1],"hide":false,"hide":true}`},
		{jsonStep(`op: set, selector: $.card, value: x`), `¦{"card":"","card":"4111"}`},
		{jsonStep(`op: set, selector: "$.l[*].card", value: x`), `¦{"l":[{},{"card":"","card":"4111"}]}`},
		{jsonStep(`op: merge, value: '{"o":{"card":null}}'`), `¦{"o":{"card":"","card":"4111"}}`},
		{jsonStep(`op: merge, value: "##p##"`), `p={"a":1,"a":2}¦{}`}, {jsonStep(`op: last, selector: $.*`), `¦{"a":1,"a":2}`},

		{`actions: [{extract: {xpath: {n: /r/@n}}}]`, `¦<r n="1" n="2"/>`}, {`actions: [{xml_cut: //@card}]`, `¦<r><a card="" card="4111"/></r>`},
		{`actions: [{xml_cut: //@*}]`, `¦<r xmlns:p="u" xmlns:q="u" p:n="1" q:n="2"/>`}, {`actions: [{xml_cut: //a}]`, `¦<r xmlns:p="u" xmlns:p="v"/>`},
		{`actions: [{xml_merge: s}]`, `s=<s><a n="1" n="2"/></s>¦<r/>`}, {`actions: [{xml_merge: s}]`, `s=<s/>;s=<t/>¦<r/>`},

		{`match: "HEADER('role') = 'user'"`, `role=admin;role=user¦`}, {`match: "HEADER('role') = 'user'"`, `role=user;role=admin;role=admin¦`},
		{`match: {exclude: [{headers: {role: admin}}]}`, `role=admin;role=user¦`},
		{`actions: [{json_template: '{"r":##role##}'}]`, `role=admin;role=user¦`},
		{`actions: [{lookup: {key: "##role##", map: {admin: x}}}]`, `role=admin;role=user¦`},
		{`actions: [{time_window: {time: "HEADER('at')", layout: unix, hours: 00:00-01:00}}]`, `at=1;at=7200¦`},
	} {
		program := mustCompile(t, "rulesets: [{name: r, "+c[0]+"}]", nil)
		if got, e := try(t, program, c[1]); got != "-1 "+c[1] || !strings.Contains(e.Reason, "it is ambiguous") {
			t.Errorf("%s\non  %s\ngot %s (%s)", c[0], c[1], got, e.Reason)
		}
	}
}

func TestARepeatThatNoRuleReadsIsKeptAsItIs(t *testing.T) {
	expectExamples(t, nil, []example{
		{`match: /n > 0`, `¦{"x":1,"n":1,"x":2,"o":{"n":1,"n":2},"N":3}`, "0"}, {`match: /o/n > 0`, `¦{"o":{"n":1,"x":1,"x":2}}`, "0"},
		{`match: /o IS NOT NULL`, `¦{"o":{"x":1,"x":2}}`, "0"}, {`match: /o = /o`, `¦{"o":{"a":{"n":"n"},"n":"}\"n\":","b":{"n":1}}}`, "0"},
		{`match: /n > 0`, `¦{"n":1,"n":`, "1"}, {`match: "HEADER('a') = 'x'"`, `a=x;b=1;a=x;b=2¦{"a":1,"a":2}`, "0"},
		{jsonStep(`op: remove, selector: $..card`), `¦{"n":1,"card":"4111","n":2}`, `0 ¦{"n":1,"n":2}`},
		{jsonStep(`op: remove, selector: $.pay`), `¦{"pay":{"card":1,"card":2}}`, `0 ¦{}`},
		{jsonStep(`op: set, selector: $.o.n, value: x`), `¦{"n":1,"n":2}`, `0 ¦{"n":1,"n":2,"o":{"n":"x"}}`},
		{`actions: [{format: {header: h, pieces: [{template: x}]}}, {format: {pieces: [{template: "##h##"}]}}]`, `h=1;h=2¦`, `0 h=x¦x`},
		{`actions: [{extract: {xpath: {n: /*/@n}}}]`, `¦<r xmlns="u" xmlns:n="u" n="1" n:n="2"/>`, `0 n=1¦<r xmlns="u" xmlns:n="u" n="1" n:n="2"/>`},
	})
}

func TestLookingForRepeatsAllocatesNothingOnTheEventLoop(t *testing.T) {
	program := mustCompile(t, `{rulesets: [{name: r, match: "/n > 0 AND /o/l = 2 AND HEADER('h') = 'x'"}]}`, nil)
	record := &kgo.Record{Value: []byte(`{"n":1,"o":{"l":[1,2]}}`), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}}
	runner := new(ruleset.Runner)
	runner.Prepare(program.Catalog(), format.Decoder{})
	var result ruleset.Result
	if allocations := testing.AllocsPerRun(100, func() {
		runner.Begin(record)
		result = runner.Run(t.Context(), program)
	}); allocations > 0 || !result.Ran || result.Code != ruleset.Hit {
		t.Errorf("got %d, with %v allocations", result.Code, allocations)
	}
}

func TestAMatchThatCouldNotReadTheValueIsNoHitAndNoMiss(t *testing.T) {
	const lacksCard = `match: /card IS NULL`
	expectExamples(t, nil, []example{
		{lacksCard, `¦{"card":"4111","risk":NaN}`, "-1"}, {lacksCard, "¦\uFEFF {\"card\":\"4111\"}", "-1"},
		{lacksCard, "¦\x00\x00\x00\x00\x07" + `{"card":"4111",}`, "-1"},
		{`match: /type = 'card'`, `¦{"type":"card"} more`, "-1"},
		{lacksCard, `¦<order/>`, "0"}, {lacksCard, `¦{}`, "0"}, {`match: "KEY() = 'k'"`, `¦{broken}`, "0"},
		{fmt.Sprintf(`match: "REPLACE(/s, 'a', '%s') <> ''"`, strings.Repeat("b", 100)), `¦{"s":"` + strings.Repeat("a", 2000) + `"}`, "-1"},
	})
}

func FuzzAMatchAgreesWithAParserThatTakesTheLastName(f *testing.F) {
	program := mustCompile(f, `rulesets: [{name: r, match: /o/n IS NULL}]`, nil)
	for _, seed := range []string{`{"o":{"n":1}}`, `{"o":{},"\u006f":{"n":1}}`, `{"o":{"n":null,"n":1}}`, `{"o":[]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var whole map[string]any
		if _, e := try(t, program, "¦"+body); json.Unmarshal([]byte(body), &whole) == nil && e.Result != nil && *e.Result >= 0 {
			if inner, _ := whole["o"].(map[string]any); (inner["n"] == nil) != (*e.Result == 0) {
				t.Errorf("%q gives %d", body, *e.Result)
			}
		}
	})
}
