package admin

import (
	"cmp"
	"net/http"
	"slices"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
	"penstock/proxy"
)

const defaultClients, maxClients = 100, 10_000

func (s *Server) callerRoutes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/whoami", Access: api.Reader, ACL: api.Describe, Handle: describeCaller},
		{Method: http.MethodGet, Path: "/v1/clients", Access: api.Reader, ACL: api.Describe, WholeProxy: true, Handle: s.listClients},
		{Method: http.MethodPost, Path: "/v1/tickets", Access: api.Reader, ACL: api.Describe, Handle: s.issueTicket},
	}
}

func describeCaller(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	if login, ok := c.Caller.Kafka.(*sessions.Login); ok {
		return c.Answer(map[string]any{
			"name": c.Caller.Name, "kind": login.Kind(), "role": roleACLs, "topics": c.Caller.Topics, "whole_proxy": c.RequireOnCluster(api.Describe) == nil,
		})
	}
	role := roleRead
	if c.Caller.Admin {
		role = roleAdmin
	}
	return c.Answer(map[string]any{"name": c.Caller.Name, "role": role, "topics": c.Caller.Topics})
}

func (s *Server) listClients(c *api.Call) error {
	given, err := c.Parameters("limit")
	if err != nil {
		return err
	}
	limit, err := api.CountParameter(given, "limit")
	if err != nil {
		return err
	}
	if limit = cmp.Or(limit, new(defaultClients)); *limit > maxClients {
		return api.Refuse(http.StatusBadRequest, "limit is %d, and the most is %d", *limit, maxClients)
	}
	clients, err := s.deps.Clients(c.Request.Context())
	if err != nil {
		return err
	}
	slices.SortStableFunc(clients, func(a, b proxy.Client) int {
		return cmp.Compare(b.RequestBytes+b.ReplyBytes, a.RequestBytes+a.ReplyBytes)
	})
	return c.Answer(map[string]any{"total": len(clients), "clients": append([]proxy.Client{}, clients[:min(len(clients), *limit)]...)})
}
