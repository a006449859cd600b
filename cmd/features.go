package cmd

import (
	"fmt"
	"slices"

	"penstock/feature"
	"penstock/policy/filter"
	"penstock/policy/group"
	"penstock/policy/lease"
	"penstock/policy/publish"
	"penstock/policy/queue"
	"penstock/policy/route"
	"penstock/policy/rules"
	"penstock/policy/subscription"
	"penstock/proxy"
	"penstock/sow"
)

// features is the one list of them, in the order in which they see a request and validate their settings.
func features(extras ...any) ([]feature.Feature, error) {
	own, plugins, err := sortExtras(extras)
	return append(own, // first, so that they see every request, and what they refuse has no effect
		rules.Feature(plugins...), // before leases, so that a refused write takes none
		filter.Feature(),
		lease.Feature(),
		subscription.Feature(),
		queue.Feature(),
		group.Feature(),
		sow.Feature(),
		publish.Feature(),
		route.Feature(), // last, to be checked against every topic that the others write
	), err
}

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
