// Package publish writes records for callers of the HTTP API, through the proxy's
// interceptors. Each call runs on its request's goroutine.
package publish

import (
	_ "embed"
	"net/http"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/feature/api"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is POST /v1/topics/{topic}/records, and the command that calls it.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "publish", OpenAPI: openAPI,
		New: func(host *feature.Host) feature.Instance {
			handle := func(c *api.Call) error { return publishRecords(c, host.Publisher) }
			return feature.Instance{Routes: []api.Route{{Method: http.MethodPost, Path: "/v1/topics/{topic}/records", Access: api.Admin, ACL: api.Write, Handle: handle}}}
		},
		Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{newPublishCommand()} },
	}
}
