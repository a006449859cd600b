package credential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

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
	latest atomic.Pointer[oauth2.Token]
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
	c.client, err = NewIssuerClient(read, c.CA)
	return err
}

// token takes no lock, so that a slow issuer holds nobody past their own
// context. Connections that race fetch a token each.
func (c *ClientCredentials) token(ctx context.Context) (string, error) {
	if token := c.latest.Load(); token.Valid() {
		return token.AccessToken, nil
	}
	token, err := c.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, c.client))
	if err != nil {
		return "", fmt.Errorf("no token from client_credentials.token_url: %w", withoutSecrets(err))
	}
	if token.Expiry.IsZero() {
		token.Expiry = time.Now().Add(unstatedLifetime)
	}
	c.latest.Store(token)
	return token.AccessToken, nil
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
