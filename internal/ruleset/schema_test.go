package ruleset_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset"
)

const schemaRules = "rulesets: [{name: r, match: HEADER('skip') IS NULL, actions: [{schema: {file: s.json, assert_formats: true}}]}]"

func TestAValueThatDoesNotFitItsSchemaFails(t *testing.T) {
	program := mustCompile(t, schemaRules, files{"s.json": `{"required":["id"],"properties":{"on":{"format":"date"}}}`})
	for given, want := range map[string]string{
		`¦{"id":1}`: "0 ", "¦\x00\x00\x00\x00\x07" + `{"id":1}`: "0 ", `skip=1¦{}`: "1 the record does not match",
		`¦{"on":"today"}`: "-1 the record fails in the ruleset r: action 1, schema: /id is missing, /on is not a valid date",
		`¦text`:           "-1 the record fails in the ruleset r: action 1, schema: the value is not JSON",
		`¦NULL`:           "-1 the record fails in the ruleset r: action 1, schema: a tombstone",
	} {
		if _, e := try(t, program, given); !strings.HasPrefix(fmt.Sprint(*e.Result, " ", e.Reason), want) {
			t.Errorf("%s: got %d %s, want %s", given, *e.Result, e.Reason, want)
		}
	}
	record := &kgo.Record{Value: []byte(`{"id":1,"more":{"a":1,"a":2}}`)}
	if _, result, _ := program.Evaluate(t.Context(), record, format.Decoder{}); result.Code != ruleset.Failure || !result.Ambiguous() {
		t.Errorf("with a repeated name the record %s", result.Explain())
	}
}

func TestTheDigestFollowsEveryFileOfASchemaInAnyOrder(t *testing.T) {
	given := files{"s.json": `{"properties":{"a":{"$ref":"a"},"b":{"$ref":"b"},"c":{"$ref":"c"}}}`, "a": "true", "b": "false", "c": "{}"}
	digest := func() []byte {
		catalog, err := compile(schemaRules, given)
		if err != nil {
			t.Fatal(err)
		}
		return catalog.FilesDigest()
	}
	first := digest()
	for range 20 {
		if !bytes.Equal(digest(), first) {
			t.Fatal("the same files have two digests")
		}
	}
	if given["c"] = "true"; bytes.Equal(digest(), first) {
		t.Error("a change to a file that is referred to was missed")
	}
}

func TestASchemaActionNeedsOneSource(t *testing.T) {
	for action, want := range map[string]string{
		"{}": "give either a file", "{file: a, registry: true}": "give either a file", "absent.json": "schema.file: file does not exist",
		"{registry: true}": "schema.registry: add schema_registry", "{registry: true, assert_formats: true}": "are for a file",
	} {
		if _, err := compile("rulesets: [{name: r, actions: [{schema: "+action+"}]}]", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", action, err, want)
		}
	}
}
