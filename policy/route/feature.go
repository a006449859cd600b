package route

import (
	_ "embed"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	contract "penstock/feature"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/policy/lease"
	"penstock/policy/rules"

	"penstock/policy/route/internal/table"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is routes.
func Feature() contract.Feature {
	return contract.Feature{
		Name: "routes", NewSettings: func() contract.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI,
		Commands: func(contract.Loader) []*cobra.Command { return []*cobra.Command{newRoutesCommand()} },
	}
}

func newInstance(host *contract.Host) contract.Instance {
	m := New(Deps{
		Cluster: host.Cluster, Control: host.Control, Jobs: host.Jobs, Registry: host.Registry, Dial: host.Dial, NoteCopy: host.Copies.Remember,
		Leases: contract.Find[*lease.Manager](host.Shared).List, Logger: host.Logger.Named("route"), Metrics: host.Metrics,
	})
	return contract.Instance{
		Configure: func(config *contract.Config) {
			m.Configure(contract.Find[*settings](config.Settings).plan, config.Fingerprint)
		},
		Run: m.Run, Ready: m.Ready, Shutdown: m.Shutdown, Routes: m.httpRoutes(), Shared: []any{rules.Router(m)},
		Reads: func(topic string) bool {
			return slices.ContainsFunc(m.plan.Load().routes, func(route *table.Route) bool { return route.Source == topic })
		},
	}
}

type settings struct {
	Routes Config `yaml:"routes" reload:"live"`
	plan   Plan
}

var _ rules.RoutePlan = (*settings)(nil)

func (s *settings) Validate(config *contract.Config) (err error) {
	if len(s.Routes) == 0 {
		return nil
	}
	around := Surroundings{
		Book: contract.Find[*rules.Settings](config.Settings).Share(), Leases: contract.Find[interface{ Rules() lease.Config }](config.Settings).Rules(), HasRegistry: config.SchemaRegistry != nil,
	}
	for _, other := range config.Settings {
		for _, output := range other.Policy().Outputs {
			for _, from := range output.From {
				around.Feeds = append(around.Feeds, Feed{From: setting.Pattern(from), To: output.Topic})
			}
		}
	}
	if s.plan, err = s.Routes.Compile(around); err != nil {
		return setting.Under(err, "routes")
	}
	config.Warnings = append(config.Warnings, s.Routes.Warnings(around.Leases)...)
	return nil
}

func (s *settings) Policy() contract.Policy {
	return contract.Policy{
		Value: contract.NilIfEmpty(s.Routes), Rank: 5, Summary: fmt.Sprint("routes: ", len(s.Routes)), Governs: s.Routes.Governs(),
		Needs: func(*kafka.Client) contract.Needs {
			needs := contract.Needs{ACLs: s.Routes.Needs(), Copies: s.Routes.Copies(), Jobs: len(s.Routes) > 0}
			for i := range s.Routes {
				needs.AddTopics(map[string]string{"cleanup.policy": "delete"}, s.Routes[i].ErrorsTopic())
			}
			return needs
		},
	}
}

func (s *settings) Evaluator(route string, registry *format.Registry) (rules.Evaluator, error) {
	return s.plan.Evaluator(route, registry)
}
