package rules

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
	"penstock/policy/rules/internal/inspect"
)

// settings is the feature's part of the config file. Other features find it as a ruleset.Provider.
type settings struct {
	Rulesets []ruleset.Config `yaml:"rulesets" reload:"live" json:"rulesets,omitempty"`
	Inspect  []inspect.Config `yaml:"inspect" reload:"live" json:"inspect,omitempty"`
	Limits   ruleset.Limits   `yaml:"rule_limits" reload:"live" json:"-"`

	plugins     []Plugin
	catalog     *ruleset.Catalog
	inspections inspect.List
	inPolicy    bool
}

var _ ruleset.Provider = (*settings)(nil)

func (s *settings) Validate(config *feature.Config) (err error) {
	if err := s.Limits.Validate(); err != nil {
		return setting.Under(err, "rule_limits")
	}
	env := ruleset.Env{Limits: s.Limits, ReadFile: s.readFiles(config), NewPlugin: s.newPlugin, Folder: config.Folder, HasRegistry: config.SchemaRegistry != nil}
	if s.catalog, err = ruleset.Compile(s.Rulesets, env); err != nil {
		return setting.Under(err, "rulesets")
	}
	s.inspections, err = inspect.Compile(s.Inspect, s.catalog, env.HasRegistry)
	return setting.Under(err, "inspect")
}

func (s *settings) Policy() feature.Policy {
	policy := feature.Policy{Rank: 4, Summary: fmt.Sprint("inspections: ", len(s.Inspect))}
	if len(s.Inspect) > 0 || s.inPolicy { // rulesets that nothing uses are no policy
		policy.Value = []any{s, s.catalog.FilesDigest()}
	}
	for _, i := range s.inspections {
		if i.Enforce {
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.CheckedTopic, Pattern: i.Topic})
		}
	}
	return policy
}

func (s *settings) Close() error { return s.catalog.Close() }

func (s *settings) Catalog() *ruleset.Catalog { return s.catalog }

func (s *settings) IncludeInPolicy() { s.inPolicy = true }

func (s *settings) CheckWrite(ctx context.Context, scratch *ruleset.Runner, record *kgo.Record, registry *format.Registry) error {
	if i := s.inspections.For(record.Topic); i != nil && i.Enforce {
		return i.CheckRecord(ctx, scratch, record, registry)
	}
	return nil
}
