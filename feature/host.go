package feature

import (
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/publish"
	"penstock/proxy"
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
	Filters   *filters.Book
	Registry  *format.Registry
	Publisher *publish.Publisher
	// Dial connects through this proxy's interceptors, which see the principal. The
	// brokers see the proxy's own identity. It works once Run has been called.
	Dial func(address, principal string) (net.Conn, error)
}

// RefuseWrites makes an interceptor that refuses writes to each topic for which reason gives
// an error, with POLICY_VIOLATION and that error's text. What a request has for other topics is
// retried by its client, in order. reason runs on the event loops, perhaps several times for
// one request, and must not block.
func (h *Host) RefuseWrites(reason func(topic string) error) proxy.Interceptor {
	return gate.FilterWrites(h.Cluster, func() bool { return true }, func(topic string) gate.Refusal {
		if err := reason(topic); err != nil {
			return gate.Refusal{Code: kerr.PolicyViolation.Code, Message: err.Error()}
		}
		return gate.Refusal{}
	})
}
