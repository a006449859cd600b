package admin

import (
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const maxScrapesAtOnce = 8

func (s *Server) operationRoutes() []route {
	metrics := promhttp.HandlerFor(s.deps.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapesAtOnce})
	return []route{
		{method: http.MethodGet, path: "/metrics", access: reader, wholeProxy: true, probe: true, handle: func(c *call) error {
			metrics.ServeHTTP(c, c.request)
			return nil
		}},
		{method: http.MethodGet, path: "/v1/status", access: reader, wholeProxy: true, handle: s.status},
		{method: http.MethodPost, path: "/v1/reload", access: admin, wholeProxy: true, handle: s.reload},
		{method: http.MethodGet, path: "/debug/pprof/{profile...}", access: admin, wholeProxy: true, stream: true, handle: s.profile},
	}
}

func (s *Server) status(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	return c.answer(s.deps.Status())
}

func (s *Server) reload(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	if err := s.deps.Reload(); err != nil {
		return refuse(http.StatusUnprocessableEntity, "the old config is still running: %v", err)
	}
	return c.answer(s.deps.Status())
}

func (s *Server) profile(c *call) error {
	if !s.config.Load().Pprof {
		return refuse(http.StatusNotFound, "profiles are off; set admin.pprof to true")
	}
	switch c.request.PathValue("profile") {
	case "profile":
		pprof.Profile(c, c.request)
	case "trace":
		pprof.Trace(c, c.request)
	default:
		pprof.Index(c, c.request)
	}
	return nil
}
