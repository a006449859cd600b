package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
)

// ticketLifetime is short because a URL ends up in logs.
const ticketLifetime = sessions.IdleLifetime

// A renewal lets a watch that broke off be opened again, with the same URL and no other. It travels
// in the stream and in a header, and gives no more than the open watch did, so it may last longer.
const renewalLifetime, renewalInterval = time.Hour, time.Minute

const sessionTicketPrefix = "k."

// A ticket is its expiry, signed with the secret of the token that asked for
// it. So any proxy that has the token takes it, and none must remember it.
func (t *Token) ticket(expiry string) string {
	return expiry + "." + t.sign("penstock watch ticket "+expiry)
}

func (t *Token) sign(text string) string {
	signature := hmac.New(sha256.New, []byte(t.Token))
	signature.Write([]byte(text))
	return base64.RawURLEncoding.EncodeToString(signature.Sum(nil))
}

// signRenewal is the signer of renewals for tickets of Kafka credentials.
func (s *Server) signRenewal(text string) string { return s.deps.Kafka.Sign("renewal", text) }

func (c *call) renewalUntil(expiry string, sign func(string) string) string {
	return expiry + "." + sign("penstock watch renewal "+expiry+" "+c.target)
}

// offerRenewals is for a call that has been admitted by its ticket.
func (s *Server) offerRenewals(c *call) {
	sign := s.signRenewal
	if c.token != nil {
		sign = c.token.sign
	}
	var renewal string
	var made time.Time
	c.Renew = func() string {
		if time.Since(made) >= renewalInterval {
			made = time.Now()
			renewal = c.renewalUntil(strconv.FormatInt(made.Add(renewalLifetime).Unix(), 10), sign)
		}
		return renewal
	}
}

// expired reports whether the call came after its ticket's expiry, with no renewal that is still good.
func (c *call) expired(expiry string, sign func(string) string) bool {
	renewed, _, _ := strings.Cut(c.renewal, ".")
	return c.after(expiry) && (c.after(renewed) || !hmac.Equal([]byte(c.renewalUntil(renewed, sign)), []byte(c.renewal)))
}

func (s *Server) issueTicket(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	expires := time.Now().Add(ticketLifetime).Truncate(time.Second)
	expiry := strconv.FormatInt(expires.Unix(), 10)
	if login := c.Caller.Kafka; login != nil {
		return c.Answer(map[string]any{"ticket": s.sessionTicket(login.ID(), expiry), "expires": expires.UTC()})
	}
	// The token is looked up afresh, and a reload may have replaced its secret since the call began.
	signer, err := findToken(s.config.Load().Tokens, c.Request.Header.Get("Authorization"))
	if err != nil {
		return err
	}
	return c.Answer(map[string]any{"ticket": signer.ticket(expiry), "expires": expires.UTC()})
}

// A ticket for Kafka credentials only points at their session, so no other proxy takes it.
func (s *Server) sessionTicket(id, expiry string) string {
	return sessionTicketPrefix + id + "." + expiry + "." + s.deps.Kafka.Sign("ticket", id, expiry)
}

// redeem gives the Kafka credentials that the call's ticket stands for.
func (s *Server) redeem(c *call) (sessions.Credential, error) {
	id, rest, _ := strings.Cut(strings.TrimPrefix(c.ticket, sessionTicketPrefix), ".")
	expiry, _, _ := strings.Cut(rest, ".")
	if !hmac.Equal([]byte(s.sessionTicket(id, expiry)), []byte(c.ticket)) {
		return sessions.Credential{}, api.Refuse(http.StatusUnauthorized, "a ticket for Kafka credentials is good only on the proxy that gave it; get one from POST /v1/tickets")
	}
	credential, found := s.deps.Kafka.Credential(id)
	if !found || c.expired(expiry, s.signRenewal) {
		return sessions.Credential{}, errExpiredTicket()
	}
	return credential, nil
}

func (c *call) after(expiry string) bool {
	seconds, err := strconv.ParseInt(expiry, 10, 64)
	return err != nil || c.began.Unix() >= seconds
}

func errExpiredTicket() error {
	return api.Refuse(http.StatusUnauthorized, "the ticket has expired; get another from POST /v1/tickets")
}

// findToken gives the token that the call bears, or whose ticket it does.
func (c *call) findToken(tokens []Token) (*Token, error) {
	if c.ticket == "" || len(tokens) == 0 || locked(tokens) {
		return findToken(tokens, c.authorization)
	}
	expiry, _, _ := strings.Cut(c.ticket, ".")
	for i := range tokens {
		if !hmac.Equal([]byte(tokens[i].ticket(expiry)), []byte(c.ticket)) {
			continue
		}
		if c.expired(expiry, tokens[i].sign) {
			return nil, errExpiredTicket()
		}
		return &tokens[i], nil
	}
	return nil, api.Refuse(http.StatusUnauthorized, "the ticket is not from one of this proxy's admin.tokens; get one from POST /v1/tickets")
}
