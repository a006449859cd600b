// Package registry joins the features that serve consumer groups to the one that manages
// them. It holds what they share, and the Driver of each subscription type.
// Drivers are registered while features are made; after that any goroutine may use it.
package registry

import (
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/catalog"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
)

// Registry is one proxy's.
type Registry struct {
	Catalog  *catalog.Catalog
	Bindings *bindings.Store
	Warnings *groups.WarningReporter
	// Drivers has each once.
	Drivers []Driver
	// Server is set by the feature that manages groups, after the drivers' features are made.
	Server Server

	byType map[subscriptions.Type]Driver
}

// A Server serves another feature's route under /v1/groups/{group}, with the limits, rights and failures of its own.
type Server interface {
	// ServeGroup runs handle if the group exists and the query has no other parameters. The route's ACL is on the group.
	ServeGroup(c *api.Call, parameters []string, handle func(*Group) error) error
}

// New does no I/O. metrics may be nil.
func New(cluster *kafka.Client, log *control.Log, logger *zap.Logger, metrics prometheus.Registerer) *Registry {
	warnings := groups.NewWarningReporter(logger, metrics)
	return &Registry{Catalog: catalog.New(log), Bindings: bindings.New(cluster, log, logger, warnings), Warnings: warnings, byType: map[subscriptions.Type]Driver{}}
}

// Register has a driver serve some types. The empty type is that of a group with no rule.
func (r *Registry) Register(driver Driver, types ...subscriptions.Type) {
	r.Drivers = append(r.Drivers, driver)
	for _, t := range types {
		r.byType[t] = driver
	}
}

// DriverOf gives the driver for a rule, which may be nil.
func (r *Registry) DriverOf(rule *subscriptions.Rule) Driver {
	if rule == nil {
		return r.byType[""]
	}
	return r.byType[rule.Type]
}
