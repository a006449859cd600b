package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
)

// access is what a route asks of its caller. Handlers check topics themselves.
type access int

const (
	anyone access = iota
	reader
	admin
)

// route is one operation of the API. An error that the handler returns becomes
// a problem document or, once the answer has begun, a broken connection, so
// that a short result is never taken for a whole one.
type route struct {
	method, path string // as http.ServeMux spells them
	access       access
	handle       func(*call) error
	// wholeProxy marks a route that shows or changes more than some topics, and
	// so is not for a token that is held to topics.
	wholeProxy bool
	// stream frees the request's context from admin.timeout. It still ends when
	// the caller leaves, its token changes or the server stops.
	stream bool
	// watch marks a stream that has no end of its own, and so is the first to be
	// refused when connections run short. A probe is never refused for that.
	watch, probe bool
	// ticket lets a caller that cannot set a header bear a ticket in the query.
	ticket bool
}

func (s *Server) routes() []route {
	return slices.Concat(
		s.healthRoutes(),
		s.pageRoutes(),
		s.operationRoutes(),
		s.callerRoutes(),
		s.leaseRoutes(),
		s.groupRoutes(),
		s.sowRoutes(),
		s.writeRoutes(),
		s.ruleRoutes(),
		s.routingRoutes(),
	)
}

func (s *Server) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for _, r := range s.routes() {
		mux.Handle(r.method+" "+r.path, s.handler(r))
		methods[r.path] = append(methods[r.path], r.method)
	}
	for path, allowed := range methods {
		mux.Handle(path, s.handler(route{path: path, handle: otherMethods(strings.Join(allowed, ", "))}))
	}
	mux.Handle("/", s.handler(route{path: "unknown", handle: func(c *call) error {
		return refuse(http.StatusNotFound, "there is no route %q; GET /v1/status is a good start", c.request.URL.Path)
	}}))
	return mux
}

// otherMethods answers a browser's preflight, which bears no token, and refuses
// any other method that a path lacks.
func otherMethods(allowed string) func(*call) error {
	return func(c *call) error {
		c.Header().Set("Allow", allowed)
		if c.request.Method != http.MethodOptions {
			return refuse(http.StatusMethodNotAllowed, "this route takes %s", allowed)
		}
		c.Header().Set("Access-Control-Allow-Methods", allowed)
		c.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Last-Event-ID")
		c.WriteHeader(http.StatusNoContent)
		return nil
	}
}

func (s *Server) handler(r route) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		config := s.config.Load()
		if !r.stream {
			ctx, cancel := context.WithTimeout(request.Context(), config.Timeout)
			defer cancel()
			request = request.WithContext(ctx)
		}
		c := &call{ResponseWriter: w, request: request, timeout: config.Timeout}
		c.Header().Set("X-Content-Type-Options", "nosniff")
		c.Header().Set("Cache-Control", "no-store")
		defer s.record(r, c)

		err := admit(config, r, c)
		if err == nil && c.caller != nil {
			err = s.places.keep(r, c)
		}
		if err == nil && r.stream {
			defer s.streams.add(c)()
			// A reload may have come between the admission and the line above.
			err = c.recheck(s.config.Load().Tokens)
		}
		if err == nil {
			err = r.handle(c)
		}
		if err != nil {
			s.fail(c, err)
		}
	}
}

func admit(config *Config, r route, c *call) error {
	if err := config.checkOrigin(c.request, c.Header()); err != nil {
		return err
	}
	if r.access == anyone {
		return config.checkBody(c)
	}
	err := config.checkHost(c.request)
	if err == nil {
		c.authorization = c.request.Header.Get("Authorization")
		if r.ticket && c.authorization == "" {
			c.ticket, c.began = c.request.URL.Query().Get("ticket"), time.Now()
		}
		c.caller, err = c.identify(config.Tokens)
	}
	switch {
	case err != nil:
		return err
	case r.access == admin && c.caller.Role != roleAdmin:
		return refuse(http.StatusForbidden, "the token %q may only read; this needs one with role admin", c.caller.Name)
	case r.wholeProxy && !c.caller.coversAll():
		return refuse(http.StatusForbidden, "the token %q is held to some topics; this route is about the whole proxy", c.caller.Name)
	}
	return config.checkBody(c)
}

func (s *Server) fail(c *call, err error) {
	p := asProblem(err)
	if p.Status == http.StatusInternalServerError && !errors.Is(c.request.Context().Err(), context.Canceled) {
		s.deps.Logger.Error("an HTTP request failed", zap.String("path", c.request.URL.Path), zap.Error(err))
	}
	if c.status != 0 {
		panic(http.ErrAbortHandler)
	}
	p.write(c)
}
