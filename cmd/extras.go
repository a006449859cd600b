package cmd

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/gate"
	"penstock/policy/rules"
	"penstock/proxy"
)

// sortExtras takes the arguments of Main.
func sortExtras(extras []any) (own []feature.Feature, plugins []rules.Plugin, _ error) {
	for i, extra := range extras {
		switch extra := extra.(type) {
		case feature.Feature:
			own = append(own, withTopicNames(extra))
		case rules.Plugin:
			if slices.ContainsFunc(plugins, func(other rules.Plugin) bool { return other.Name == extra.Name }) {
				return nil, nil, fmt.Errorf("two plug-ins are named %q; give each a name of its own", extra.Name)
			}
			plugins = append(plugins, extra)
		case proxy.Interceptor:
			own = append(own, withTopicNames(feature.Feature{Name: fmt.Sprint("interceptor ", i+1), New: func(*feature.Host) feature.Instance {
				return feature.Instance{Interceptors: []proxy.Interceptor{extra}}
			}}))
		default:
			return nil, nil, fmt.Errorf("cmd.Main takes a feature.Feature, a proxy.Interceptor or a rules.Plugin, and was given a %T", extra)
		}
	}
	return own, plugins, nil
}

// withTopicNames resolves a Produce request's topic ids before a feature's interceptors
// see it. Another module cannot import gate, with which Penstock's own do so.
func withTopicNames(f feature.Feature) feature.Feature {
	newInstance := f.New
	if newInstance == nil {
		return f
	}
	f.New = func(host *feature.Host) feature.Instance {
		instance := newInstance(host)
		own := instance.Interceptors
		wanted := func() bool {
			return slices.ContainsFunc(own, func(i proxy.Interceptor) bool { return i.Wants(kmsg.Produce) != proxy.Ignore })
		}
		names := gate.FilterWrites(host.Cluster, wanted, func(string) gate.Refusal { return gate.Refusal{} })
		instance.Interceptors = append([]proxy.Interceptor{names}, own...)
		return instance
	}
	return f
}
