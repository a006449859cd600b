// Package group lets operators see and move any consumer group, and consume over HTTP.
// Each call runs on its request's goroutine.
package group

import (
	_ "embed"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/internal/groups/registry"
	"penstock/policy/group/internal/directory"
	"penstock/proxy"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is the HTTP routes and the commands for consumer groups of every kind, and their bindings.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "groups", New: newInstance, OpenAPI: openAPI,
		Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{newGroupsCommand()} },
	}
}

func newInstance(host *feature.Host) feature.Instance {
	shared := feature.Find[*registry.Registry](host.Shared)
	s := server{&directory.Directory{Cluster: host.Cluster, Control: host.Control, Registry: shared}, host.Filters}
	shared.Server = s
	return feature.Instance{Interceptors: []proxy.Interceptor{shared.Bindings}, Run: shared.Bindings.Run, Routes: s.routes()}
}
