package keys

import (
	"slices"
	"testing"

	"penstock/internal/expr"
)

func TestAKeyIsSpelledAndJoinedHoweverItWasWritten(t *testing.T) {
	for _, c := range []struct {
		json, text string
		join       []string
		joined     string
	}{
		{`"fig"`, `fig`, []string{"/item"}, `fig`},
		{` { "id": 2.0 }`, `{"id":2}`, []string{"/customer"}, `2`},
		{`{"schema":{"type":"struct"},"payload":{"id":"a"}}`, `{"id":"a"}`, []string{"/customer"}, `a`},
		{`{"schema":"public","payload":1}`, `{"payload":1,"schema":"public"}`, []string{"/key"}, `{"payload":1,"schema":"public"}`},
		{`{"site":"oslo","id":2}`, `{"id":2,"site":"oslo"}`, []string{"/shop/id", "/site"}, `[2,"oslo"]`},
		{`{"site":"oslo","id":2}`, `{"id":2,"site":"oslo"}`, []string{"/shop_site", "/shop_id"}, `["oslo",2]`},
	} {
		var parts expr.Key
		for _, source := range c.join {
			part, err := expr.Compile(source)
			if parts = append(parts, part); err != nil {
				t.Fatal(err)
			}
		}
		if key, err := parse([]byte(c.json)); err != nil || string(key.Text) != c.text || string(key.JoinedBy(parts)) != c.joined {
			t.Errorf("%s is %s, and %s in a join, or %v", c.json, key.Text, key.JoinedBy(parts), err)
		}
	}
}

func FuzzKeys(f *testing.F) {
	for _, seed := range []string{`{"id":2}`, ` { } `, `{"schema":null,"payload":{"a":[1,{"b":"\u00e9"}]}}`, `{"schema":null,"payload":null}`, `7`, `{`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, json []byte) {
		key, err := parse(json)
		if err != nil {
			return
		}
		if value := key.AsValue(); value != nil && !expr.IsJSON(value) {
			t.Errorf("%q stands for the value %q", json, value)
		}
		if key.Text == nil || key.IsStruct() && !slices.Contains(Spellings(string(json), "other"), string(key.Text)) {
			t.Errorf("%q does not find its own row, %q", json, key.Text)
		}
	})
}
