package config

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"penstock/feature"
)

// A Policy is a feature's, with its name.
type Policy struct {
	Name string
	feature.Policy
}

// Policies lists them by rank.
func (c *Config) Policies() []Policy {
	policies := make([]Policy, len(c.names))
	for i, settings := range c.Features.Settings {
		policies[i] = Policy{c.names[i], settings.Policy()}
	}
	slices.SortFunc(policies, func(a, b Policy) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Name, b.Name)) })
	return policies
}

// takeFingerprint hashes one JSON object with a member for each policy.
func (c *Config) takeFingerprint() error {
	var members [][]byte
	for _, policy := range c.Policies() {
		if policy.Value == nil {
			continue
		}
		object, err := json.Marshal(map[string]any{policy.Name: policy.Value})
		if err != nil {
			return fmt.Errorf("taking the fingerprint of the policy %s: %w", policy.Name, err)
		}
		members = append(members, object[1:len(object)-1])
	}
	if members != nil {
		digest := sha256.Sum256(fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))))
		c.Features.Fingerprint = hex.EncodeToString(digest[:8])
	}
	return nil
}
