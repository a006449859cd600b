package ruleset

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
)

// A Provider is the settings of the feature that compiles the rulesets. Others find it in their config.
type Provider interface {
	Catalog() *Catalog
	// IncludeInPolicy makes the rulesets part of the policy fingerprint. A user of them calls it while it is validated.
	IncludeInPolicy()
	// CheckWrite says why a write of the record to its topic would be refused, or returns nil.
	// It overwrites the Runner, and is for a user of the Catalog.
	CheckWrite(ctx context.Context, scratch *Runner, record *kgo.Record, registry *format.Registry) error
}

// Readers is the settings of the feature that says what each reader is shown. It is good while the Catalog of its config is open.
type Readers interface {
	// ReadEvaluator reaches no broker. Its verdicts are show, hide and withhold. It fails if the reader is refused the topic.
	ReadEvaluator(principal, clientID, topic string, registry *format.Registry) (Evaluator, error)
}

// A Router is the settings of a feature that sends records on by named routes. It is good
// while the Catalog of its config is open.
type Router interface {
	// RouteTopics gives the names and globs that a route reads and writes, or nil if there is no such route.
	RouteTopics(route string) []string
	// RouteEvaluator reaches no broker. It fails if there is no such route.
	RouteEvaluator(route string, registry *format.Registry) (Evaluator, error)
}
