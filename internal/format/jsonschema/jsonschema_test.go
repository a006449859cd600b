package jsonschema

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var usual = Limits{MaxDepth: 128, MaxValues: 250_000}

// folder has texts by their paths.
type folder map[string]string

func (f folder) files() Files {
	return Files{Folder: "/etc/penstock", Read: func(path string) ([]byte, error) {
		if text, found := f[path]; found {
			return []byte(text), nil
		}
		return nil, fs.ErrNotExist
	}}
}

func mustCompile(tb testing.TB, text string) *Schema {
	tb.Helper()
	schema, err := folder{"s.json": text}.files().Compile("s.json")
	if err != nil {
		tb.Fatal(err)
	}
	return schema
}

// check gives "" for a value that fits.
func check(ctx context.Context, schema *Schema, value string) string {
	if err := schema.Check(ctx, []byte(value), usual); err != nil {
		return err.Error()
	}
	return ""
}

func TestAMisfitIsNamedByItsPathAndNeverQuoted(t *testing.T) {
	const draft4, draft7 = `"$schema":"http://json-schema.org/draft-04/schema#"`, `"$schema":"http://json-schema.org/draft-07/schema#"`
	const payment = `{"oneOf":[{"type":"null"},{"properties":{"kind":{"const":"card"},"n":{"type":"string"}},"required":["cvc"]},{"properties":{"kind":{"const":"cash"}}}]}`
	for _, c := range [][3]string{
		{`{"required":["id"],"additionalProperties":false}`, `{"a/b":1}`, `/a~1b is not allowed, /id is missing`},
		{`{"properties":{"l":{"items":{"properties":{"q":{"minimum":0.5}}}}}}`, `{"l":[{"q":1},{"q":0}]}`, `/l/1/q must be at least 0.5`},
		{`{"items":{"type":"string"}}`, `[1,"",null,[],{},true]`, `/0 must be of type string, not number, /2 must be of type string, not null, /3 must be of type string, not array, and 2 more`},
		{`{"enum":["a",1]}`, `"4111"`, `the value must be one of ["a",1]`}, {`{"enum":["a",1]}`, `1.0`, ``},
		{`{"pattern":"^a"}`, `"4111"`, `the value must match ^a`},
		{`{"maxLength":2}`, `"4111"`, `the value must have a length of at most 2`},
		{`{"additionalProperties":{"minItems":1}}`, `{"a\nb":[]}`, `/a\nb does not fit (minItems: got 0, want 1)`},
		{`{` + draft7 + `,"format":"date"}`, `"4111"`, `the value is not a valid date`}, {`{"format":"date"}`, `"4111"`, ``},
		{`{` + draft4 + `,"maximum":3,"exclusiveMaximum":true}`, `3`, `the value must be less than 3`},
		{payment, `{"kind":"card","n":1}`, `/cvc is missing, /n must be of type string, not number`},
		{`{"anyOf":[{"type":"null"},{"type":"string"}]}`, `1`, `the value must be of type null or string, not number`},
		{`{"uniqueItems":true}`, `[{"a":1,"b":[]},-1,{"b":[],"a":1.0}]`, `the value has equal elements at 0 and 2`},
		{`{"maximum":9007199254740992}`, `9007199254740993`, `the value must be at most 9007199254740992`},
		{`{"multipleOf":0.01}`, `19.99`, ``}, {`{"type":"integer"}`, `1e400`, ``},
		{`{}`, `1e999999999999999999999`, `a number has over 1000 digits, or an exponent beyond that`},
		{`{}`, `{"a":[{"n":1,"\u006e":2}]}`, `a JSON object repeats the name "n"`},
		{`{}`, `{"a":NaN}`, `the value is not JSON: invalid character 'N' looking for beginning of value, at byte 6`},
		{`{}`, strings.Repeat("[", 129), `the JSON is nested more than 128 deep`},
		{`{}`, "[" + strings.Repeat("0,", 250_000) + "0]", `the JSON has more than 250000 values`},
	} {
		if got := check(t.Context(), mustCompile(t, c[0]), c[1]); got != c[2] {
			t.Errorf("%s, %.50s:\ngot  %s\nwant %s", c[0], c[1], got, c[2])
		}
	}
}

