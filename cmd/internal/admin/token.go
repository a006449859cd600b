package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"penstock/feature/api"
	"penstock/internal/setting"
)

// Role is what a token may do.
type Role string

// The roles. An admin may also read.
const (
	roleRead  Role = "read"
	roleAdmin Role = "admin"
	// roleACLs is that of a caller with Kafka credentials, and of no token.
	roleACLs Role = "acls"
)

const minTokenLength = 16

// kindToken is what the API calls one of admin.tokens, beside the kinds of Kafka credentials.
const kindToken = "token"

// Token is one caller's key to the API.
type Token struct {
	Name  string         `yaml:"name"`
	Token setting.Secret `yaml:"token"`
	// TokenFile is read into Token by the config loader.
	TokenFile string `yaml:"token_file"`
	Role      Role   `yaml:"role"`
	// Topics holds the token to these names or globs. Nil means every topic.
	Topics []setting.Pattern `yaml:"topics"`

	// placeholder marks the token of a locked config, whose secret nobody is told.
	placeholder bool
}

// RequireToken keeps a validated config that has no tokens from making every
// caller an admin. It is locked instead, until a reload brings a token.
func (c *Config) RequireToken() {
	if len(c.Tokens) == 0 {
		c.Tokens = []Token{{Token: setting.Secret(rand.Text()), placeholder: true}}
	}
}

// Locked reports that a token is required and none is configured.
func (c *Config) Locked() bool { return locked(c.Tokens) }

func locked(tokens []Token) bool { return len(tokens) == 1 && tokens[0].placeholder }

func (t *Token) validate() error {
	switch {
	case t.Name == "":
		return setting.Invalid("name", "a name is required; the audit log shows it in place of the token")
	case t.Token == "":
		return setting.Invalid("token", "a token or a token_file is required")
	case len(t.Token) < minTokenLength:
		return setting.Invalid("token", "use at least %d characters; 'openssl rand -hex 16' makes a good one", minTokenLength)
	case strings.ContainsFunc(string(t.Token), func(r rune) bool { return r <= ' ' || r > '~' }):
		return setting.Invalid("token", "use only printable ASCII, with no space or line break, since it travels in a header")
	case t.Topics != nil && len(t.Topics) == 0:
		return setting.Invalid("topics", "the list is empty; name some topics, or leave the key out to allow all")
	}
	for i, pattern := range t.Topics {
		if err := setting.CheckTopicPattern("", pattern); err != nil {
			return &setting.Error{Path: []any{"topics", i}, Problem: err.Error()}
		}
	}
	return setting.Choose("role", &t.Role, roleRead, roleAdmin)
}

func (t *Token) caller() *api.Caller {
	return &api.Caller{Name: t.Name, Admin: t.Role == roleAdmin, Topics: t.Topics}
}

// findToken gives the token in an Authorization header. With no tokens
// configured, which only a loopback listener and a proxy without credentials
// allow, everybody is an admin.
func findToken(tokens []Token, authorization string) (*Token, error) {
	if len(tokens) == 0 {
		return &Token{Name: "anonymous", Role: roleAdmin}, nil
	}
	if locked(tokens) {
		return nil, api.Refuse(http.StatusUnauthorized, "this proxy has credentials for Kafka, so a token is required, and its config has none; "+
			"add one as admin.tokens: [{name: operator, token_file: FILE, role: admin}], which needs no restart")
	}
	scheme, presented, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, api.Refuse(http.StatusUnauthorized, "a token is required, in the header 'Authorization: Bearer TOKEN'")
	}
	// Comparing digests, and all of them, gives away no length and no position.
	digest := sha256.Sum256([]byte(strings.TrimSpace(presented)))
	found := -1
	for i := range tokens {
		known := sha256.Sum256([]byte(tokens[i].Token))
		found = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], known[:]), i, found)
	}
	if found < 0 {
		return nil, api.Refuse(http.StatusUnauthorized, "the token is not one of this proxy's admin.tokens")
	}
	return &tokens[found], nil
}
