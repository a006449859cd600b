package sow

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"go.uber.org/zap"

	"penstock/internal/publish"

	"penstock/feature/api"
)

// changedTable checks the parameters, and the rights on the table.
func changedTable(c *api.Call, parameters ...string) (name string, err error) {
	if _, err := c.Parameters(parameters...); err != nil {
		return "", err
	}
	name = c.Request.PathValue("table")
	return name, c.Allow(name)
}

func (s server) deleteRow(c *api.Call) error {
	name, err := changedTable(c)
	if err != nil {
		return err
	}
	return s.delete(c, Deletion{Table: name, Key: new(c.Request.PathValue("key"))})
}

func (s server) deleteRows(c *api.Call) error {
	name, err := changedTable(c, "filter")
	if err != nil {
		return err
	}
	filter := c.Request.URL.Query().Get("filter")
	if strings.TrimSpace(filter) == "" {
		return api.Refuse(http.StatusBadRequest, "give a filter; to delete every row, use filter=TRUE")
	}
	return s.delete(c, Deletion{Table: name, Filter: filter})
}

func (s server) delete(c *api.Call, deletion Deletion) error {
	counts := map[publish.Status]int{}
	deletion.Write = func(ctx context.Context, topic string, records []publish.Record) error {
		if !c.Sees(topic) {
			return api.Refuse(http.StatusForbidden, "a delete is written to the table's source, on which the token %q has no rights", c.Caller.Name)
		}
		ctx, cancel := context.WithTimeout(ctx, c.Timeout)
		defer cancel()
		results, err := s.publisher.Write(ctx, publish.CallerOf(c), topic, records)
		for _, result := range results {
			counts[result.Status]++
		}
		if failure, failed := errors.AsType[*publish.Error](err); failed {
			return publish.Explain(failure)
		}
		return err
	}
	deleted, err := s.tables.Delete(c.Request.Context(), deletion)
	publish.NoteWrites(c, counts)
	switch err = s.explainTable(c, err); {
	case err != nil && counts[publish.Written]+counts[publish.Unknown] > 0:
		failure := api.AsProblem(err)
		return api.Refuse(failure.Status, "at least %d tombstones were written, and then: %s; it is safe to ask again", counts[publish.Written], failure.Detail)
	case err != nil:
		return err
	case deleted == 0 && deletion.Key != nil:
		return noSuchKey(c)
	default:
		return c.Answer(map[string]int{"deleted": deleted})
	}
}

func (s server) defineTable(c *api.Call) error {
	name, err := changedTable(c)
	if err != nil {
		return err
	}
	body, err := c.Body()
	if err != nil {
		return err
	}
	rule, err := ParseRule(body)
	if err != nil {
		return api.Refuse(http.StatusBadRequest, "%v", err)
	}
	if rule.Name != "" && rule.Name != name {
		return api.Refuse(http.StatusBadRequest, "the body names the table %q and the path %q; leave name out of the body", rule.Name, name)
	}
	rule.Name = name
	created, err := s.tables.Define(c.Request.Context(), rule, allowRule(c))
	if err != nil {
		return s.explainTable(c, err)
	}
	c.Note(zap.Reflect("definition", rule))
	if created {
		return s.answerTable(c, http.StatusCreated)
	}
	return s.answerTable(c, http.StatusOK)
}

// allowRule demands rights on all that a table reads, since its rows show that.
func allowRule(c *api.Call) func(Rule) error {
	return func(rule Rule) error {
		if err := c.AllowPatterns(rule.Names()...); err == nil || rule.Source == "" {
			return err
		}
		return api.Refuse(http.StatusForbidden, "the token %q has no rights on all that the table %s reads", c.Caller.Name, rule.Name)
	}
}

func (s server) answerTable(c *api.Call, status int) error {
	table, found := s.tables.Status(c.Request.PathValue("table"))
	if !found {
		return api.Refuse(http.StatusConflict, "the change was made, and then someone dropped the table")
	}
	return c.AnswerWith(status, shown(c, table))
}

func (s server) dropTable(c *api.Call) error {
	name, err := changedTable(c)
	if err != nil {
		return err
	}
	if err := s.tables.Drop(c.Request.Context(), name, allowRule(c)); err != nil {
		return s.explainTable(c, err)
	}
	return c.Answer(map[string]string{"dropped": name})
}

func (s server) rebuildTable(c *api.Call) error {
	name, err := changedTable(c, "accept_loss")
	if err != nil {
		return err
	}
	acceptLoss, err := api.FlagParameter(c.Request.URL.Query(), "accept_loss", false)
	if err != nil {
		return err
	}
	if c.Request.ContentLength != 0 {
		return api.Refuse(http.StatusBadRequest, "this route takes no body; accept_loss goes in the query string")
	}
	if err := s.tables.Rebuild(c.Request.Context(), name, acceptLoss, allowRule(c)); err != nil {
		return s.explainTable(c, err)
	}
	return s.answerTable(c, http.StatusAccepted)
}
