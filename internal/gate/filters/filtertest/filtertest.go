// Package filtertest gives a test's filters.Book the entries of a config. Any goroutine may use it.
package filtertest

import (
	"cmp"
	"testing"

	"penstock/internal/gate/filters"
	"penstock/internal/ruleset"
	"penstock/internal/setting/strict"
)

// Configure takes YAML with the keys filters and rulesets.
func Configure(t *testing.T, book *filters.Book, text string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var config struct {
		Filters  []filters.Config `yaml:"filters"`
		Rulesets []ruleset.Config `yaml:"rulesets"`
	}
	var env ruleset.Env
	document, err := strict.Parse("filters.yaml", []byte(text))
	must(err)
	must(cmp.Or(document.Decode(&config, nil), env.Limits.Validate()))
	catalog, err := ruleset.Compile(config.Rulesets, env)
	must(err)
	t.Cleanup(func() { must(catalog.Close()) })
	list, err := filters.Compile(config.Filters, catalog, true)
	must(err)
	book.Configure(list)
}
