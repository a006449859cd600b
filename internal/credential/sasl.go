package credential

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"penstock/internal/awsconfig"
	"penstock/internal/setting"
)

const (
	mechanismPlain    = "PLAIN"
	mechanismScram256 = "SCRAM-SHA-256"
	mechanismScram512 = "SCRAM-SHA-512"
	mechanismOAuth    = "OAUTHBEARER"
	mechanismIAM      = "AWS_MSK_IAM"
	mechanismKerberos = "GSSAPI"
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
	Signer            string             `yaml:"signer"`
	AWS               awsconfig.Identity `yaml:",inline"`
	Kerberos          *Kerberos          `yaml:"kerberos" reload:"live"`

	iam *iam
}

// Load reads and checks the secrets. A nil SASL is valid.
func (s *SASL) Load(read ReadFile) error {
	if s == nil {
		return nil
	}
	if s.Mechanism == "" {
		return setting.Invalid("mechanism", "one is required; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI")
	}
	err := setting.Choose("mechanism", &s.Mechanism, mechanismPlain, mechanismScram256, mechanismScram512, mechanismOAuth, mechanismIAM, mechanismKerberos)
	if err == nil {
		err = s.checkKeys()
	}
	switch {
	case err != nil:
		return err
	case s.UsesIAM():
		return s.loadIAM()
	case s.Mechanism == mechanismKerberos:
		return setting.Under(s.Kerberos.load(read), "kerberos")
	case s.Mechanism != mechanismOAuth:
		return s.loadPassword(read)
	case s.ClientCredentials != nil:
		return setting.Under(s.ClientCredentials.load(read), "client_credentials")
	}
	return LoadSecret(read, "token", &s.Token, s.TokenFile)
}

// UsesIAM reports whether an IAM policy, and no ACL, decides what the login may do. s may be nil.
func (s *SASL) UsesIAM() bool { return s != nil && (s.Mechanism == mechanismIAM || s.Signer != "") }

// checkKeys refuses the keys that the mechanism would ignore.
func (s *SASL) checkKeys() error {
	var sources int // of a token
	for _, given := range []bool{s.Token != "" || s.TokenFile != "", s.ClientCredentials != nil, s.Signer != ""} {
		if given {
			sources++
		}
	}
	instead := map[string]string{
		mechanismOAuth:    "use token_file, client_credentials or signer",
		mechanismIAM:      "AWS's keys come from the environment, a profile or the machine's role",
		mechanismKerberos: "put principal, and keytab or password, under kerberos",
	}[s.Mechanism]
	switch bearer := s.Mechanism == mechanismOAuth; {
	case instead != "" && (s.Username != "" || s.Password != "" || s.PasswordFile != ""):
		return setting.Invalid("mechanism", "%s takes no username or password; %s", s.Mechanism, instead)
	case !bearer && (sources > 0 || len(s.Extensions) > 0):
		return setting.Invalid("mechanism", "%s takes no token, client_credentials, signer or extensions; those keys are for OAUTHBEARER", s.Mechanism)
	case !s.UsesIAM() && s.AWS != awsconfig.Identity{}:
		return setting.Invalid("mechanism", "role, session_name, external_id, profile and region are for AWS_MSK_IAM, or OAUTHBEARER with the signer aws")
	case s.Mechanism != mechanismKerberos && s.Kerberos != nil:
		return setting.Invalid("mechanism", "%s takes no kerberos settings; they are for GSSAPI", s.Mechanism)
	case s.Mechanism == mechanismKerberos && s.Kerberos == nil:
		return setting.Under(setting.Invalid("principal", "GSSAPI needs one, with its keytab or password"), "kerberos")
	case bearer && sources != 1:
		return setting.Invalid("mechanism", "OAUTHBEARER needs exactly one of token, token_file, client_credentials and signer")
	case s.Signer != "":
		return setting.Choose("signer", &s.Signer, signerAWS)
	}
	return nil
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
	if current().UsesIAM() {
		return iamMechanism(current)
	}
	switch current().Mechanism {
	case mechanismKerberos:
		return kerberosMechanism(func() *Kerberos { return current().Kerberos })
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

// Account names who the login is to the broker, as far as the settings tell. It is the same whatever
// the mechanism or the password, holds no secret, and is empty if s is nil.
func (s *SASL) Account() string {
	switch {
	case s == nil:
		return ""
	case s.UsesIAM():
		return s.AWS.Account()
	case s.Kerberos != nil:
		name, _, _ := strings.Cut(s.Kerberos.Principal, "@")
		name, _, _ = strings.Cut(name, "/") // a broker's default rule drops the instance too
		return name
	case s.ClientCredentials != nil:
		return s.ClientCredentials.ClientID
	case s.Mechanism != mechanismOAuth:
		return s.Username
	}
	var claims struct{ Sub string }
	if parts := strings.Split(string(s.Token), "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // an opaque token has no subject
	}
	digest := sha256.Sum256([]byte(s.Token))
	return cmp.Or(claims.Sub, s.TokenFile, fmt.Sprintf("the token with the digest %x", digest[:6]))
}
