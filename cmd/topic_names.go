package cmd

import (
	"penstock/feature"
	"penstock/internal/gate"
	"penstock/proxy"
)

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
			instance.Interceptors = append([]proxy.Interceptor{&whenUnnamed{Interceptor: names}}, instance.Interceptors...)
		}
		return instance
	}
	return f
}

// whenUnnamed is offered only a Produce whose topics cannot all be named yet.
type whenUnnamed struct {
	proxy.Interceptor
	gate.NoTopics
}
