// Package filter is the config's filters, which say what each reader is shown. internal/gate/filters
// applies them, for every feature that serves records. Its settings are safe for any goroutine.
package filter

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// Feature is filtered and masked reads. It comes after the rules, whose rulesets are its masks.
func Feature() feature.Feature {
	return feature.Feature{Name: "filters", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance}
}

func newInstance(host *feature.Host) feature.Instance {
	return feature.Instance{
		Configure: func(config *feature.Config) { host.Filters.Configure(feature.Find[*settings](config.Settings).list) },
		Run: func(ctx context.Context) error {
			<-ctx.Done()
			host.Filters.Close()
			return nil
		},
	}
}

type settings struct {
	Filters []filters.Config `yaml:"filters" reload:"live"`

	list filters.List
	// config has the later features' settings too, once they are valid.
	config *feature.Config
}

var _ ruleset.Readers = (*settings)(nil)

func (s *settings) Validate(config *feature.Config) (err error) {
	rules := feature.Find[ruleset.Provider](config.Settings)
	s.config = config
	s.list, err = filters.Compile(s.Filters, rules.Catalog(), config.SchemaRegistry != nil)
	for _, warning := range s.list.Warnings() {
		config.Warn("%s", warning)
	}
	return setting.Under(err, "filters")
}

func (s *settings) Policy() feature.Policy {
	policy := feature.Policy{Rank: 6, Summary: fmt.Sprint("filters: ", len(s.Filters)), Needs: s.needs}
	var entries [][]any
	for _, e := range s.list.Entries {
		if entries = append(entries, []any{e.Topic, e.Digest, e.ClientFilter}); e.Restricts() {
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.FilteredTopic(e.Digest), Pattern: e.Topic})
		}
	}
	policy.Value = feature.NilIfEmpty(entries)
	return policy
}

// needs has the right to ask where a log starts, for a reader that has fallen below it.
func (s *settings) needs(*kafka.Client) (needs feature.Needs) {
	for _, e := range s.list.Entries {
		if e.Restricts() || e.ClientFilter {
			needs.ACLs = append(needs.ACLs, kafka.TopicACLs(string(e.Topic), kmsg.ACLOperationDescribe)...)
		}
	}
	return needs
}

// HidesRows reports whether some reader may be kept from some records of a topic.
func (s *settings) HidesRows(topic string) bool {
	return slices.ContainsFunc(s.Filters, func(c filters.Config) bool { return (c.Filter != "" || c.Ruleset != nil) && c.Topic.Match(topic) })
}
