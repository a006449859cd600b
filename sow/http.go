package sow

import (
	"errors"
	"net/http"

	"penstock/feature/api"
	"penstock/internal/expr"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/tableset"
)

// A maintainer's errors name its source, and may quote a record.
const reasonWithheld = "the reason is shown only to a token that covers its source, or a principal that may read that, with no filter"

func (s server) routes() []api.Route {
	queryTables := s.withQuery(s.queryTables, "filter", "order_by", "limit", "offset", "after", "select", "at", "explain")
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/sow", Access: api.Reader, ACL: api.Describe, Handle: s.listTables},
		{Method: http.MethodGet, Path: "/v1/sow/{table}", Access: api.Reader, ACL: api.Read, Stream: true, Handle: queryTables},
		{Method: http.MethodGet, Path: "/v1/sow-search", Access: api.Reader, ACL: api.Read, Stream: true, Handle: queryTables},
		{Method: http.MethodGet, Path: "/v1/sow/{table}/count", Access: api.Reader, ACL: api.Read, Stream: true, Handle: s.withQuery(s.countRows, "filter", "at")},
		{Method: http.MethodGet, Path: "/v1/sow/{table}/keys/{key...}", Access: api.Reader, ACL: api.Read, Handle: s.withQuery(s.getRow, "select", "at")},
		{Method: http.MethodGet, Path: "/v1/sow/{table}/watch", Access: api.Reader, ACL: api.Read, Stream: true, Watch: true, Ticket: true, Handle: s.watchTables},
		{Method: http.MethodGet, Path: "/v1/sow-search/watch", Access: api.Reader, ACL: api.Read, Stream: true, Watch: true, Ticket: true, Handle: s.watchTables},
		{Method: http.MethodDelete, Path: "/v1/sow/{table}", Access: api.Admin, ACL: api.Read, Stream: true, Handle: s.deleteRows},
		{Method: http.MethodDelete, Path: "/v1/sow/{table}/keys/{key...}", Access: api.Admin, ACL: api.Read, Handle: s.deleteRow},
		{Method: http.MethodPut, Path: "/v1/sow/{table}/definition", Access: api.Admin, ACL: api.Alter, Stream: true, Handle: s.defineTable},
		{Method: http.MethodDelete, Path: "/v1/sow/{table}/definition", Access: api.Admin, ACL: api.Alter, Handle: s.dropTable},
		{Method: http.MethodPost, Path: "/v1/sow/{table}/rebuild", Access: api.Admin, ACL: api.Alter, Stream: true, Handle: s.rebuildTable},
	}
}

func (s server) listTables(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	tables, err := s.visibleTables(c)
	if err != nil {
		return err
	}
	shown := make([]any, len(tables))
	for i, table := range tables {
		shown[i] = s.redacted(c, table)
	}
	return c.Answer(map[string]any{"tables": shown})
}

func (s server) visibleTables(c *api.Call) ([]tableset.Status, error) {
	return api.Listed(c, s.tables.List(), func(table tableset.Status) string { return table.Name })
}

// shownStatus is a table's status that may lack the figures which would tell a restricted caller of hidden rows.
type shownStatus struct {
	tableset.Status
	Restricted bool `json:"restricted,omitempty"`
	// These stand in for the fields of their names, so that they can be left out.
	Rows        *int   `json:"rows,omitempty"`
	MemoryBytes *int64 `json:"memory_bytes,omitempty"`
}

// redacted leaves out what names a topic that the caller may not read, or tells of rows that it is not shown.
func (s server) redacted(c *api.Call, table tableset.Status) any {
	if table.Reason != "" && !s.showsReason(c, table) {
		table.Reason = reasonWithheld
	}
	if c.AllowTo(api.Read, table.Definition.InputNames()...) != nil {
		table.Source, table.Definition = "", nil
	}
	if c.Unrestricted(s.host.Filters, table.Name) == nil {
		return table
	}
	if table.DiskBytes, table.Indexes, table.Counts = 0, nil, nil; table.Change != nil {
		table.Change = &tableset.Change{State: table.Change.State}
	}
	return shownStatus{Status: table, Restricted: true}
}

func (s server) showsReason(c *api.Call, table tableset.Status) bool {
	return c.AllowTo(api.Read, table.AllInputs...) == nil && c.Unrestricted(s.host.Filters, append([]string{table.Name}, table.AllInputs...)...) == nil
}

// explain gives a failure of the tables its status.
func (s server) explain(c *api.Call, err error) error {
	if _, known := errors.AsType[*api.Problem](err); known || err == nil {
		return err
	}
	if errors.Is(err, failure.ErrUnknownTable) {
		if name := c.Request.PathValue("table"); name != "" {
			return api.Refuse(http.StatusNotFound, "there is no table %q; GET /v1/sow or penstock sow list shows those that there are", name)
		}
		return api.Refuse(http.StatusServiceUnavailable, "one of the tables has just been dropped; try again")
	}
	if mistake, wrong := errors.AsType[*failure.Parameter](err); wrong {
		refusal := api.Refuse(http.StatusBadRequest, "%v", err)
		// A definition's mistake is in one of many expressions, which only the text names.
		if syntax, ok := errors.AsType[*expr.SyntaxError](err); ok && c.Request.URL.Query().Has(mistake.Parameter) {
			refusal.Parameter, refusal.Column = mistake.Parameter, syntax.Column
		}
		return refusal
	}
	if _, conflict := errors.AsType[failure.Conflict](err); conflict {
		return api.Refuse(http.StatusConflict, "%v", err)
	}
	if _, public := errors.AsType[*failure.Unavailable](err); public {
		return api.Refuse(http.StatusServiceUnavailable, "%v", err)
	}
	unreadable, ok := errors.AsType[*failure.Unreadable](err)
	if !ok {
		return err
	}
	if status, found := s.tables.Status(unreadable.Table); found && !s.showsReason(c, status) {
		if len(status.HeldBy) > 0 {
			return api.Refuse(http.StatusServiceUnavailable, "the table %s cannot be read here; %s", unreadable.Table, status.HeldBy)
		}
		return api.Refuse(http.StatusServiceUnavailable, "the table %s cannot be read just now; %s", unreadable.Table, reasonWithheld)
	}
	return api.Refuse(http.StatusServiceUnavailable, "%v", err)
}
