package rules

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/gate/filters"
	"penstock/internal/recordjson"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// subject says what to evaluate records under: a route, a topic's inspection, a list of
// rulesets as a header spells it, with values in a format, or the filter of a topic's reader.
type subject struct {
	route, topic, ruleset string
	format                format.Format
	reader                filters.Reader
}

// beyondTopics is true for a subject that may tell of any topic's rules and masks.
func (of *subject) beyondTopics() bool { return of.ruleset != "" || of.reader.Principal != "" }

// checkReader gives a bare name the type that Kafka's principals have.
func (of *subject) checkReader() error {
	switch principal := of.reader.Principal; {
	case principal == "" && of.reader.ClientID != "":
		return errors.New("a client id is a reader's; name its principal too")
	case principal == "":
	case of.topic == "" || of.route+of.ruleset+string(of.format) != "":
		return errors.New("a principal goes with the topic that it reads, and with no ruleset, route or format")
	case !strings.Contains(principal, ":"):
		of.reader.Principal = "User:" + principal
	}
	return nil
}

// evaluator fails for a subject that names nothing. Use it only while the catalog is open.
func (s *settings) evaluator(of subject, router ruleset.Router, registry *format.Registry) (ruleset.Evaluator, error) {
	switch i := s.inspections.For(of.topic); {
	case of.route != "":
		return router.RouteEvaluator(of.route, registry)
	case of.ruleset != "":
		return s.rulesetEvaluator(of, registry)
	case of.topic == "":
		return nil, errors.New("name a ruleset, a route, or a topic that is inspected")
	case i == nil:
		return nil, fmt.Errorf("no entry of inspect matches the topic %q", of.topic)
	case of.format != "":
		return nil, errors.New("a topic's format is that of its entry in inspect; leave format out")
	default:
		return i.Evaluator(of.topic, registry), nil
	}
}

func (s *settings) rulesetEvaluator(of subject, registry *format.Registry) (ruleset.Evaluator, error) {
	if err := setting.Choose("format", &of.format, format.Formats...); err != nil {
		return nil, err
	}
	program, err := s.catalog.ParseProgram(of.ruleset)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, record *kgo.Record) (ruleset.Evaluation, error) {
		record.Topic = of.topic
		e, _, err := program.Evaluate(ctx, record, format.Decoder{Format: of.format, Registry: registry})
		return e, err
	}, nil
}

// evaluated is a ruleset.Evaluation as the API and the command line show it.
type evaluated struct {
	Result  *int               `json:"result"`
	Hits    []string           `json:"hits"`
	Verdict string             `json:"verdict,omitempty"`
	Reason  string             `json:"reason,omitempty"`
	Record  recordjson.Content `json:"record"`
	// Rule and Destinations are for a route.
	Rule         string           `json:"rule,omitempty"`
	Destinations []map[string]any `json:"destinations,omitempty"`
}

func showEvaluation(e ruleset.Evaluation) evaluated {
	return evaluated{Result: e.Result, Hits: e.Hits, Verdict: e.Verdict, Reason: e.Reason, Record: recordjson.Show(e.Record), Rule: e.Rule, Destinations: e.Destinations}
}
