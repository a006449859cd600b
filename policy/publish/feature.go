// Package publish writes records for callers of the HTTP API, through the proxy's
// interceptors. Each call runs on its request's goroutine.
package publish

import (
	_ "embed"

	"github.com/spf13/cobra"

	"penstock/feature"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is POST /v1/topics/{topic}/records, and the command that calls it.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "publish", OpenAPI: openAPI,
		New: func(host *feature.Host) feature.Instance {
			return feature.Instance{Routes: server{host.Publisher}.routes()}
		},
		Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{newPublishCommand()} },
	}
}
