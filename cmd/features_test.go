package cmd

import (
	"testing"

	"penstock/feature/cli"
)

// Proxies whose fingerprints differ take each other for a rollout. A policy's Go field names are part of it.
func TestTheFingerprintOfAConfigNeverChanges(t *testing.T) {
	expectRun(t, []string{"check", "--config", "testdata/policies.yaml"}, cli.ExitDone, "policy 5db6f835a813e362 (leases: 2, subscriptions: 2, tables: 4, inspections: 1, routes: 1, filters: 0)")
}
