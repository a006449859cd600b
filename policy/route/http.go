package route

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	"penstock/feature/api"
)

func (m *Manager) httpRoutes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/routes", Access: api.Reader, Handle: m.listRoutes},
		{Method: http.MethodGet, Path: "/v1/routes/{route}", Access: api.Reader, Handle: m.describeRoute},
	}
}

func (m *Manager) listRoutes(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	topics, visible := m.Topics(), []Status{}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if c.AllowPatterns(topics[name]...) != nil {
			continue
		}
		status, err := m.Status(c.Request.Context(), name)
		if errors.Is(err, ErrUnknown) {
			continue // a reload has just removed it
		} else if err != nil {
			return explainRoute(c, err)
		}
		visible = append(visible, status)
	}
	return c.Answer(map[string]any{"routes": visible})
}

func (m *Manager) describeRoute(c *api.Call) error {
	name := c.Request.PathValue("route")
	if _, err := c.Parameters(); err != nil {
		return err
	}
	if err := m.Allow(c, name); err != nil {
		return err
	}
	status, err := m.Status(c.Request.Context(), name)
	if err != nil {
		return explainRoute(c, err)
	}
	return c.Answer(status)
}

// Allow tells a token that is held to topics nothing of the routes beyond them.
func (m *Manager) Allow(c *api.Call, name string) error {
	if topics, found := m.Topics()[name]; !c.Caller.CoversAll() && (!found || c.AllowPatterns(topics...) != nil) {
		return api.Refuse(http.StatusForbidden, "the token %q is held to some topics, and no route %.100q reads and writes only those", c.Caller.Name, name)
	}
	return nil
}

func explainRoute(c *api.Call, err error) error {
	if errors.Is(err, ErrUnknown) {
		return api.Refuse(http.StatusNotFound, "%v", err)
	}
	return api.Refuse(http.StatusServiceUnavailable, "the route's progress cannot be read just now: %s", c.Reason(err))
}

// Unknown is rules.Router.
func (*Manager) Unknown(err error) bool { return errors.Is(err, ErrUnknown) }
