package admin

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	routing "penstock/policy/route"
)

func (s *Server) routingRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/routes", access: reader, handle: s.listRoutes},
		{method: http.MethodGet, path: "/v1/routes/{route}", access: reader, handle: s.describeRoute},
	}
}

func (s *Server) listRoutes(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	topics, visible := s.deps.Routes.Topics(), []routing.Status{}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if c.allowPatterns(topics[name]...) != nil {
			continue
		}
		status, err := s.deps.Routes.Status(c.request.Context(), name)
		if errors.Is(err, routing.ErrUnknown) {
			continue // a reload has just removed it
		} else if err != nil {
			return c.explainRoute(err)
		}
		visible = append(visible, status)
	}
	return c.answer(map[string]any{"routes": visible})
}

func (s *Server) describeRoute(c *call) error {
	name := c.request.PathValue("route")
	if _, err := c.parameters(); err != nil {
		return err
	}
	if err := s.allowRoute(c, name); err != nil {
		return err
	}
	status, err := s.deps.Routes.Status(c.request.Context(), name)
	if err != nil {
		return c.explainRoute(err)
	}
	return c.answer(status)
}

// allowRoute tells a token that is held to topics nothing of the routes beyond them.
func (s *Server) allowRoute(c *call, name string) error {
	if topics, found := s.deps.Routes.Topics()[name]; !c.caller.coversAll() && (!found || c.allowPatterns(topics...) != nil) {
		return refuse(http.StatusForbidden, "the token %q is held to some topics, and no route %.100q reads and writes only those", c.caller.Name, name)
	}
	return nil
}

func (c *call) explainRoute(err error) error {
	if errors.Is(err, routing.ErrUnknown) {
		return refuse(http.StatusNotFound, "%v", err)
	}
	return refuse(http.StatusServiceUnavailable, "the route's progress cannot be read just now: %s", c.reason(err))
}
