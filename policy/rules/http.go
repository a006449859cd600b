package rules

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"

	"penstock/feature/api"
	"penstock/internal/recordjson"

	"penstock/feature"
)

const maxEvaluated = 1000

// server answers the HTTP routes.
type server struct {
	inspector *Inspector
	host      *feature.Host
}

// Router tries records on the routes that are running.
type Router interface {
	Allow(c *api.Call, route string) error
	Evaluate(route string, try func(Evaluator) error) error
	// Unknown reports whether an error is about the name.
	Unknown(error) bool
}

func (s server) router() Router { return feature.Find[Router](s.host.Shared) }

func (s server) routes() []api.Route {
	return []api.Route{{Method: http.MethodPost, Path: "/v1/rules/evaluate", Access: api.Reader, Handle: s.evaluateRules}}
}

func (s server) evaluateRules(c *api.Call) error {
	var body struct {
		Topic   string              `json:"topic"`
		Ruleset string              `json:"ruleset"`
		Route   string              `json:"route"`
		Format  format.Format       `json:"format"`
		Records []recordjson.Posted `json:"records"`
	}
	switch err := c.DecodeOptional(&body); {
	case err != nil:
		return err
	case len(body.Records) == 0 || len(body.Records) > maxEvaluated:
		return api.Refuse(http.StatusBadRequest, `give 1 to %d records, as in {"ruleset":"valid-payment","records":[{"value":{"id":7}}]}`, maxEvaluated)
	case body.Route != "" && body.Topic+body.Ruleset+string(body.Format) != "":
		return api.Refuse(http.StatusBadRequest, "a route has its own source, rulesets and format; leave those out")
	case body.Route != "":
		if err := s.router().Allow(c, body.Route); err != nil {
			return err
		}
	case body.Ruleset != "" && !c.Caller.CoversAll():
		return api.Refuse(http.StatusForbidden, "the token %q is held to some topics; name one of those, and no ruleset", c.Caller.Name)
	case body.Topic != "":
		if err := c.AllowTopic(body.Topic); err != nil {
			return err
		}
	}
	results := make([]evaluated, len(body.Records))
	try := func(evaluate Evaluator) error {
		for i, posted := range body.Records {
			given, err := posted.Decode()
			if err != nil {
				return api.Refuse(http.StatusBadRequest, "body.records[%d].%v", i, err)
			}
			record := &kgo.Record{Key: given.Key, Value: given.Value, Partition: max(given.Partition, 0), Timestamp: time.Now()}
			for _, header := range given.Headers {
				record.Headers = append(record.Headers, kgo.RecordHeader(header))
			}
			evaluation, err := evaluate(c.Request.Context(), record)
			if err = cmp.Or(c.Request.Context().Err(), err); err != nil {
				return err
			}
			results[i] = showEvaluation(evaluation)
		}
		return nil
	}
	var err error
	if body.Route != "" {
		err = s.router().Evaluate(body.Route, try)
	} else {
		err = s.inspector.Evaluate(Trial{Topic: body.Topic, Ruleset: body.Ruleset, Format: body.Format}, try)
	}
	if _, wrong := errors.AsType[TrialError](err); wrong || body.Route != "" && s.router().Unknown(err) {
		return api.Refuse(http.StatusBadRequest, "%v", err)
	} else if errors.Is(err, format.ErrUnavailable) {
		return api.Refuse(http.StatusServiceUnavailable, "%v", err)
	} else if err != nil {
		return err
	}
	return c.Answer(map[string]any{"results": results})
}

// evaluated is what rules make of one record, as the API and the command line show it.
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

// showEvaluation words an evaluation.
func showEvaluation(e Evaluation) evaluated {
	return evaluated{Result: e.Result, Hits: e.Hits, Verdict: e.Verdict, Reason: e.Reason, Record: recordjson.Show(e.Record), Rule: e.Rule, Destinations: e.Destinations}
}
