package audit

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEachViolationIsCaughtAndNothingElse(t *testing.T) {
	var (
		acknowledged = Outcome{Acknowledged: true, Attempts: 1}
		retried      = Outcome{Acknowledged: true, Attempts: 3, Refusals: 2}
		unanswered   = Outcome{Attempts: 2, Refusals: 1}
		refused      = Outcome{Attempts: 2, Refusals: 2}
	)
	producers := []Producer{
		{Name: "a", Idempotent: true, Records: []Outcome{acknowledged, retried, unanswered, refused, {}}},
		{Name: "b", Records: []Outcome{refused, acknowledged, unanswered}},
		{Name: "c", Idempotent: true, Records: []Outcome{unanswered}},
	}
	one := func(kind Kind, offset int64, producer string, serial int) []Violation {
		return []Violation{{kind, Entry{offset, producer, serial}}}
	}
	for name, c := range map[string]struct {
		log  string
		want Report
	}{
		"unanswered records are absent":       {"a0 a1 b1", Report{1, nil}},
		"unanswered records are present":      {"a0 a1 a2 b1 b2 c0", Report{2, nil}},
		"a plain producer repeats and swaps":  {"a0 a1 b2 b1 b1", Report{1, nil}},
		"an old holder writes last":           {"a0 a1 b1 a2", Report{1, one(Stale, 3, "a", 2)}},
		"an old holder interrupts":            {"a0 b1 a1 b2", Report{1, one(Stale, 2, "a", 1)}},
		"a holder before the last one writes": {"a0 a1 b1 c0 a2", Report{2, one(Stale, 4, "a", 2)}},
		"a record is lost":                    {"a0 b1", Report{1, one(Missing, -1, "a", 1)}},
		"a whole tenure is lost":              {"a0 a1", Report{0, one(Missing, -1, "b", 1)}},
		"a refused record is stored":          {"a0 a1 b0 b1", Report{1, one(Refused, 2, "b", 0)}},
		"a record with no attempt is stored":  {"a0 a1 a4 b1", Report{1, one(Unsent, 2, "a", 4)}},
		"a stranger's record is stored":       {"a0 a1 z0 b1", Report{1, one(Unsent, 2, "z", 0)}},
		"a retry is stored twice":             {"a0 a1 a0 b1", Report{1, one(Duplicated, 2, "a", 0)}},
		"two records swap":                    {"a1 a0 b1", Report{1, one(Reordered, 1, "a", 0)}},
	} {
		var log []Entry
		for offset, word := range strings.Fields(c.log) {
			log = append(log, Entry{int64(offset), word[:1], int(word[1] - '0')})
		}
		if diff := cmp.Diff(c.want, Check(producers, log)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
