package lease

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/setting"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is producer leases, with their fencing and their claim topics.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "leases", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI,
		Commands:          func(feature.Loader) []*cobra.Command { return []*cobra.Command{newLeasesCommand()} },
		TransientPrefixes: []string{"lease/", "stamp/", "claim/"},
	}
}

func newInstance(host *feature.Host) feature.Instance {
	m := New(Deps{Cluster: host.Cluster, Control: host.Control, Logger: host.Logger.Named("lease"), Metrics: host.Metrics})
	routes := server{list: m.List, topics: m.Topics, revoke: m.Revoke}
	return feature.Instance{
		Configure:    func(config *feature.Config) { m.Configure(feature.Find[*settings](config.Settings).Config) },
		Interceptors: m.Chain(), Run: m.Run, Drain: m.Drain, Routes: routes.routes(), Shared: []any{leased.Holders(routes), m},
	}
}

// HeldPartitions is leased.Holders.
func (s server) HeldPartitions(topic string) (map[int32]bool, error) {
	leases, err := s.list()
	held := map[int32]bool{}
	for _, l := range leases {
		if l.Topic == topic && l.Holder != "" {
			held[l.Partition] = true
		}
	}
	return held, err
}

type settings struct {
	Config `yaml:"leases" reload:"live"`
}

// Rules is for routes.
func (s *settings) Rules() Config { return s.Config }

var _ leased.Rules = (*settings)(nil)

func (s *settings) Validate(*feature.Config) error {
	return setting.Under(s.Config.Validate(), "leases")
}

func (s *settings) Policy() feature.Policy {
	return feature.Policy{
		Value: feature.NilIfEmpty(s.Config), Rank: 1, Summary: fmt.Sprint("leases: ", len(s.Config)), Governs: s.Governs(),
		Needs: func(*kafka.Client) feature.Needs {
			needs := feature.Needs{ACLs: s.Needs()}
			for _, name := range slices.Sorted(maps.Keys(s.ClaimTargets())) {
				needs.Topics = append(needs.Topics, ClaimTopicSpec(name))
			}
			return needs
		},
	}
}
