package filters

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/ruleset"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

const testRulesets = `rulesets:
- {name: no-card, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}
- {name: eu-card, match: {expr: "/region = 'eu'"}, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}
- {name: no-user, actions: [{format: {header: user, pieces: [{template: x}]}}]}
- {name: registered, actions: [{schema: {registry: true}}]}
- {name: slow, match: "/t MATCHES '[ab ]{900}c'", actions: [{json: {steps: [{op: remove, selector: $.t}]}}]}
- {name: parsed, actions: [{parse: 'id=(?P<id>\d+)'}]}
`

func compileList(t testing.TB, entries ...Config) (List, error) {
	t.Helper()
	var file struct {
		Rulesets []ruleset.Config `yaml:"rulesets"`
	}
	limits := ruleset.Limits{MaxRecordTime: 200 * time.Millisecond}
	document, _ := strict.Parse("rules.yaml", []byte(testRulesets))
	if err := errors.Join(document.Decode(&file, nil), limits.Validate()); err != nil {
		t.Fatal(err)
	}
	catalog, err := ruleset.Compile(file.Rulesets, ruleset.Env{Limits: limits, HasRegistry: true})
	if err != nil {
		t.Fatal(err)
	}
	return Compile(entries, catalog, false)
}

func newBook(t testing.TB, entries ...Config) *Book {
	t.Helper()
	list, err := compileList(t, entries...)
	if err != nil {
		t.Fatal(err)
	}
	book := New(nil, zap.NewNop(), prometheus.NewRegistry())
	t.Cleanup(book.Close)
	book.Configure(list)
	return book
}

func named(name string) *ruleset.ListConfig { return &ruleset.ListConfig{Name: name} }

func TestAReaderIsShownAllFilteredOrRefused(t *testing.T) {
	desks, admin := []setting.Pattern{"User:desk-*"}, []setting.Pattern{"User:admin", "DelegationToken:known"}
	book := newBook(t,
		Config{Topic: "*", Principals: admin},
		Config{Topic: "orders.totals"},
		Config{Topic: "orders.sow", Principals: desks, Filter: "/desk = PRINCIPAL()"},
		Config{Topic: "orders*", Principals: desks, Ruleset: named("no-card")},
		Config{Topic: "report-*", Principals: desks, Filter: "/open"},
		Config{Topic: "work", Filter: "/id > 0"},
		Config{Topic: "news*", ClientFilter: true},
	)
	book.SetTables(map[string]Table{"orders.sow": {}, "prices": {}})
	book.SetQueues([]string{"work", "news-queue"})
	book.SetSources(func(topic setting.Pattern) []setting.Pattern {
		return map[setting.Pattern][]setting.Pattern{
			"orders.sow": {"orders"}, "orders.view": {"orders.sow"}, "orders.totals": {"orders.sow"}, "chart": {"orders.totals"}, "report-1": {"orders"},
			"news-copy": {"orders"}, "all": {"ord?rs-*"}, "deep": {"all"}, "loop": {"loop", "back"}, "back": {"loop"},
		}[topic]
	})
	for _, c := range []struct{ principal, clientID, topic, want string }{
		{"User:desk-a", "", "orders.sow", "/desk = 'desk-a'"},
		{"User:desk-'", "", "orders.sow", "/desk = 'desk-'''"},
		{"User:desk-a", "app?filter=/x = PRINCIPAL()", "orders.sow", "/desk = 'desk-a'; /x = 'desk-a'"},
		{"User:desk-a", "", "orders", "masked"},
		{"User:other", "", "orders", "all"},
		{"User:admin", "", "orders.view", "all"},
		{"User:other", "", "orders.view", "all"},
		{"User:desk-a", "", "orders.view", "holds records of orders.sow"}, // the glob was written for the source
		{"User:desk-a", "", "news-copy", "holds records of orders"},       // nor does a glob open a copy by the way
		{"User:desk-a", "", "deep", "holds records of all"},
		{"User:desk-a", "", "orders.totals", "all"},
		{"User:desk-a", "", "chart", "all"},
		{"User:desk-a", "", "report-1", "/open"},
		{"User:desk-a", "", "loop", "all"},
		{"DelegationToken:x", "", "orders", "may be one of them"},
		{"DelegationToken:x", "", "deep", "holds records of all"},
		{"DelegationToken:x", "", "news", "all"},
		{"DelegationToken:known", "", "orders", "all"},
		{"User:other", "", "work", "is a queue's"},
		{"User:other", "a?filter=/x", "news-queue", "is a queue's"},
		{"User:other", "a?filter=/x", "news", "/x"},
		{"User:other", "a?filter=/x", "prices", "/x"},
		{"User:other", "what?", "plain", "all"},
		{"User:other", "a?filter=/x", "plain", "no entry in filters gives User:other client_filter"},
		{"User:other", "a?filter=", "news", "is wrong: column 1"},
		{"User:other", "a?filter=/x =", "news", "is wrong: column 5"},
		{"User:other", "a?filter=/t < NOW()", "news", "cannot call NOW()"},
		{"User:other", "a?Filter=/x", "news", "spell it NAME?filter=EXPRESSION"},
		{"User:other", "a?filter /x", "news", "spell it NAME?filter=EXPRESSION"},
		{"User:other", "a?b=c&filter=/x", "news", "spell it NAME?filter=EXPRESSION"},
		{"User:other", "filter=/x", "news", "spell it NAME?filter=EXPRESSION"},
		{"User:other", "a?fliter=/x", "news", "spell it NAME?filter=EXPRESSION"},
		{"User:other", "spam-filter,zone=a", "plain", "all"},
		{"User:admin", "", "_penstock.shown", "tells which keys"},
	} {
		f, err := book.For(Reader{c.principal, c.clientID}, c.topic)
		got := "all"
		switch {
		case err != nil:
			if got = err.Error(); errors.Is(err, ErrRefused) && len(c.want) > len("masked") && strings.Contains(got, c.want) {
				continue
			}
		case f != nil && f.Masks():
			got = "masked"
		case f != nil:
			var conditions []string
			for _, condition := range f.Conditions() {
				conditions = append(conditions, condition.String())
			}
			got = strings.Join(conditions, "; ")
		}
		if got != c.want {
			t.Errorf("%s with client id %q on %s: got %s, want %s", c.principal, c.clientID, c.topic, got, c.want)
		}
	}
	if book.Whole("User:desk-a", "ord*") == nil || book.Whole("User:desk-a", "chart") != nil || book.Whole("User:admin", "*") != nil {
		t.Error("Whole differs from For")
	}
}

