package admin

import (
	"net/http"

	"penstock/feature/api"
)

func (s *Server) healthRoutes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/healthz", Access: api.Anyone, Handle: func(c *api.Call) error {
			return c.Answer(map[string]string{"status": "alive"})
		}},
		{Method: http.MethodGet, Path: "/readyz", Access: api.Anyone, Handle: func(c *api.Call) error {
			if err := s.deps.Ready(); err != nil {
				return api.Refuse(http.StatusServiceUnavailable, "%v", err)
			}
			return c.Answer(map[string]string{"status": "ready"})
		}},
	}
}
