package credential

import (
	"context"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"penstock/internal/setting"
)

const (
	mechanismPlain    = "PLAIN"
	mechanismScram256 = "SCRAM-SHA-256"
	mechanismScram512 = "SCRAM-SHA-512"
	mechanismOAuth    = "OAUTHBEARER"
)

// SASL is how the proxy logs in to a broker, as itself or for a client.
type SASL struct {
	Mechanism         string             `yaml:"mechanism"`
	Username          string             `yaml:"username" reload:"live"`
	Password          setting.Secret     `yaml:"password" reload:"live"`
	PasswordFile      string             `yaml:"password_file" reload:"live"`
	Token             setting.Secret     `yaml:"token" reload:"live"`
	TokenFile         string             `yaml:"token_file" reload:"live"`
	ClientCredentials *ClientCredentials `yaml:"client_credentials" reload:"live"`
	Extensions        map[string]string  `yaml:"extensions" reload:"live"`
}

// Load reads and checks the secrets. A nil SASL is valid.
func (s *SASL) Load(read ReadFile) error {
	if s == nil {
		return nil
	}
	if s.Mechanism == "" {
		return setting.Invalid("mechanism", "one is required; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	}
	if err := setting.Choose("mechanism", &s.Mechanism, mechanismPlain, mechanismScram256, mechanismScram512, mechanismOAuth); err != nil {
		return err
	}
	hasToken := s.Token != "" || s.TokenFile != ""
	if s.Mechanism != mechanismOAuth {
		if hasToken || s.ClientCredentials != nil || len(s.Extensions) > 0 {
			return setting.Invalid("mechanism", "%s takes only a username and a password; the other keys are for OAUTHBEARER", s.Mechanism)
		}
		return s.loadPassword(read)
	}
	switch {
	case s.Username != "" || s.Password != "" || s.PasswordFile != "":
		return setting.Invalid("mechanism", "OAUTHBEARER takes no username or password; use token_file or client_credentials")
	case hasToken == (s.ClientCredentials != nil):
		return setting.Invalid("mechanism", "OAUTHBEARER needs exactly one of token, token_file and client_credentials")
	case hasToken:
		return LoadSecret(read, "token", &s.Token, s.TokenFile)
	}
	return setting.Under(s.ClientCredentials.load(read), "client_credentials")
}

func (s *SASL) loadPassword(read ReadFile) error {
	if s.Username == "" {
		return setting.Invalid("username", "%s needs a username", s.Mechanism)
	}
	if s.Password == "" && s.PasswordFile == "" {
		return setting.Invalid("password", "%s needs a password or a password_file", s.Mechanism)
	}
	return LoadSecret(read, "password", &s.Password, s.PasswordFile)
}

// Login logs in with the credentials as they were loaded. It is nil if s is.
func (s *SASL) Login() sasl.Mechanism {
	if s == nil {
		return nil
	}
	return mechanism(func() *SASL { return s })
}

func mechanism(current func() *SASL) sasl.Mechanism {
	scramAuth := func(context.Context) (scram.Auth, error) {
		s := current()
		return scram.Auth{User: s.Username, Pass: string(s.Password)}, nil
	}
	switch current().Mechanism {
	case mechanismScram256:
		return scram.Sha256(scramAuth)
	case mechanismScram512:
		return scram.Sha512(scramAuth)
	case mechanismOAuth:
		return oauth.Oauth(func(ctx context.Context) (auth oauth.Auth, err error) {
			s := current()
			auth = oauth.Auth{Token: string(s.Token), Extensions: s.Extensions}
			if s.ClientCredentials != nil {
				auth.Token, err = s.ClientCredentials.token(ctx)
			}
			return auth, err
		})
	}
	return plain.Plain(func(context.Context) (plain.Auth, error) {
		s := current()
		return plain.Auth{User: s.Username, Pass: string(s.Password)}, nil
	})
}
