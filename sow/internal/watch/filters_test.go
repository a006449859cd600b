package watch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

func subscribeWith(t *testing.T, f *filters, filter string) *subscriber {
	t.Helper()
	plan, err := query.Compile(filter, "", "")
	if err != nil {
		t.Fatal(err)
	}
	sub := &subscriber{watcher: &Watcher{options: Options{Plan: plan}}}
	f.add(sub)
	return sub
}

func loaded(t *testing.T, value string) *query.Evaluator {
	t.Helper()
	row := new(query.Evaluator)
	if err := row.Load(t.Context(), new(query.Table), index.NewRow(&kgo.Record{Key: []byte("k"), Value: []byte(value)})); err != nil {
		t.Fatal(err)
	}
	return row
}

func TestARowFindsEveryFilterThatItMatches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	constant := func() string { return fmt.Sprintf(pick("%d", "%d", "'%d'", "'s%d'", "%d.5"), random.IntN(12)) }
	condition := func() string {
		return pick("/a", "/b", "LENGTH(/a)") + pick(" = "+constant(), " < "+constant(), " >= "+constant(), " != "+constant(), " IS NULL",
			" IN ("+constant()+", "+constant()+")", " BETWEEN "+constant()+" AND "+constant(), " LIKE 's1%'")
	}
	value := func() string {
		return strings.ReplaceAll(pick(constant(), constant(), "null", "["+constant()+","+constant()+"]", "["+strings.Repeat("1,", 300)+constant()+"]"), "'", `"`)
	}
	var f filters
	var subs []*subscriber
	for range 1500 {
		if subs = append(subs, subscribeWith(t, &f, condition()+pick("", " AND "+condition(), " OR "+condition()))); len(subs) > 100 {
			at := random.IntN(len(subs))
			f.remove(subs[at])
			subs = slices.Delete(subs, at, at+1)
		}
		text := `{"a":` + value() + `,"b":` + value() + `}`
		row, found := loaded(t, text), map[*subscriber]int{}
		for _, g := range f.candidates(nil, row) {
			for _, sub := range g.subscribers {
				found[sub]++
			}
		}
		for _, sub := range subs {
			if found[sub] > 1 || found[sub] == 0 && sub.group.tryMatch(row) == yes {
				t.Fatalf("%s found %s %d times", text, sub.group.name, found[sub])
			}
			delete(found, sub)
		}
		if len(found) > 0 {
			t.Fatalf("%s found subscribers that have left", text)
		}
	}
	for _, sub := range subs {
		f.remove(sub)
	}
	if left := len(f.groups) + len(f.unindexed) + len(f.subjects) + len(f.byName); left > 0 {
		t.Errorf("%d entries are left", left)
	}
}

func TestARowFindsFewFiltersThatItDoesNotMatch(t *testing.T) {
	for _, form := range []string{
		"/n = %d", "/n IN (%d, -1)", "/status = 'open' AND /n = %d", "/n > 0 AND /name = 'n%d-x'", "/n >= %d AND /n < %[1]d.5", "/name LIKE 'n%d-%%'",
	} {
		var f filters
		for n := range 500 {
			subscribeWith(t, &f, fmt.Sprintf(form, n))
		}
		if found := f.candidates(loaded(t, `{"status":"open","n":77,"name":"n77-x"}`)); len(found) == 0 || len(found) > 5 {
			t.Errorf("of filters such as %s, it found %d", form, len(found))
		}
	}
}
