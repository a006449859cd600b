package rules

import (
	_ "embed"
	"fmt"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/internal/format"
	"penstock/internal/leased"
	"penstock/proxy"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is rulesets, and the inspection of writes. A config's rulesets may name the plug-ins.
func Feature(plugins ...Plugin) feature.Feature {
	return feature.Feature{
		Name: "rules", NewSettings: func() feature.Settings { return &Settings{plugins: plugins} }, New: newInstance, OpenAPI: openAPI,
		Commands: func(load feature.Loader) []*cobra.Command { return []*cobra.Command{newRulesCommand(load)} },
	}
}

func newInstance(host *feature.Host) feature.Instance {
	in := NewInspector(Deps{Cluster: host.Cluster, Registry: host.Registry, Logger: host.Logger.Named("rules"), Metrics: host.Metrics})
	return feature.Instance{
		Configure: func(config *feature.Config) {
			book := feature.Find[*Settings](config.Settings).book
			book.Borrow() // the inspector closes it, and so do the settings
			in.Configure(book, feature.Find[leased.Rules](config.Settings).ClaimTargets())
		},
		Interceptors: []proxy.Interceptor{in}, Run: in.Run, Routes: server{in, host}.routes(),
	}
}

// Settings is the feature's part of the config file.
type Settings struct {
	Config Config `yaml:",inline"`

	plugins []Plugin
	book    *Book
	// shared is set if another feature uses the rulesets.
	shared bool
}

// Validate is feature.Settings.
func (s *Settings) Validate(config *feature.Config) (err error) {
	s.book, err = s.Config.Compile(Materials{ReadFile: s.Config.readFiles(config), Plugins: s.plugins, HasRegistry: config.SchemaRegistry != nil})
	return err
}

// Share gives the compiled rulesets to another feature's Validate, which makes them a policy.
func (s *Settings) Share() *Book {
	s.shared = true
	return s.book
}

// Policy is feature.Settings.
func (s *Settings) Policy() feature.Policy {
	policy := feature.Policy{Rank: 4, Summary: fmt.Sprint("inspections: ", len(s.Config.Inspect)), Governs: s.Config.Governs()}
	if len(s.Config.Inspect) > 0 || s.shared { // rulesets that nothing uses are no policy
		policy.Value = []any{s.Config, s.book.Files()}
	}
	return policy
}

// Close closes the plug-ins, once nothing uses them.
func (s *Settings) Close() error { return s.book.Close() }

// RoutePlan tries records on the routes of a config.
type RoutePlan interface {
	Evaluator(route string, registry *format.Registry) (Evaluator, error)
}
