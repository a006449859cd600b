package route

import (
	"net/http"
	"slices"
	"strings"

	"penstock/feature/api"
	"penstock/policy/route/internal/routing"
)

func (m *manager) httpRoutes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/routes", Access: api.Reader, ACL: api.Describe, Handle: m.listRoutes},
		{Method: http.MethodGet, Path: "/v1/routes/{route}", Access: api.Reader, ACL: api.Describe, Handle: m.describeRoute},
	}
}

func (m *manager) listRoutes(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	s, visible := m.current.Load().settings, []routeStatus{}
	for _, route := range slices.SortedFunc(slices.Values(s.compiled), func(a, b *routing.Route) int { return strings.Compare(a.Name, b.Name) }) {
		if c.AllowPatterns(s.RouteTopics(route.Name)...) != nil {
			continue
		}
		status, err := m.statusFor(c, route)
		if err != nil {
			return unreadableProgress(c, err)
		}
		visible = append(visible, status)
	}
	return c.Answer(map[string]any{"routes": visible})
}

func (m *manager) describeRoute(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	s, name := m.current.Load().settings, c.Request.PathValue("route")
	if err := c.AllowWhole("route", name, s.RouteTopics(name)); err != nil {
		return err
	}
	route, err := s.find(name)
	if err != nil {
		return api.Refuse(http.StatusNotFound, "%v", err)
	}
	status, err := m.statusFor(c, route)
	if err != nil {
		return unreadableProgress(c, err)
	}
	return c.Answer(status)
}

// statusFor keeps errors, which may quote a record, from a caller who may not read all of the source.
func (m *manager) statusFor(c *api.Call, route *routing.Route) (routeStatus, error) {
	status, err := m.status(c.Request.Context(), route)
	if c.Require(api.Read, route.Source) == nil && c.Unrestricted(m.host.Filters, route.Source) == nil {
		return status, err
	}
	texts := []*string{&status.Error}
	if status.LastError != nil {
		status.LastError = new(*status.LastError)
		texts = append(texts, &status.LastError.Message)
	}
	for i := range status.Partitions {
		texts = append(texts, &status.Partitions[i].Error)
	}
	for _, text := range texts {
		if *text != "" {
			*text = "the reason is shown only to a principal that may read the source, with no filter"
		}
	}
	return status, err
}

func unreadableProgress(c *api.Call, err error) error {
	return api.Refuse(http.StatusServiceUnavailable, "the route's progress cannot be read just now: %s", c.Reason(err))
}
