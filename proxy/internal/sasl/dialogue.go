// Package sasl reads a client's name out of a SASL exchange that passes by, and
// tells when the broker has accepted it. It keeps no secret. A Dialogue belongs
// to one connection, and so to that connection's loop. A Login is the proxy's own
// side of an exchange, and waits for the network.
package sasl

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
)

const maxNameBytes = 1 << 10

type family uint8

const (
	unknown family = iota
	plain
	scram
	oauthBearer
)

// Dialogue follows one exchange.
type Dialogue struct {
	mechanism string
	family    family
	claimed   string
	steps     int // answered by the broker without an error
	accepted  bool
}

// Begin starts to follow an exchange in the given mechanism.
func Begin(mechanism string) *Dialogue {
	d := &Dialogue{mechanism: mechanism}
	switch mechanism {
	case "PLAIN":
		d.family = plain
	case "SCRAM-SHA-256", "SCRAM-SHA-512":
		d.family = scram
	case "OAUTHBEARER":
		d.family = oauthBearer
	}
	return d
}

// Known reports whether the end of the exchange can be told from its tokens.
func (d *Dialogue) Known() bool { return d.family != unknown }

// IsKerberos reports that the client's name is in a ticket, which only the broker can open.
func (d *Dialogue) IsKerberos() bool { return d.mechanism == "GSSAPI" }

// ClientSent notes a client's token.
func (d *Dialogue) ClientSent(token []byte) {
	if d.steps > 0 {
		return
	}
	switch d.family {
	case plain:
		d.claimed = plainUser(token)
	case scram:
		d.claimed = scramUser(string(token))
	case oauthBearer:
		d.claimed = bearerSubject(BearerToken(token))
	case unknown:
	}
}

// BrokerSent notes a token that came with no error, and reports whether it ends
// the exchange in success.
func (d *Dialogue) BrokerSent(token []byte) bool {
	d.steps++
	switch d.family {
	case plain:
		d.accepted = true
	case scram:
		d.accepted = d.steps == 2 && bytes.HasPrefix(token, []byte("v="))
	case oauthBearer:
		// A refusal comes first as a challenge that holds the reason.
		d.accepted = d.steps == 1 && len(token) == 0
	case unknown:
	}
	return d.accepted
}

// Principal returns whom the broker accepted. In an unknown mechanism it names
// only the mechanism, which claims nothing about the client.
func (d *Dialogue) Principal() (string, bool) {
	switch {
	case d.family == unknown && d.steps == 0, d.family != unknown && !d.accepted:
		return "", false
	case d.claimed == "" || len(d.claimed) > maxNameBytes:
		return "Mechanism:" + d.mechanism, true
	}
	return d.claimed, true
}

func user(name string) string {
	if name == "" {
		return ""
	}
	return "User:" + name
}

// RFC 4616: authorization id, user and password, separated by NUL. Kafka allows
// no authorization id other than the user.
func plainUser(token []byte) string {
	parts := bytes.SplitN(token, []byte{0}, 3)
	if len(parts) != 3 {
		return ""
	}
	return user(string(parts[1]))
}

// RFC 5802: "n,[a=id],[m=…,]n=user,r=nonce[,extensions]". With the extension
// tokenauth the name is a delegation token's id, and not its owner's.
func scramUser(token string) string {
	fields := strings.Split(token, ",")
	name, delegated := "", false
	for _, field := range fields[min(2, len(fields)):] {
		key, value, _ := strings.Cut(field, "=")
		if key == "n" && name == "" {
			name = strings.NewReplacer("=2C", ",", "=3D", "=").Replace(value)
		}
		if key == "tokenauth" { // the broker keeps the last
			delegated = strings.EqualFold(value, "true")
		}
	}
	if delegated && name != "" {
		return "DelegationToken:" + name
	}
	return user(name)
}

// AwaitsBearerToken reports that the client's next message holds an OAuth token.
func (d *Dialogue) AwaitsBearerToken() bool { return d.family == oauthBearer && d.steps == 0 }

// BearerToken gives the token in a client's first OAUTHBEARER message, or "".
// RFC 7628: "n,[a=id],␁auth=Bearer TOKEN␁[extensions]␁". It must be the token that
// a broker would check: that takes the pairs in any order, and of several named auth only the last.
func BearerToken(message []byte) string {
	_, pairs, _ := strings.Cut(string(message), "\x01")
	var credential string
	for pair := range strings.SplitSeq(pairs, "\x01") {
		if value, isAuth := strings.CutPrefix(pair, "auth="); isAuth {
			credential = value
		}
	}
	if words := strings.Fields(credential); len(words) == 2 && strings.EqualFold(words[0], "Bearer") {
		return words[1]
	}
	return ""
}

// The broker checks the token, so its subject needs no checking here.
func bearerSubject(token string) string {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return ""
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil {
		return ""
	}
	// A map, because a struct field would also match "SUB", which the broker does not read.
	var claims map[string]any
	if json.Unmarshal(payload, &claims) != nil {
		return ""
	}
	subject, _ := claims["sub"].(string)
	return user(subject)
}
