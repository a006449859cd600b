package feature

import (
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/publish"
)

// Host is what a running proxy offers its features. Any goroutine may use it.
type Host struct {
	Logger *zap.Logger
	// Metrics is served at /metrics.
	Metrics prometheus.Registerer
	// Roles is cluster.roles.
	Roles []string
	// Shared joins each Instance.Shared. During New, it has only those of earlier features.
	Shared []any

	// The rest is for Penstock's own features, and may change in any release.

	Cluster   *kafka.Client
	Control   *control.Log
	Jobs      *job.Runner
	Fetches   *fetches.Editor
	Copies    *copies.Guard
	Registry  *format.Registry
	Publisher *publish.Publisher
	// Dial connects through this proxy's interceptors, which see the principal. The
	// brokers see the proxy's own identity. It works once Run has been called.
	Dial func(address, principal string) (net.Conn, error)
}
