package ruleset_test

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"penstock/internal/format"
)

// meaning lists a document's tokens, with their namespaces resolved and however its text is cut up or escaped.
func meaning(document []byte) string {
	var all strings.Builder
	for tokens := xml.NewDecoder(bytes.NewReader(document)); ; {
		token, err := tokens.Token()
		if err != nil {
			return all.String() + err.Error()
		}
		if text, isText := token.(xml.CharData); isText {
			all.Write(text)
		} else if instruction, _ := token.(xml.ProcInst); instruction.Target != "xml" {
			fmt.Fprintf(&all, "\x00%T%[1]q\x00", token)
		}
	}
}

func FuzzAnXMLEditKeepsTheRestOfTheDocument(f *testing.F) {
	program := mustCompile(f, `rulesets: [{name: r, actions: [{xml_merge: s}]}]`, nil)
	unnormalized := regexp.MustCompile(`\r|=\s*("[^"]*[\t\n]|'[^']*[\t\n])`)
	for _, seed := range []string{
		`<r xmlns:a="u" xmlns:b="u"><a:x b:y="1" xml:lang="sv"/><b:x/></r>`, `<r xmlns:p="u"><a xmlns:q="u"/><p:b/></r>`,
		`<p:r xmlns:p="u" xmlns="u"><a p:k="1"/></p:r>`, `<!-- first --><?style x?><r/><!-- last -->`, "\n<r>\n <a/>\n</r>\n",
		`<r a="x&#10;y&#9;&quot;">&#13;<![CDATA[<&>]]> ]]&gt;</r>`, "<?xml\nversion=\"1.0\"?>\n<r>å</r>",
	} {
		if got, e := try(f, program, "s=<s/>¦"+seed); got[0] != '0' {
			f.Errorf("%s: %s", seed, e.Reason)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, e := try(t, program, "s=<s/>¦"+body)
		// Other encodings and a byte-order mark do change, and so does white space that encoding/xml fails to normalize.
		kept := strings.Contains(body, "encoding") || !utf8.ValidString(body) || strings.HasPrefix(body, "\uFEFF") || unnormalized.MatchString(body) || meaning(e.Record.Value) == meaning([]byte(body))
		if *e.Result == 0 && !kept || strings.Contains(e.Reason, "panicked") {
			t.Errorf("%q became %q (%s)", body, e.Record.Value, e.Reason)
		}
	})
}

func FuzzAJSONEditKeepsTheRestOfTheDocument(f *testing.F) {
	program := mustCompile(f, `rulesets: [{name: r, actions: [{extract: {jsonpath: {all: $..*}}}, {json: {steps: [{op: get}]}}]}]`, nil)
	for _, seed := range []string{` {"a\"\u00e5" : [1.50, "x\n", {}, null], "": -0e1} `, `"\ud83d\ude00"`, "", "7"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, e := try(t, program, "¦"+body)
		if strings.Contains(e.Reason, "panicked") {
			t.Fatal(e.Reason)
		} else if *e.Result != 0 {
			return
		}
		_, before := format.Unframe([]byte(body))
		_, after := format.Unframe(e.Record.Value)
		if !json.Valid(after) || !reflect.DeepEqual(gjson.ParseBytes(before).Value(), gjson.ParseBytes(after).Value()) {
			t.Errorf("%q became %q", before, after)
		}
	})
}

func FuzzARecordGetsOnlyTheRulesetsThatItMayAskFor(f *testing.F) {
	program := mustCompileWith(f, "rulesets: [{name: open}, {name: secret}]", nil, nil, "op*")
	f.Add("open : open")
	f.Add("open|secret")
	f.Fuzz(func(t *testing.T, list string) {
		if _, e := try(t, program, "penstock-rule="+list+"¦"); slices.Contains(e.Hits, "secret") || len(e.Hits) > 32 {
			t.Errorf("%q ran %v", list, e.Hits)
		}
	})
}

func FuzzCompilingAnyTextGivesARulesetOrAMistake(f *testing.F) {
	for _, seed := range []string{"(0,10]", "##a####$key##", `{"a":##b##}`, "22:00-06:00", "$.a[?@.b]", "/r/a[1]"} {
		f.Add(seed, "5")
	}
	f.Fuzz(func(t *testing.T, text, body string) {
		for _, shape := range []string{
			"match: {include: [{body: %s}]}", "actions: [{format: {pieces: [{template: %s}]}}]", "actions: [{json_template: %s}]",
			"actions: [{time_window: {hours: %s}}]", "actions: [{json: {steps: [{op: set, selector: %s, value: x}]}}]",
		} {
			catalog, err := compile("rulesets: [{name: r, "+fmt.Sprintf(shape, strconv.Quote(text))+"}]", nil)
			if err != nil {
				continue
			}
			program, err := catalog.ParseProgram("r")
			if err != nil {
				t.Fatal(err)
			}
			if _, e := try(t, program, "¦"+body); strings.Contains(e.Reason, "panicked") {
				t.Errorf("%s with %q: %s", shape, text, e.Reason)
			}
		}
	})
}

func FuzzAJSONTemplateAlwaysGivesJSON(f *testing.F) {
	program := mustCompile(f, `rulesets: [{name: r, actions: [{json_template: '{"a":"<##$body##>","b":[##$body##]}'}]}]`, nil)
	f.Add("\"\\\x01\xff")
	f.Fuzz(func(t *testing.T, body string) {
		if _, e := try(t, program, "¦x"+body); !json.Valid(e.Record.Value) {
			t.Errorf("%q gives %q", body, e.Record.Value)
		}
	})
}
