package admin

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"go.uber.org/zap"

	"penstock/internal/publish"
	"penstock/sow"
)

// changedTable checks the parameters, and the rights on the table.
func (c *call) changedTable(parameters ...string) (name string, err error) {
	if _, err := c.parameters(parameters...); err != nil {
		return "", err
	}
	name = c.request.PathValue("table")
	return name, c.allow(name)
}

func (s *Server) deleteRow(c *call) error {
	name, err := c.changedTable()
	if err != nil {
		return err
	}
	return s.delete(c, sow.Deletion{Table: name, Key: new(c.request.PathValue("key"))})
}

func (s *Server) deleteRows(c *call) error {
	name, err := c.changedTable("filter")
	if err != nil {
		return err
	}
	filter := c.request.URL.Query().Get("filter")
	if strings.TrimSpace(filter) == "" {
		return refuse(http.StatusBadRequest, "give a filter; to delete every row, use filter=TRUE")
	}
	return s.delete(c, sow.Deletion{Table: name, Filter: filter})
}

func (s *Server) delete(c *call, deletion sow.Deletion) error {
	counts := map[publish.Status]int{}
	deletion.Write = func(ctx context.Context, topic string, records []publish.Record) error {
		if !c.sees(topic) {
			return refuse(http.StatusForbidden, "a delete is written to the table's source, on which the token %q has no rights", c.caller.Name)
		}
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		defer cancel()
		results, err := s.deps.Publisher.Write(ctx, c.writer(), topic, records)
		for _, result := range results {
			counts[result.Status]++
		}
		if failure, failed := errors.AsType[*publish.Error](err); failed {
			return explainWrite(failure)
		}
		return err
	}
	deleted, err := s.deps.Tables.Delete(c.request.Context(), deletion)
	c.noteWrites(counts)
	switch err = s.explainTable(c, err); {
	case err != nil && counts[publish.Written]+counts[publish.Unknown] > 0:
		failure := asProblem(err)
		return refuse(failure.Status, "at least %d tombstones were written, and then: %s; it is safe to ask again", counts[publish.Written], failure.Detail)
	case err != nil:
		return err
	case deleted == 0 && deletion.Key != nil:
		return noSuchKey(c)
	default:
		return c.answer(map[string]int{"deleted": deleted})
	}
}

func (s *Server) defineTable(c *call) error {
	name, err := c.changedTable()
	if err != nil {
		return err
	}
	body, err := c.body()
	if err != nil {
		return err
	}
	rule, err := sow.ParseRule(body)
	if err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	if rule.Name != "" && rule.Name != name {
		return refuse(http.StatusBadRequest, "the body names the table %q and the path %q; leave name out of the body", rule.Name, name)
	}
	rule.Name = name
	created, err := s.deps.Tables.Define(c.request.Context(), rule, c.allowRule)
	if err != nil {
		return s.explainTable(c, err)
	}
	c.notes = append(c.notes, zap.Reflect("definition", rule))
	if created {
		return s.answerTable(c, http.StatusCreated)
	}
	return s.answerTable(c, http.StatusOK)
}

// allowRule demands rights on all that a table reads, since its rows show that.
func (c *call) allowRule(rule sow.Rule) error {
	if err := c.allowPatterns(rule.Names()...); err == nil || rule.Source == "" {
		return err
	}
	return refuse(http.StatusForbidden, "the token %q has no rights on all that the table %s reads", c.caller.Name, rule.Name)
}

func (s *Server) answerTable(c *call, status int) error {
	table, found := s.deps.Tables.Status(c.request.PathValue("table"))
	if !found {
		return refuse(http.StatusConflict, "the change was made, and then someone dropped the table")
	}
	return c.answerWith(status, c.shown(table))
}

func (s *Server) dropTable(c *call) error {
	name, err := c.changedTable()
	if err != nil {
		return err
	}
	if err := s.deps.Tables.Drop(c.request.Context(), name, c.allowRule); err != nil {
		return s.explainTable(c, err)
	}
	return c.answer(map[string]string{"dropped": name})
}

func (s *Server) rebuildTable(c *call) error {
	name, err := c.changedTable("accept_loss")
	if err != nil {
		return err
	}
	acceptLoss, err := flagParameter(c.request.URL.Query(), "accept_loss", false)
	if err != nil {
		return err
	}
	if c.request.ContentLength != 0 {
		return refuse(http.StatusBadRequest, "this route takes no body; accept_loss goes in the query string")
	}
	if err := s.deps.Tables.Rebuild(c.request.Context(), name, acceptLoss, c.allowRule); err != nil {
		return s.explainTable(c, err)
	}
	return s.answerTable(c, http.StatusAccepted)
}
