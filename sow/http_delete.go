package sow

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"penstock/feature/api"
	"penstock/internal/publish"
	"penstock/sow/internal/deletion"
)

func (s server) deleteRow(c *api.Call) error {
	name, err := s.changedTable(c)
	if err != nil {
		return err
	}
	return s.delete(c, deletion.Request{Table: name, Key: new(c.Request.PathValue("key"))})
}

func (s server) deleteRows(c *api.Call) error {
	name, err := s.changedTable(c, "filter")
	if err != nil {
		return err
	}
	filter := c.Request.URL.Query().Get("filter")
	if strings.TrimSpace(filter) == "" {
		return api.Refuse(http.StatusBadRequest, "give a filter; to delete every row, use filter=TRUE")
	}
	return s.delete(c, deletion.Request{Table: name, Filter: filter})
}

func (s server) delete(c *api.Call, request deletion.Request) error {
	restrictions, release, err := s.restrict(c, request.Table)
	if err != nil {
		return err
	}
	defer release()
	request.Restrictions = restrictions
	counts := map[publish.Status]int{}
	request.Write = func(ctx context.Context, topic string, records []publish.Record) error {
		if c.AllowTo(api.Write, topic) != nil {
			return api.Refuse(http.StatusForbidden, "a delete is written to the table's source, on which %s has no rights to write", c.Caller)
		}
		ctx, cancel := context.WithTimeout(ctx, c.Timeout)
		defer cancel()
		results, err := s.host.Publisher.Write(ctx, publish.CallerOf(c), topic, records)
		for _, result := range results {
			counts[result.Status]++
		}
		if failure, failed := errors.AsType[*publish.Error](err); failed {
			if restrictions != nil && records[0].Value != nil { // a rule's refusal may quote the hidden row
				return api.Refuse(http.StatusServiceUnavailable, "a row that was updated meanwhile was deleted too, and could not be written again")
			}
			return publish.Explain(failure)
		}
		return err
	}
	deleted, err := deletion.Run(c.Request.Context(), s.host.Cluster, s.tables, s.reader, request)
	publish.NoteWrites(c, counts)
	switch err = s.explain(c, err); {
	case err != nil && counts[publish.Written]+counts[publish.Unknown] > 0:
		failure := api.AsProblem(err)
		return api.Refuse(failure.Status, "at least %d tombstones were written, and then: %s; it is safe to ask again", counts[publish.Written], failure.Detail)
	case err != nil:
		return err
	case deleted == 0 && request.Key != nil:
		return noSuchKey(c)
	default:
		return c.Answer(map[string]int{"deleted": deleted})
	}
}
