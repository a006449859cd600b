package sow

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/sow/internal/define"
	"penstock/sow/internal/shown"
	"penstock/sow/internal/tableset"
)

// Policy keeps clients from writing a maintainer's topics, and has the fetches of a table in place edited.
func (s *settings) Policy() feature.Policy {
	policy := feature.Policy{Value: feature.NilIfEmpty(s.Tables), Rank: 3, Summary: fmt.Sprint("tables: ", len(s.Tables)), Needs: s.needs}
	for i, def := range s.Tables {
		output := feature.Output{Topic: def.Name, Owner: "the table " + def.Name, Setting: []any{"sow", i, "name"}}
		policy.Outputs = append(policy.Outputs, output)
		if def.Source == "" {
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.EditedTopic, Pattern: setting.Pattern(def.Name)})
		}
		for _, topic := range def.Writes() {
			output.Topic, output.From = topic, def.InputNames()
			policy.Outputs = append(policy.Outputs, output)
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.OwnedTopic, Pattern: setting.Pattern(topic)})
		}
	}
	return policy
}

func (s *settings) needs(cluster *kafka.Client) feature.Needs {
	needs := feature.Needs{Copies: tableset.Copies(slices.Values(s.Tables))}
	needs.Check = func(ctx context.Context, registry *format.Registry, report func(bool, string)) {
		s.checkChanges(ctx, cluster, registry, report)
	}
	need := func(topic string, operations ...kmsg.ACLOperation) {
		needs.ACLs = append(needs.ACLs, kafka.TopicACLs(topic, operations...)...)
	}
	if s.hidesRows {
		ledger := shown.TopicSpec(cluster)
		needs.ACLs, needs.Topics = kafka.OwnedTopicACLs(ledger.Name), []kafka.TopicSpec{ledger}
	}
	for _, def := range s.Tables {
		switch source := string(def.Source); {
		case source == "":
			need(def.Name, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationRead)
			continue
		case def.Source.IsGlob():
			need(source, kmsg.ACLOperationRead)
		case !slices.ContainsFunc(s.Tables, func(other define.Definition) bool { return other.Name == source }):
			needs.ACLs = append(needs.ACLs, kafka.SourceACLs(source)...)
		}
		needs.Jobs = true
		needs.AddTopics(map[string]string{"cleanup.policy": "compact"}, def.Name)
		needs.AddTopics(map[string]string{"cleanup.policy": "delete"}, def.Name+define.ErrorsSuffix)
		for _, topic := range def.Writes() {
			needs.ACLs = append(needs.ACLs, kafka.OwnedTopicACLs(topic)...)
		}
		if def.History > 0 {
			need(def.Name, kmsg.ACLOperationAlterConfigs)
		}
	}
	return needs
}
