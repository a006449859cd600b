// Package group lets operators see and move any consumer group, and consume over HTTP.
// Each call runs on its request's goroutine.
package group

import (
	_ "embed"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/policy/group/internal/desk"
	"penstock/policy/queue"
	"penstock/policy/subscription"
	"penstock/proxy"

	"penstock/internal/groups"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is the HTTP routes and the commands for consumer groups of every kind.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "groups", New: newInstance, OpenAPI: openAPI,
		Commands: func(feature.Loader) []*cobra.Command {
			return []*cobra.Command{newGroupsCommand(), newDeadLettersCommand()}
		},
	}
}

func newInstance(host *feature.Host) feature.Instance {
	kept := feature.Find[*groups.Manager](host.Shared)
	return feature.Instance{Interceptors: []proxy.Interceptor{kept}, Run: kept.Run, Routes: server{desk.New(desk.Deps{
		Cluster: host.Cluster, Control: host.Control, Groups: kept, Fetches: host.Fetches,
		Subscriptions: feature.Find[*subscription.Manager](host.Shared), Queues: feature.Find[*queue.Manager](host.Shared),
	})}.routes()}
}
