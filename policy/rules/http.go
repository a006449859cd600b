package rules

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/feature/api"
	"penstock/internal/format"
	"penstock/internal/gate/filters"
	"penstock/internal/recordjson"
	"penstock/internal/ruleset"
)

const maxEvaluated = 1000

func evaluateRoute(in *interceptor, registry *format.Registry, book *filters.Book) api.Route {
	return api.Route{Method: http.MethodPost, Path: "/v1/rules/evaluate", Access: api.Reader, ACL: api.Read, Handle: func(c *api.Call) error {
		of, records, err := readEvaluateRequest(c)
		if err != nil {
			return err
		}
		current, err := ruleset.RetainCurrent(&in.current, func(s *snapshot) *ruleset.Catalog { return s.settings.catalog })
		if err != nil {
			return err
		}
		defer in.release(current)
		if err := allow(c, of, current.router); err != nil {
			return err
		}
		if of.beyondTopics() {
			if err := c.Unrestricted(book, "*"); err != nil {
				return err
			}
		}
		if of.reader.Principal != "" {
			return answerReads(c, of, records, book)
		}
		if target, _ := current.inspectionOf(of.topic); target != of.topic {
			if err := c.Require(api.Read, target); err != nil { // a claim topic's records are read there
				return err
			}
			of.topic = target
		}
		evaluate, err := current.settings.evaluator(of, current.router, registry)
		if err != nil {
			return api.Refuse(http.StatusBadRequest, "%v", err)
		}
		return answerEvaluations(c, records, evaluate, book)
	}}
}

func answerReads(c *api.Call, of subject, records []recordjson.Posted, book *filters.Book) error {
	if err := c.AllowTopic(of.topic); err != nil {
		return err
	}
	evaluate, err := book.Evaluator(of.reader, of.topic)
	if errors.Is(err, filters.ErrRollout) {
		return api.Refuse(http.StatusServiceUnavailable, "%v", err)
	} else if err != nil {
		return api.Refuse(http.StatusBadRequest, "%v", err)
	}
	return answerEvaluations(c, records, evaluate, book)
}

func readEvaluateRequest(c *api.Call) (_ subject, _ []recordjson.Posted, err error) {
	var body struct {
		Topic     string              `json:"topic"`
		Ruleset   string              `json:"ruleset"`
		Route     string              `json:"route"`
		Format    format.Format       `json:"format"`
		Principal string              `json:"principal"`
		ClientID  string              `json:"client_id"`
		Records   []recordjson.Posted `json:"records"`
	}
	switch err = c.DecodeOptional(&body); {
	case err != nil:
	case len(body.Records) == 0 || len(body.Records) > maxEvaluated:
		err = api.Refuse(http.StatusBadRequest, `give 1 to %d records, as in {"ruleset":"valid-payment","records":[{"value":{"id":7}}]}`, maxEvaluated)
	case body.Route != "" && body.Topic+body.Ruleset+string(body.Format) != "":
		err = api.Refuse(http.StatusBadRequest, "a route has its own source, rulesets and format; leave those out")
	}
	of := subject{route: body.Route, topic: body.Topic, ruleset: body.Ruleset, format: body.Format, reader: filters.Reader{Principal: body.Principal, ClientID: body.ClientID}}
	if mistake := of.checkReader(); err == nil && mistake != nil {
		err = api.Refuse(http.StatusBadRequest, "%v", mistake)
	}
	return of, body.Records, err
}

// allow tells a caller nothing of the rules and routes beyond its topics. To try a record is to write
// it and read the result: one who may only read could otherwise guess at what a rule has hashed.
func allow(c *api.Call, of subject, router ruleset.Router) error {
	switch {
	case of.route != "":
		topics := router.RouteTopics(of.route)
		if err := c.AllowWhole("route", of.route, topics); err != nil || topics == nil {
			return err
		}
		return c.Require(api.Write, topics[0])
	case of.beyondTopics() && c.Caller.Kafka != nil:
		return c.RequireOnCluster(api.Alter)
	case of.beyondTopics() && !c.Caller.CoversAll():
		return api.Refuse(http.StatusForbidden, "the token %q is held to some topics; name one of those, and no ruleset or principal", c.Caller.Name)
	case of.topic != "":
		return cmp.Or(c.AllowTopic(of.topic), c.Require(api.Write, of.topic))
	}
	return nil
}

func answerEvaluations(c *api.Call, records []recordjson.Posted, evaluate ruleset.Evaluator, book *filters.Book) error {
	results := make([]evaluated, len(records))
	for i, posted := range records {
		given, err := posted.Decode()
		if err != nil {
			return api.Refuse(http.StatusBadRequest, "body.records[%d].%v", i, err)
		}
		record := &kgo.Record{Key: given.Key, Value: given.Value, Headers: given.Headers, Partition: max(given.Partition, 0), Timestamp: time.Now()}
		evaluation, err := evaluate(c.Request.Context(), record)
		if err = cmp.Or(c.Request.Context().Err(), err); errors.Is(err, format.ErrUnavailable) {
			return api.Refuse(http.StatusServiceUnavailable, "%v", err)
		} else if err != nil {
			return err
		}
		if evaluation.RanMask { // an inspection or a route may share it with a filter
			if err := c.Unrestricted(book, "*"); err != nil {
				return err
			}
		}
		results[i] = showEvaluation(evaluation)
	}
	return c.Answer(map[string]any{"results": results})
}
