// Package route sends the committed records of a topic on to other topics and to
// AWS, by rules. Each source partition is a job, which writes through the proxy
// itself so that leases and inspections apply to it.
//
// Beneath it, routing compiles the config and decides where a record goes, delivery is the
// job, stream finds a partition's transactions, destination picks partitions, commit writes
// transactions, aws has the sinks, and start knows where a route starts. The manager is
// safe for any goroutine.
package route

import (
	_ "embed"

	"github.com/spf13/cobra"

	"penstock/feature"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is routes. It is listed after the features that have rulesets, leases, or topics of their own.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "routes", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI,
		Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{newRoutesCommand()} },
	}
}

func newInstance(host *feature.Host) feature.Instance {
	m := newManager(host)
	return feature.Instance{Configure: m.configure, Run: m.run, Ready: m.ready, Shutdown: m.shutdown, Routes: m.httpRoutes(), Reads: m.reads}
}
