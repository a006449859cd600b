package credential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"penstock/internal/renewal"
	"penstock/internal/setting"
)

// unstatedLifetime is how long a token is reused if its issuer gives no expiry.
const unstatedLifetime = time.Minute

// ClientCredentials fetches tokens by the OAuth 2 client credentials grant.
type ClientCredentials struct {
	TokenURL         string         `yaml:"token_url"`
	ClientID         string         `yaml:"client_id"`
	ClientSecret     setting.Secret `yaml:"client_secret"`
	ClientSecretFile string         `yaml:"client_secret_file"`
	Scopes           []string       `yaml:"scopes"`
	CA               string         `yaml:"ca"`

	grant  *clientcredentials.Config
	client *http.Client
	held   *renewal.Cache[struct{}, string]
}

func (c *ClientCredentials) load(read ReadFile) error {
	endpoint, err := url.Parse(c.TokenURL)
	if err != nil || endpoint.Host == "" || endpoint.User != nil {
		return setting.Invalid("token_url", "give the issuer's token endpoint as https://HOST/PATH, with no user or password in it")
	}
	switch {
	case !IsProtected(endpoint):
		return setting.Invalid("token_url", "use https, since the client secret travels in the request")
	case c.ClientID == "":
		return setting.Invalid("client_id", "one is required")
	case c.ClientSecret == "" && c.ClientSecretFile == "":
		return setting.Invalid("client_secret", "a client_secret or a client_secret_file is required")
	}
	if err := LoadSecret(read, "client_secret", &c.ClientSecret, c.ClientSecretFile); err != nil {
		return err
	}
	c.grant = &clientcredentials.Config{ClientID: c.ClientID, ClientSecret: string(c.ClientSecret), TokenURL: c.TokenURL, Scopes: c.Scopes}
	c.held = new(renewal.Cache[struct{}, string])
	c.client, err = NewIssuerClient(read, c.CA)
	return err
}

// token replaces one at half its life, since a broker's session ends with the token.
func (c *ClientCredentials) token(ctx context.Context) (string, error) {
	token, err := c.held.Get(ctx, struct{}{}, func(ctx context.Context) (string, renewal.Term, error) {
		token, err := c.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, c.client))
		switch {
		case err != nil:
			return "", renewal.Term{}, withoutSecrets(err)
		case token.Expiry.IsZero():
			return token.AccessToken, renewal.Term{Due: unstatedLifetime, Usable: unstatedLifetime}, nil
		}
		return token.AccessToken, renewal.Lasting(time.Until(token.Expiry)), nil
	})
	if err != nil {
		return "", fmt.Errorf("no token from client_credentials.token_url: %w", err)
	}
	return token, nil
}

// asksAs reports that both would be given the same token.
func (c *ClientCredentials) asksAs(other *ClientCredentials) bool {
	return c.TokenURL == other.TokenURL && c.ClientID == other.ClientID && c.ClientSecret == other.ClientSecret && slices.Equal(c.Scopes, other.Scopes)
}

// withoutSecrets drops the issuer's own words, which may repeat the request.
func withoutSecrets(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return errors.New("the answer holds no access token")
	}
	standard := []string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}
	if slices.Contains(standard, refusal.ErrorCode) {
		return fmt.Errorf("it answered %d, %s", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	return fmt.Errorf("it answered %d", refusal.Response.StatusCode)
}
