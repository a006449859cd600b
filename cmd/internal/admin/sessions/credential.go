package sessions

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"penstock/internal/setting"
)

// Kind is a kind of Kafka credential, as the API spells it.
type Kind string

// The kinds.
const (
	Password    Kind = "password"
	Token       Kind = "oidc"
	Certificate Kind = "certificate"
)

// Credential is what a caller has presented.
type Credential struct {
	Kind Kind
	User string
	// Secret is a password or a token.
	Secret setting.Secret
	// Chain is as the caller sent it, and has not been verified. It may come beside a secret.
	Chain []*x509.Certificate
}

// The header of a JWT is a JSON object, and so begins with ey.
var jwtShape = regexp.MustCompile(`^ey[\w-]+=*\.[\w-]+=*\.[\w-]*=*$`)

// IsJWT tells an OIDC token from a mistyped static one, which no broker is to see.
func IsJWT(token string) bool { return jwtShape.MatchString(token) }

// readClaims gives what a JWT says of itself. That counts only once a broker has accepted it.
func readClaims(token string) (principal string, expires time.Time) {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	// A map, because a struct field would also match "SUB", which the broker does not read.
	var claims map[string]any
	_ = json.Unmarshal(payload, &claims) // the broker refuses what is malformed
	if seconds, ok := claims["exp"].(float64); ok {
		expires = time.Unix(int64(min(seconds, 1<<40)), 0)
	}
	if subject, _ := claims["sub"].(string); subject != "" {
		return "User:" + subject, expires
	}
	return "Mechanism:" + oauthBearer, expires
}
