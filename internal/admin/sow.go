package admin

import (
	"errors"
	"net/http"
	"slices"

	"penstock/internal/expr"
	"penstock/internal/setting"
	"penstock/sow"
)

// A maintainer's errors name its source.
const reasonWithheld = "the reason is shown only to a token that covers its source"

func (s *Server) sowRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/sow", access: reader, handle: s.listTables},
		{method: http.MethodGet, path: "/v1/sow/{table}", access: reader, stream: true, handle: s.queryTables},
		{method: http.MethodGet, path: "/v1/sow-search", access: reader, stream: true, handle: s.queryTables},
		{method: http.MethodGet, path: "/v1/sow/{table}/count", access: reader, stream: true, handle: s.countRows},
		{method: http.MethodGet, path: "/v1/sow/{table}/keys/{key...}", access: reader, handle: s.getRow},
		{method: http.MethodGet, path: "/v1/sow/{table}/watch", access: reader, stream: true, watch: true, ticket: true, handle: s.watchTables},
		{method: http.MethodGet, path: "/v1/sow-search/watch", access: reader, stream: true, watch: true, ticket: true, handle: s.watchTables},
		{method: http.MethodPost, path: "/v1/tickets", access: reader, handle: s.issueTicket},
		{method: http.MethodDelete, path: "/v1/sow/{table}", access: admin, stream: true, handle: s.deleteRows},
		{method: http.MethodDelete, path: "/v1/sow/{table}/keys/{key...}", access: admin, handle: s.deleteRow},
		{method: http.MethodPut, path: "/v1/sow/{table}/definition", access: admin, handle: s.defineTable},
		{method: http.MethodDelete, path: "/v1/sow/{table}/definition", access: admin, handle: s.dropTable},
		{method: http.MethodPost, path: "/v1/sow/{table}/rebuild", access: admin, handle: s.rebuildTable},
	}
}

func (s *Server) listTables(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	tables := slices.DeleteFunc(s.deps.Tables.List(), func(table sow.Status) bool { return !c.sees(table.Name) })
	for i, table := range tables {
		tables[i] = c.shown(table)
	}
	return c.answer(map[string]any{"tables": tables})
}

// shown leaves out what names a topic that the token does not cover.
func (c *call) shown(table sow.Status) sow.Status {
	if c.allowPatterns(table.Origins...) != nil && table.Reason != "" {
		table.Reason = reasonWithheld
	}
	if c.allowPatterns(table.Definition.Names()...) != nil {
		table.Source, table.Definition = "", nil
	}
	return table
}

// allowPatterns is allow for names that may be globs.
func (c *call) allowPatterns(names ...string) error {
	for _, name := range names {
		if !c.caller.coversPattern(setting.Pattern(name)) {
			return refuse(http.StatusForbidden, "the token %q has no rights on %q", c.caller.Name, name)
		}
	}
	return nil
}

// explainTable gives a failure of the tables its status.
func (s *Server) explainTable(c *call, err error) error {
	if _, known := errors.AsType[*problem](err); known || err == nil {
		return err
	}
	if errors.Is(err, sow.ErrUnknownTable) {
		if name := c.request.PathValue("table"); name != "" {
			return refuse(http.StatusNotFound, "there is no table %q; GET /v1/sow or penstock sow list shows those that there are", name)
		}
		return refuse(http.StatusServiceUnavailable, "one of the tables has just been dropped; try again")
	}
	if mistake, wrong := errors.AsType[*sow.ParameterError](err); wrong {
		refusal := refuse(http.StatusBadRequest, "%v", err)
		// A definition's mistake is in one of many expressions, which only the text names.
		if syntax, ok := errors.AsType[*expr.SyntaxError](err); ok && c.request.URL.Query().Has(mistake.Parameter) {
			refusal.Parameter, refusal.Column = mistake.Parameter, syntax.Column
		}
		return refusal
	}
	if _, conflict := errors.AsType[sow.ConflictError](err); conflict {
		return refuse(http.StatusConflict, "%v", err)
	}
	if _, public := errors.AsType[*sow.UnavailableError](err); public {
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	failure, ok := errors.AsType[*sow.TableError](err)
	if !ok {
		return err
	}
	if status, found := s.deps.Tables.Status(failure.Table); found && c.allowPatterns(status.Origins...) != nil {
		return refuse(http.StatusServiceUnavailable, "the table %s cannot be read just now; %s", failure.Table, reasonWithheld)
	}
	return refuse(http.StatusServiceUnavailable, "%v", err)
}
