// Package queue delivers shared and key-shared subscriptions. Each has a real
// topic whose partitions are lanes, which an ordinary group reads, and a job, its
// dispatcher, that feeds one lane for each member from the source. A commit is an
// acknowledgement. Whatever else a consumer says, any proxy appends to the
// queue's log, where the dispatcher reads it.
//
// The manager is safe for any goroutine, and a handler belongs to its connection's loop.
package queue

import (
	_ "embed"
	"slices"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/proxy"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature serves the types shared and key_shared, and their dead letters.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "queues", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI,
		Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{newDeadLettersCommand()} },
	}
}

func newInstance(host *feature.Host) feature.Instance {
	shared := feature.Find[*registry.Registry](host.Shared)
	m := newManager(host, shared)
	shared.Register(driver{m}, subscriptions.Shared, subscriptions.KeyShared)
	return feature.Instance{
		Interceptors: []proxy.Interceptor{m}, Routes: m.routes(), Run: m.run, Ready: m.ready, Drain: m.drain,
		Reads: func(topic string) bool {
			return slices.ContainsFunc(m.shared.Catalog.Current().Rules, func(rule subscriptions.Rule) bool { return rule.IsQueue() && rule.Source == topic })
		},
	}
}
