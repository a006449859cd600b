package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
)

// call is an api.Call with how its caller was admitted. A reload reads these
// fields on its own goroutine, so they are fixed at admission.
type call struct {
	*api.Call
	// One of token and login is set.
	token         *Token
	login         *sessions.Login
	authorization string
	// ticket, if the caller bore one, had to be good when the call began.
	ticket string
	began  time.Time
	// renewal may stand in for the ticket's expiry, at the URL that is its target.
	renewal, target string
}

// Routes lists the server's own, and then the features'.
func (s *Server) Routes() []api.Route {
	return slices.Concat(s.healthRoutes(), s.pageRoutes(), s.operationRoutes(), s.callerRoutes(), s.deps.Routes)
}

// newMux fails if two routes clash, of which ServeMux tells only by a panic.
func (s *Server) newMux() (mux *http.ServeMux, err error) {
	defer func() {
		if clash := recover(); clash != nil {
			err = fmt.Errorf("a feature's HTTP route cannot be served: %v", clash)
		}
	}()
	mux = http.NewServeMux()
	methods := map[string][]string{}
	for _, r := range s.Routes() {
		mux.Handle(r.Method+" "+r.Path, s.handler(r))
		if r.Method == "" || r.Handle == nil {
			return nil, fmt.Errorf("a feature's HTTP route %s needs a Method and a Handle", r.Path)
		}
		methods[r.Path] = append(methods[r.Path], r.Method)
	}
	for path, allowed := range methods {
		mux.Handle(path, s.handler(api.Route{Path: path, Access: api.Anyone, Handle: otherMethods(strings.Join(allowed, ", "))}))
	}
	mux.Handle("/", s.handler(api.Route{Path: "unknown", Access: api.Anyone, Handle: func(c *api.Call) error {
		return api.Refuse(http.StatusNotFound, "there is no route %q; GET /v1/status is a good start", c.Request.URL.Path)
	}}))
	return mux, nil
}

// otherMethods answers a browser's preflight, which bears no token, and refuses
// any other method that a path lacks.
func otherMethods(allowed string) func(*api.Call) error {
	return func(c *api.Call) error {
		c.Header().Set("Allow", allowed)
		if c.Request.Method != http.MethodOptions {
			return api.Refuse(http.StatusMethodNotAllowed, "this route takes %s", allowed)
		}
		c.Header().Set("Access-Control-Allow-Methods", allowed)
		c.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Last-Event-ID")
		c.WriteHeader(http.StatusNoContent)
		return nil
	}
}

func (s *Server) handler(r api.Route) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		config := s.config.Load()
		if !r.Stream {
			ctx, cancel := context.WithTimeout(request.Context(), config.Timeout)
			defer cancel()
			request = request.WithContext(ctx)
		}
		c := &call{Call: &api.Call{ResponseWriter: w, Request: request, ACL: r.ACL, Timeout: config.Timeout}}
		c.Header().Set("X-Content-Type-Options", "nosniff")
		c.Header().Set("Cache-Control", "no-store")
		defer s.record(r, c.Call)

		err := s.admit(config, r, c)
		if err == nil && c.Caller != nil {
			err = s.connections.keep(r, c.Call)
		}
		if err == nil && r.Stream {
			defer s.streams.add(c)()
			// A reload may have come between the admission and the line above.
			err = c.recheck(s.config.Load().Tokens)
		}
		if err == nil {
			err = handle(r, c.Call)
		}
		if undecided := c.Undecided(); undecided != nil && err != nil && sessions.IsRefusal(err) {
			err = undecided
		}
		if err != nil {
			s.fail(c.Call, err)
		}
	}
}

// handle sees to it that every call has a status, for the audit line.
func handle(r api.Route, c *api.Call) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the route panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	if err = r.Handle(c); err == nil && c.Status() == 0 {
		c.WriteHeader(http.StatusOK)
	}
	return err
}

func (s *Server) admit(config *Config, r api.Route, c *call) error {
	if err := config.checkOrigin(c.Request, c.Header()); err != nil {
		return err
	}
	if r.Access == api.Anyone {
		return c.LimitBody(config.MaxBodyBytes)
	}
	err := config.checkHost(c.Request)
	if err == nil {
		c.authorization = c.Request.Header.Get("Authorization")
		if r.Ticket && c.authorization == "" {
			c.ticket, c.began = c.Request.URL.Query().Get("ticket"), time.Now()
			c.renewal, c.target = c.Renewal(), c.Request.URL.RequestURI()
		}
		err = s.identify(config, c)
	}
	if err == nil {
		err = authorize(r, c)
	}
	if err != nil {
		return err
	}
	if c.ticket != "" {
		s.offerRenewals(c)
	}
	return c.LimitBody(config.MaxBodyBytes)
}

func (s *Server) fail(c *api.Call, err error) {
	p := api.AsProblem(err)
	if p.Status == http.StatusInternalServerError && !errors.Is(c.Request.Context().Err(), context.Canceled) {
		s.deps.Logger.Error("an HTTP request failed", zap.String("path", c.Request.URL.Path), zap.Error(err))
	}
	if c.Status() != 0 {
		panic(http.ErrAbortHandler)
	}
	p.Write(c)
}
