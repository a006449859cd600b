// Package feature is the contract between Penstock and each of its features, a
// user's own included. A feature brings its config, interceptors, HTTP routes,
// commands and metrics, and the rest of the program knows none by name.
//
// At a start, and at every reload, the config file is decoded into new Settings
// and validated. New is called once, and its Instance is given each valid Config.
//
// A panic in Validate refuses that config, one in an interceptor ends its connection, and one
// in a route fails its call. After one in Configure or Run, the proxy drains and stops.
package feature

import (
	"context"

	"github.com/spf13/cobra"

	"penstock/feature/api"
	"penstock/proxy"
)

// A Feature describes one feature. Only Name is required.
type Feature struct {
	// Name is unique, and labels the feature's part of the policy fingerprint.
	Name string
	// NewSettings returns an empty value for the config file to be decoded into.
	NewSettings func() Settings
	// New is called even if the config has none of the feature's keys, so that a
	// reload can turn it on under live connections. It must do no I/O. The control log runs only afterwards.
	New func(*Host) Instance
	// Commands are added to the command line. Package cli helps them to call the instance's routes.
	Commands func(Loader) []*cobra.Command
	// OpenAPI is YAML with the tags, paths and components that describe
	// the instance's routes. They are merged into /openapi.json.
	OpenAPI []byte
	// Roles are the values that the feature adds to cluster.roles.
	Roles []string
	// TransientPrefixes open its control log keys that mean nothing in another log.
	TransientPrefixes []string
}

// A Loader reads a config file for a command that reaches no broker. The caller closes the Config.
type Loader func(path string) (*Config, error)

// An Instance is a feature's part in a running proxy. Every field is optional.
type Instance struct {
	// Configure is called before the first client connects, and after each reload: if that
	// was refused, with the running config loaded afresh.
	// Calls do not overlap each other, but clients are served meanwhile.
	Configure func(*Config)
	// Interceptors see a request after those of the features that are listed earlier.
	// To refuse writes by topic, use Host.RefuseWrites.
	Interceptors []proxy.Interceptor
	// Run does the background work until ctx ends. If it returns sooner, the proxy stops.
	Run func(ctx context.Context) error
	// Routes are served behind the HTTP side's tokens and limits.
	Routes []api.Route
	// Ready says why the proxy should get no new clients, or returns nil.
	Ready func() error
	// Drain answers the requests that the feature has parked, when the proxy begins to stop.
	Drain func()
	// Shutdown then finishes what the feature writes through the proxy, before connections close.
	// It must return when ctx ends.
	Shutdown func(ctx context.Context) error
	// Reads reports whether a topic is the source of something that the feature keeps up.
	Reads func(topic string) bool
	// Shared is what other features may Find in Host.Shared.
	Shared []any
}

// Find returns the first value that is a T, or the zero T. A feature finds its
// own settings by their type, and what another offers by an interface.
func Find[T, E any](values []E) (found T) {
	for _, value := range values {
		if match, ok := any(value).(T); ok {
			return match
		}
	}
	return found
}