func TestPatternsAreReadAsTheirAuthorsMeanThem(t *testing.T) {
	for _, c := range [][3]string{ // a pattern, what matches it, and what does not
		{`^(?=.*\d)(?!x).{3}$`, "a1b", "x1b"}, {`^\d+$`, "12", "١٢"}, {`^a$`, "a", "a\n"}, {`^(a|b)\1$`, "bb", "ab"},
		{`^[\p{L}\_\-\ ]+$`, "é_ -", "{}"}, {`^[\w-.]+$`, "a-.", ","}, {`^{\w+}$`, "{a}", "a"}, {`^.$`, "😀", "ab"}, {`^\\d\.$`, `\d.`, "1."},
		{`\Aa\z`, "a", "Aaz"}, {`^(?:[a-z]{4})*$`, strings.Repeat("abcd", 250_000), "abc"},
	} {
		schema := mustCompile(t, fmt.Sprintf(`{"pattern":%q}`, c[0]))
		if fits, other := check(t.Context(), schema, fmt.Sprintf("%q", c[1])), check(t.Context(), schema, fmt.Sprintf("%q", c[2])); fits != "" || !strings.Contains(other, "must match") {
			t.Errorf("%s: got %q and %q", c[0], fits, other)
		}
	}
}

func TestEndlessWorkIsStopped(t *testing.T) {
	var doubling, signs, numbers []string
	for i := range 60 {
		doubling = append(doubling, fmt.Sprintf(`"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, i, i+1))
	}
	for i := range 1 << 13 {
		signs = append(signs, "["+strings.NewReplacer("0", "-1,", "1", "1,").Replace(fmt.Sprintf("%013b", i))+"0]")
		numbers = append(numbers, fmt.Sprint(i))
	}
	for name, c := range map[string][2]string{
		"references": {`{"$ref":"#/$defs/d0","$defs":{` + strings.Join(doubling, ",") + `,"d60":true}}`, `1`},
		"recursion":  {`{"anyOf":[{"items":{"$ref":"#"},"type":"array"},{"items":{"$ref":"#"},"type":"array"}]}`, strings.Repeat("[", 100) + "1" + strings.Repeat("]", 100)},
		"a dynamic anchor": {`{"$id":"https://example.com/a","$ref":"b","$defs":{"x":{"$dynamicAnchor":"x","$ref":"#/$defs/d0"},` +
			`"b":{"$id":"b","$dynamicRef":"#x","$defs":{"x":{"$dynamicAnchor":"x"}}},` + strings.Join(doubling, ",") + `,"d60":true}}`, `1`},
		"a pattern": {`{"pattern":"^(a+)+\\1$"}`, `"` + strings.Repeat("a", 80) + `b"`},
		"an enum":   {`{"items":{"enum":[` + strings.Join(numbers, ",") + `]}}`, "[" + strings.Repeat("-1,", 100_000) + "-1]"},
	} {
		schema := mustCompile(t, c[0])
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if got := check(ctx, schema, c[1]); got != context.DeadlineExceeded.Error() && !strings.HasSuffix(got, "takes too long") {
			t.Errorf("%s: got %q", name, got)
		}
		cancel()
	}
	if got := check(t.Context(), mustCompile(t, `{"uniqueItems":true}`), "["+strings.Join(signs, ",")+"]"); got != "" {
		t.Errorf("arrays that differ in signs: got %q", got)
	}
}

func TestALargeValueIsCheckedFromManyGoroutines(t *testing.T) {
	schema := mustCompile(t, `{"items":{"$ref":"#/$defs/line"},"$defs":{"line":{"properties":{"sku":{"pattern":"^a"}}}}}`)
	value := "[" + strings.Repeat(`{"sku":"a"},`, 10_000) + `{"sku":"b"}]`
	var group sync.WaitGroup
	for range 12 {
		group.Go(func() {
			if got := check(t.Context(), schema, value); got != "/10000/sku must match ^a" {
				t.Errorf("got %q", got)
			}
		})
	}
	group.Wait()
}

func TestReferencesAreFoundAmongTheFiles(t *testing.T) {
	files := folder{
		"my schemas/order.json": `{"$schema":"http://json-schema.org/draft-07/schema#","$id":"https://example.com/v1/order","properties":{
			"a":{"$ref":"parts/a.json#/definitions/a"},"b":{"$ref":"https://other.example/x/b.json"},"c":{"$ref":"urn:c"}}}`,
		"my schemas/parts/a.json": `{"definitions":{"a":{"items":[{"$ref":"../../../shared/n.json"}]}}}`,
		"../shared/n.json":        `{"type":"number"}`,
		"copies/x/b.json":         `{"properties":{"order":{"$ref":"https://example.com/v1/order"}}}`,
		"c.json":                  `{"const":1}`,
	}.files()
	files.Copies = map[string]string{"https://other.example/": "copies", "urn:c": "c.json", "https://example.com/shared/": "../shared"}
	schema, err := files.Compile("my schemas/order.json")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := check(t.Context(), schema, `{"a":["x"],"b":{"order":{"c":2}}}`), "/a/0 must be of type number, not string, /b/order/c must be 1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAMistakeInASchemaIsPlaced(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": 1,\n}":                                       "s.json: line 3 is not JSON",
		`{"type":"string","type":"null"}`:                       `s.json: a JSON object repeats the name "type"`,
		`{"properties":{"a":{"type":"strng"}}}`:                 "s.json is not a valid schema: /properties/a/type must be one of",
		`{"$ref":"../bad.json"}`:                                "../bad.json is not a valid schema: /required must be of type array",
		`{"$ref":"absent.json"}`:                                "the schema refers to absent.json: file does not exist",
		`{"$ref":"#/$defs/absent"}`:                             `"s.json#/$defs/absent" not found`,
		`{"allOf":[` + strings.Repeat("true,", 20_000) + `{}]}`: "s.json: the schema has over 20000",
		`{"pattern":"("}`:                                       "/pattern is not a valid regex",
		`{"$schema":"https://json-schema.org/draft/2019-09/schema","items":{"minimum":"1"}}`: "/items/minimum must be of type number",
	} {
		if _, err := (folder{"s.json": text, "../bad.json": `{"required":true}`}).files().Compile("s.json"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestNoReferenceIsFetched(t *testing.T) {
	var dials atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	server.Config.ConnState = func(net.Conn, http.ConnState) { dials.Add(1) }
	server.Start()
	defer server.Close()
	for _, text := range []string{`{"$ref":"URL/a"}`, `{"$schema":"URL/a"}`, `{"$dynamicRef":"URL/a","$schema":"https://json-schema.org/draft/2020-12/schema"}`, `{"$id":"URL/b","items":{"$ref":"a"}}`} {
		text = strings.ReplaceAll(text, "URL", server.URL)
		_, fromFile := folder{"s.json": text}.files().Compile("s.json")
		_, fromRegistry := CompileRegistered(text, nil)
		for _, err := range []error{fromFile, fromRegistry} {
			if err == nil || !strings.Contains(err.Error(), "refers to "+server.URL+"/a") || !strings.Contains(err.Error(), "is fetched") {
				t.Errorf("%s: got %v", text, err)
			}
		}
	}
	if _, err := CompileRegistered(`{"$ref":"file://`+t.TempDir()+`/a.json"}`, nil); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a registered schema that names a file: got %v", err)
	}
	if dials.Load() != 0 {
		t.Error("the server was dialled")
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(`{"anyOf":[{"items":{"$ref":"#"},"uniqueItems":true},{"enum":[1]},{"pattern":"\\_("}]}`, `[1e3,{"a":"\ud800"}]`)
	f.Fuzz(func(t *testing.T, text, value string) {
		if schema, err := CompileRegistered(text, nil); err == nil {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if got := check(ctx, schema, value); strings.Contains(got, "the validator panicked") {
				t.Fatal(got)
			}
		}
	})
}