func TestAFilterThatOnlyAPeerHasHoldsBackItsTopicsAndTheirCopies(t *testing.T) {
	book := newBook(t)
	book.SetSources(func(topic setting.Pattern) []setting.Pattern {
		return map[setting.Pattern][]setting.Pattern{"copy": {"pay-*"}}[topic]
	})
	before := book.Revision()
	if book.SetLacking([]setting.Pattern{"*-eu"}); before.Err() == nil {
		t.Error("the revision has not ended")
	}
	for topic, want := range map[string]error{"pay-eu": ErrRollout, "copy": ErrRollout, "pay-us": nil} {
		if _, err := book.For(Reader{Principal: "User:a"}, topic); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", topic, err, want)
		}
	}
}

func TestAnEntryThatWouldNotDoWhatItSaysIsAMistake(t *testing.T) {
	for want, entries := range map[string][]Config{
		"matches no principal": {{Topic: "a", Principals: []setting.Pattern{"alice"}, Filter: "/x"}},
		"list some":            {{Topic: "a", Principals: []setting.Pattern{}, Filter: "/x"}},
		"never reached":        {{Topic: "a*", Principals: []setting.Pattern{"User:*"}}, {Topic: "ab", Principals: []setting.Pattern{"User:b"}, Filter: "/x"}},
		"cannot call NOW()":    {{Topic: "a", Filter: "/t < NOW()"}},
		"column 11":            {{Topic: "a", Filter: "PRINCIPAL(1)"}},
		"no ruleset":           {{Topic: "a", Ruleset: named("missing")}},
		"a mask cannot have":   {{Topic: "a", Ruleset: named("registered")}},
		"schema_registry":      {{Topic: "a", Format: "avro"}},
	} {
		if _, err := compileList(t, entries...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnEntryThatShowsEverythingByAccidentIsNoticed(t *testing.T) {
	document, _ := strict.Parse("entry.yaml", []byte(`{topic: a, filter: ""}`))
	if err := document.Decode(new(Config), nil); err == nil || !strings.Contains(err.Error(), "give an expression") {
		t.Errorf("an empty filter gave %v", err)
	}
	for principal, want := range map[setting.Pattern]int{"User:*": 1, "User:admin": 0} {
		list, _ := compileList(t, Config{Topic: "p*", Principals: []setting.Pattern{principal}, ClientFilter: true}, Config{Topic: "pay", Filter: "/x"})
		if got := list.Warnings(); len(got) != want {
			t.Errorf("%s: got %q", principal, got)
		}
	}
}

// Peers compare digests through the control log, and tables store audiences.
func TestDigestsDependOnMeaningAndNeverChange(t *testing.T) {
	digestOf := func(c Config) string {
		c.Topic = "a"
		return newBook(t, c).current.Load().Entries[0].Digest
	}
	plain := digestOf(Config{Filter: "/desk = PRINCIPAL()"})
	if plain != digestOf(Config{Filter: "/desk=principal( )", ClientFilter: true}) || plain == digestOf(Config{Filter: "/desk = ''"}) ||
		digestOf(Config{Ruleset: named("no-card")}) == digestOf(Config{Ruleset: named("eu-card")}) {
		t.Error("a digest depends on spelling, or not on meaning")
	}
	behind := func(exempt Config) string {
		return newBook(t, exempt, Config{Topic: "a", Filter: "/desk = PRINCIPAL()"}).current.Load().Entries[1].Digest
	}
	if plain == behind(Config{Topic: "a*", Principals: []setting.Pattern{"User:admin"}}) || plain != behind(Config{Topic: "b"}) {
		t.Error("a digest does not depend on just the entries that take readers from it")
	}
	f, _ := newBook(t, Config{Topic: "a", Filter: "/desk = PRINCIPAL()"}).For(Reader{Principal: "User:fx"}, "a")
	if got := plain + " " + f.Audience(); got != "92c1741b42b76e32eaee463be66e40d9 c85fa4bd609d87189a9327d5f7c2f0dd" {
		t.Errorf("got %s", got)
	}
}

func FuzzClientID(f *testing.F) {
	for _, seed := range []string{"app", "a?filter=/x = 1", "?filter", "a?b?FILTER=/x", "a? filter="} {
		f.Add(seed)
	}
	book := newBook(f, Config{Topic: "a", ClientFilter: true})
	f.Fuzz(func(t *testing.T, clientID string) {
		if filter, err := book.For(Reader{"User:a", clientID}, "a"); filter == nil && err == nil && strings.Contains(clientID, ownFilterMark) {
			t.Error("the stream would be unfiltered")
		}
	})
}
