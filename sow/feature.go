package sow

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	contract "penstock/feature"
	"penstock/internal/gate/copies"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

//go:embed openapi.yaml
var openAPI []byte

// role is that of a proxy that holds tables in memory.
const role = "tables"

// Feature is tables and views: the State of the World.
func Feature() contract.Feature {
	return contract.Feature{
		Name: "sow", NewSettings: func() contract.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI, Roles: []string{role},
		Commands: func(contract.Loader) []*cobra.Command { return []*cobra.Command{newSowCommand()} },
	}
}

func newInstance(host *contract.Host) contract.Instance {
	m := New(Deps{
		Cluster: host.Cluster, Control: host.Control, Jobs: host.Jobs, Fetches: host.Fetches, Registry: host.Registry,
		Logger: host.Logger.Named("sow"), Metrics: host.Metrics, HoldsTables: slices.Contains(host.Roles, role),
	})
	m.FollowCopies(func(defined []copies.Copy) { host.Copies.Register("run-time tables", defined) })
	return contract.Instance{
		Configure: func(config *contract.Config) {
			s := contract.Find[*settings](config.Settings)
			m.Configure(s.Tables, s.Limits)
		},
		Run: m.Run, Routes: server{m, host.Publisher}.routes(),
		Reads: func(topic string) bool {
			return slices.ContainsFunc(m.List(), func(table Status) bool { return table.Source == topic })
		},
	}
}

type settings struct {
	Tables Config `yaml:"sow" reload:"live"`
	Limits Limits `yaml:"sow_limits" reload:"live"`
}

func (s *settings) Validate(config *contract.Config) error {
	err := s.Tables.Validate()
	if err == nil && config.SchemaRegistry == nil {
		err = s.Tables.CheckFormats()
	}
	return cmp.Or(setting.Under(err, "sow"), setting.Under(s.Limits.Validate(), "sow_limits"))
}

func (s *settings) Policy() contract.Policy {
	policy := contract.Policy{Value: contract.NilIfEmpty(s.Tables), Rank: 3, Summary: fmt.Sprint("tables: ", len(s.Tables)), Governs: s.Tables.Governs(), Needs: s.needs}
	for i, table := range s.Tables {
		output := contract.Output{Topic: table.Name, Owner: "the table " + table.Name, Setting: []any{"sow", i, "name"}}
		policy.Outputs = append(policy.Outputs, output)
		for _, topic := range table.Writes() {
			output.Topic, output.From = topic, table.Names()
			policy.Outputs = append(policy.Outputs, output)
		}
	}
	return policy
}

func (s *settings) needs(*kafka.Client) contract.Needs {
	needs := contract.Needs{ACLs: s.Tables.Needs(), Copies: s.Tables.Copies()}
	for _, table := range s.Tables {
		needs.Jobs = needs.Jobs || table.Source != ""
		if written := table.Writes(); written != nil {
			needs.AddTopics(map[string]string{"cleanup.policy": "compact"}, written[0])
			needs.AddTopics(map[string]string{"cleanup.policy": "delete"}, written[1:]...)
		}
	}
	return needs
}
