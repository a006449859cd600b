package admin

import (
	"errors"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"penstock/feature/api"
)

const maxScrapesAtOnce = 8

// ErrStopping marks the error of a reload that was partly applied.
var ErrStopping = errors.New("the proxy is stopping")

func (s *Server) operationRoutes() []api.Route {
	metrics := promhttp.HandlerFor(s.deps.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapesAtOnce})
	return []api.Route{
		{Method: http.MethodGet, Path: "/metrics", Access: api.Reader, ACL: api.Describe, WholeProxy: true, Probe: true, Handle: func(c *api.Call) error {
			metrics.ServeHTTP(c, c.Request)
			return nil
		}},
		{Method: http.MethodGet, Path: "/v1/status", Access: api.Reader, ACL: api.Describe, WholeProxy: true, Handle: s.status},
		{Method: http.MethodPost, Path: "/v1/reload", Access: api.Admin, ACL: api.Alter, WholeProxy: true, Handle: s.reload},
		{Method: http.MethodGet, Path: "/debug/pprof/{profile...}", Access: api.Admin, ACL: api.Alter, WholeProxy: true, Stream: true, Handle: s.profile},
	}
}

func (s *Server) status(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	return c.Answer(s.deps.Status(c))
}

func (s *Server) reload(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	if err := s.deps.Reload(); errors.Is(err, ErrStopping) {
		return api.Refuse(http.StatusInternalServerError, "%v", err)
	} else if err != nil {
		return api.Refuse(http.StatusUnprocessableEntity, "the old config is still running: %v", err)
	}
	return c.Answer(s.deps.Status(c))
}

func (s *Server) profile(c *api.Call) error {
	if !s.config.Load().Pprof {
		return api.Refuse(http.StatusNotFound, "profiles are off; set admin.pprof to true")
	}
	switch c.Request.PathValue("profile") {
	case "profile":
		pprof.Profile(c, c.Request)
	case "trace":
		pprof.Trace(c, c.Request)
	default:
		pprof.Index(c, c.Request)
	}
	return nil
}
