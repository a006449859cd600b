package admin

import (
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
	"penstock/internal/setting"
)

// identify sets the call's caller. One of admin.tokens, or its ticket, comes before any Kafka credentials.
func (s *Server) identify(config *Config, c *call) error {
	token, err := c.findToken(config.Tokens)
	if open := len(config.Tokens) == 0; err != nil || open {
		login, loginErr := s.logIn(c)
		switch {
		case login != nil:
			c.login, c.Caller = login, api.KafkaCaller(login.Principal(), login)
			return nil
		case open && errors.Is(loginErr, sessions.ErrNoSASL): // they were meant for something in front of the proxy
		case loginErr != nil:
			err = loginErr
		}
	}
	if err != nil {
		return s.offerWays(config, c, err)
	}
	c.token, c.Caller = token, token.caller()
	return nil
}

// logIn gives neither a login nor an error if the call bears no Kafka credentials that could count.
func (s *Server) logIn(c *call) (*sessions.Login, error) {
	if len(s.deps.Kafka.Accepts()) == 0 {
		return nil, nil
	}
	credential, err := s.credentialOf(c)
	if err != nil || credential.Kind == "" {
		return nil, err
	}
	return s.deps.Kafka.LogIn(c.Request.Context(), credential, c.Address())
}

func (s *Server) credentialOf(c *call) (none sessions.Credential, _ error) {
	var chain []*x509.Certificate
	if c.Request.TLS != nil {
		chain = c.Request.TLS.PeerCertificates
	}
	scheme, presented, _ := strings.Cut(c.authorization, " ")
	switch presented = strings.TrimSpace(presented); {
	case strings.HasPrefix(c.ticket, sessionTicketPrefix):
		return s.redeem(c)
	case strings.EqualFold(scheme, "Basic"):
		user, password, ok := c.Request.BasicAuth()
		if !ok {
			return none, api.Refuse(http.StatusUnauthorized, "'Authorization: Basic' takes USER:PASSWORD in base64")
		} else if !c.private() {
			return none, errNotPrivate("a password")
		}
		return sessions.Credential{Kind: sessions.Password, User: user, Secret: setting.Secret(password), Chain: chain}, nil
	case strings.EqualFold(scheme, "Bearer") && sessions.IsJWT(presented):
		if !c.private() {
			return none, errNotPrivate("an OIDC token")
		}
		return sessions.Credential{Kind: sessions.Token, Secret: setting.Secret(presented), Chain: chain}, nil
	case c.authorization != "" || c.ticket != "" || len(chain) == 0:
	case !slices.Contains(s.deps.Kafka.Accepts(), sessions.Certificate): // it only let the caller connect
	case forAnotherSite(c.Request):
		return none, api.Refuse(http.StatusUnauthorized, "a certificate does not count in a request that another site's page makes; send a token")
	default:
		return sessions.Credential{Kind: sessions.Certificate, Chain: chain}, nil
	}
	return none, nil
}

// private reports that nobody on a network has seen the request.
func (c *call) private() bool { return c.Request.TLS != nil || c.Address().Addr().IsLoopback() }

func errNotPrivate(secret string) error {
	return api.Refuse(http.StatusUnauthorized, "%s is not taken over plain HTTP from another machine; set admin.tls, and use https", secret)
}

// offerWays has a 401 say what the caller could present.
func (s *Server) offerWays(config *Config, c *call, err error) error {
	refusal := *api.AsProblem(err) // others may share it
	if refusal.Status != http.StatusUnauthorized {
		return err
	}
	if len(config.Tokens) > 0 && !config.Locked() {
		refusal.Accepts = []string{kindToken}
	}
	var ways []string
	for _, kind := range s.deps.Kafka.Accepts() {
		if c.private() {
			refusal.Accepts = append(refusal.Accepts, string(kind))
			ways = append(ways, map[sessions.Kind]string{
				sessions.Password: "a user name and password", sessions.Token: "an OIDC token", sessions.Certificate: "a client certificate",
			}[kind])
		}
	}
	switch presented, _ := s.credentialOf(c); {
	case presented.Kind == sessions.Certificate:
		refusal.Refused = string(sessions.Certificate)
	case len(ways) > 0 && c.authorization+c.ticket == "":
		refusal.Detail += "; or present Kafka credentials: " + strings.Join(ways, " or ")
	}
	return &refusal
}

// authorize demands what the route asks of every caller. Its handler checks topics and groups.
func authorize(r api.Route, c *call) error {
	switch {
	case c.login != nil && r.ACL == 0:
		return api.Refuse(http.StatusForbidden, "this route is for admin.tokens alone, and takes no Kafka credentials")
	case c.login != nil && r.WholeProxy:
		return c.RequireOnCluster(r.ACL)
	case c.login != nil:
	case r.Access == api.Admin && !c.Caller.Admin:
		return api.Refuse(http.StatusForbidden, "the token %q may only read; this needs one with role admin", c.Caller.Name)
	case r.WholeProxy && !c.Caller.CoversAll():
		return api.Refuse(http.StatusForbidden, "the token %q is held to some topics; this route is about the whole proxy", c.Caller.Name)
	}
	return nil
}
