package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"penstock/feature/api"
)

// ticketLifetime is short because a URL ends up in logs.
const ticketLifetime = time.Minute

// A ticket is its expiry, signed with the secret of the token that asked for
// it. So any proxy that has the token takes it, and none must remember it.
func (t *Token) ticket(expiry string) string {
	signature := hmac.New(sha256.New, []byte(t.Token))
	signature.Write([]byte("penstock watch ticket " + expiry))
	return expiry + "." + base64.RawURLEncoding.EncodeToString(signature.Sum(nil))
}

func (s *Server) issueTicket(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	// The token is looked up afresh, and a reload may have replaced its secret since the call began.
	signer, err := identify(s.config.Load().Tokens, c.Request.Header.Get("Authorization"))
	if err != nil {
		return err
	}
	expires := time.Now().Add(ticketLifetime).Truncate(time.Second)
	return c.Answer(map[string]any{"ticket": signer.ticket(strconv.FormatInt(expires.Unix(), 10)), "expires": expires.UTC()})
}

// identify finds the token that the call bears, or whose ticket it does.
func (c *call) identify(tokens []Token) (*Token, error) {
	if c.ticket == "" || len(tokens) == 0 || locked(tokens) {
		return identify(tokens, c.authorization)
	}
	expiry, _, _ := strings.Cut(c.ticket, ".")
	for i := range tokens {
		if !hmac.Equal([]byte(tokens[i].ticket(expiry)), []byte(c.ticket)) {
			continue
		}
		if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil || c.began.Unix() >= seconds {
			return nil, api.Refuse(http.StatusUnauthorized, "the ticket has expired; get another from POST /v1/tickets")
		}
		return &tokens[i], nil
	}
	return nil, api.Refuse(http.StatusUnauthorized, "the ticket is not from one of this proxy's admin.tokens; get one from POST /v1/tickets")
}
