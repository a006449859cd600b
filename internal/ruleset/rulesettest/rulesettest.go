// Package rulesettest spells records briefly, for tests of rulesets.
package rulesettest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/ruleset"
)

// Try takes a record as "name=value;…¦body", and gives the result and the output in that form.
func Try(t testing.TB, evaluate ruleset.Evaluator, given string) (string, ruleset.Evaluation) {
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
