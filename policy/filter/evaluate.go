package filter

import (
	"go.uber.org/zap"

	"penstock/feature"
	"penstock/internal/format"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/internal/ruleset"
)

// The settings of the features that define tables and queues.
type (
	tables interface {
		FilterTables(*format.Registry) map[string]filters.Table
	}
	queues interface{ QueueTopics() []string }
)

// ReadEvaluator knows the config's tables, queues and copies, but none that was defined at run time.
func (s *settings) ReadEvaluator(principal, clientID, topic string, registry *format.Registry) (ruleset.Evaluator, error) {
	book := filters.New(registry, zap.NewNop(), nil)
	book.Configure(s.list)
	book.SetTables(feature.Find[tables](s.config.Settings).FilterTables(registry))
	book.SetQueues(feature.Find[queues](s.config.Settings).QueueTopics())
	var all []copies.Copy
	for _, other := range s.config.Settings {
		if needs := other.Policy().Needs; needs != nil {
			all = append(all, needs(new(kafka.Client)).Copies...)
		}
	}
	book.SetSources(copies.SourcesOf(all))
	return book.Evaluator(filters.Reader{Principal: principal, ClientID: clientID}, topic)
}
