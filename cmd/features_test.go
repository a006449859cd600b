package cmd

import (
	"strings"
	"testing"

	"penstock/feature"
	"penstock/feature/cli"
)

// Proxies whose fingerprints differ take each other for a rollout. A policy's Go field names are part of it.
func TestTheFingerprintOfAConfigNeverChanges(t *testing.T) {
	expectRun(t, []string{"check", "--config", "testdata/policies.yaml"}, cli.ExitDone, "policy 5db6f835a813e362 (leases: 2, subscriptions: 2, tables: 4, inspections: 1, routes: 1)")
}

type takenKey struct {
	Listen string `yaml:"listen"`
}

func (takenKey) Validate(*feature.Config) error { return nil }
func (takenKey) Policy() feature.Policy         { return feature.Policy{} }

func TestAMistakeInAnExtraIsNamed(t *testing.T) {
	for want, extra := range map[string]any{
		"and was given a string":              "leases",
		`a feature is named ""`:               feature.Feature{},
		`a feature is named "leases"`:         feature.Feature{Name: "leases"},
		"has the config key listen, which is": feature.Feature{Name: "mine", NewSettings: func() feature.Settings { return new(takenKey) }},
		"and must be a pointer to a struct":   feature.Feature{Name: "mine", NewSettings: func() feature.Settings { return takenKey{} }},
	} {
		var out strings.Builder
		if status := run(t.Context(), []string{"check", "--upstream", "a:1"}, &out, &out, extra); status == cli.ExitDone || !strings.Contains(out.String(), want) {
			t.Errorf("got status %d and %q, want %q", status, &out, want)
		}
	}
}
