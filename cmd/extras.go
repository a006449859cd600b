package cmd

import (
	"fmt"
	"slices"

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
		if len(instance.Interceptors) > 0 {
			// It does not go by their Wants, which may change between its turn and theirs.
			names := gate.FilterWrites(host.Cluster, func() bool { return true }, func(string) gate.Refusal { return gate.Refusal{} })
			instance.Interceptors = append([]proxy.Interceptor{&whenUnnamed{names}}, instance.Interceptors...)
		}
		return instance
	}
	return f
}

// whenUnnamed has no topics, and so is offered only a Produce whose topics cannot all be named yet.
type whenUnnamed struct{ proxy.Interceptor }

func (w *whenUnnamed) ProduceTopics([]byte) proxy.TopicSet { return w }

func (*whenUnnamed) HasTopic(string) bool { return false }
