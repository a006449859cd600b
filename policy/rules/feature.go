// Package rules compiles the config's rulesets, and applies them inside Produce requests.
// Plugin, Action, Record and Header let a program give cmd.Main actions of its own.
//
// A connection's handler belongs to its loop, and all else is safe for any goroutine.
package rules

import (
	_ "embed"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/feature/api"
	"penstock/proxy"
)

//go:embed openapi.yaml
var openAPI []byte

// Feature is rulesets, and the inspection of writes. A config's rulesets may name the plug-ins.
func Feature(plugins ...Plugin) feature.Feature {
	return feature.Feature{
		Name: "rules", NewSettings: func() feature.Settings { return &settings{plugins: plugins} }, New: newInstance, OpenAPI: openAPI,
		Commands: func(load feature.Loader) []*cobra.Command { return []*cobra.Command{newRulesCommand(load)} },
	}
}

func newInstance(host *feature.Host) feature.Instance {
	in := newInterceptor(host)
	return feature.Instance{Configure: in.configure, Interceptors: []proxy.Interceptor{in}, Routes: []api.Route{evaluateRoute(in, host.Registry, host.Filters)}}
}
