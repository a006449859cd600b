// Package subscription applies the subscription types that keep order, on the classic
// group protocol and on KIP-848, across any number of proxies. An exclusive group has one
// member, and in a failover group the most senior gets every partition. It also pauses
// and resets any group whose members read their topics themselves.
//
// One interceptor parks a join while a goroutine asks the broker who is in the group and
// makes a reservation in the control log. A second overrides the assignments. Where those
// cannot be edited, a third keeps the members that are to have none outside the group.
// Their handlers belong to their connection's loop.
package subscription

import (
	"penstock/feature"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/overrides"
	"penstock/proxy"
)

// Feature declares the key subscriptions. It shares a registry.Registry, so it must be
// listed before the other features for groups.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "subscriptions", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance,
		TransientPrefixes: []string{members.KeyPrefix, overrides.Members().Prefix, overrides.Waiters().Prefix},
	}
}

func newInstance(host *feature.Host) feature.Instance {
	shared := registry.New(host.Cluster, host.Control, host.Logger.Named("group"), host.Metrics)
	m := newManager(host, shared, defaultTiming())
	shared.Register(driver{m, shared.Bindings, host.Fetches}, "", subscriptions.Exclusive, subscriptions.Failover)
	return feature.Instance{
		Configure:    func(config *feature.Config) { m.catalog.Configure(feature.Find[*settings](config.Settings).Rules) },
		Interceptors: []proxy.Interceptor{waitInterceptor{m}, joinInterceptor{m}, assignInterceptor{m}},
		Run:          m.run, Drain: m.drain, Shared: []any{shared},
	}
}
