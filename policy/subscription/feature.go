package subscription

import (
	"fmt"

	"golang.org/x/text/unicode/norm"

	contract "penstock/feature"
	"penstock/internal/kafka"
	"penstock/internal/setting"

	"penstock/internal/groups"
)

// Feature is exclusive and failover groups.
func Feature() contract.Feature {
	return contract.Feature{
		Name: "subscriptions", NewSettings: func() contract.Settings { return new(Settings) }, New: newInstance,
		TransientPrefixes: []string{"group/members/", "group/steering/member/", "group/steering/waiter/"},
	}
}

func newInstance(host *contract.Host) contract.Instance {
	kept := groups.New(groups.Deps{Cluster: host.Cluster, Control: host.Control, Logger: host.Logger.Named("group"), Metrics: host.Metrics})
	m := New(Deps{Cluster: host.Cluster, Control: host.Control, Groups: kept, Logger: host.Logger.Named("subscription"), Metrics: host.Metrics})
	return contract.Instance{
		Configure:    func(config *contract.Config) { m.Configure(contract.Find[*Settings](config.Settings).Rules) },
		Interceptors: m.Chain(), Run: m.Run, Drain: m.Drain, Shared: []any{m, kept},
	}
}

// Settings is the feature's part of the config file.
type Settings struct {
	Rules Config `yaml:"subscriptions" reload:"live"`
}

// Validate is feature.Settings.
func (s *Settings) Validate(config *contract.Config) error {
	for _, rule := range s.Rules {
		if !norm.NFC.IsNormalString(string(rule.Group)) {
			config.Warn("the group %+q has an accent as a character of its own, as macOS may paste it, and matches only clients that spell it so", rule.Group)
		}
	}
	return setting.Under(s.Rules.Validate(), "subscriptions")
}

// Policy is feature.Settings.
func (s *Settings) Policy() contract.Policy {
	return contract.Policy{
		Value: contract.NilIfEmpty(s.Rules), Rank: 2, Summary: fmt.Sprint("subscriptions: ", len(s.Rules)), Governs: s.Rules.Governs(),
		Needs: func(*kafka.Client) contract.Needs { return contract.Needs{ACLs: s.Rules.Needs()} },
	}
}
