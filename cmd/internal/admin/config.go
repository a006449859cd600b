package admin

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"penstock/cmd/internal/admin/sessions"
	"penstock/internal/setting"
)

// Config is the admin section of the config file, apart from TLS.
type Config struct {
	Listen         string          `yaml:"listen"`
	Tokens         []Token         `yaml:"tokens" reload:"live"`
	KafkaCallers   sessions.Config `yaml:"kafka_callers" reload:"live"`
	AllowedHosts   []string        `yaml:"allowed_hosts" reload:"live"`
	AllowedOrigins []string        `yaml:"allowed_origins" reload:"live"`
	MaxBodyBytes   int64           `yaml:"max_body_bytes" reload:"live"`
	MaxConnections int             `yaml:"max_connections"`
	Timeout        time.Duration   `yaml:"timeout"`
	Pprof          bool            `yaml:"pprof" reload:"live"`
}

// Validate fills in defaults and reports the first mistake.
func (c *Config) Validate() error {
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:19080")
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, 1<<20)
	c.MaxConnections = cmp.Or(c.MaxConnections, 1024)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)

	_, port, err := net.SplitHostPort(c.Listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	switch {
	case err != nil:
		return setting.Invalid("listen", "%q is not HOST:PORT, such as 127.0.0.1:19080", c.Listen)
	case len(c.Tokens) == 0 && !setting.IsLoopback(c.Listen):
		return setting.Invalid("listen", "%s can be reached from other machines, and the API shows record data; add admin.tokens, or admin.tls for callers with Kafka credentials, or listen on 127.0.0.1", c.Listen)
	case c.MaxBodyBytes < 0:
		return setting.Invalid("max_body_bytes", "must be more than zero")
	case c.MaxConnections < 0:
		return setting.Invalid("max_connections", "must be more than zero")
	case c.Timeout < 0:
		return setting.Invalid("timeout", "must be more than zero")
	}
	for i, name := range c.AllowedHosts {
		if name == "" || strings.ContainsAny(name, ":/ ") {
			return &setting.Error{Path: []any{"allowed_hosts", i}, Problem: "give a host name or a glob, with no scheme or port, such as penstock.example.com"}
		}
	}
	for i, origin := range c.AllowedOrigins {
		if c.AllowedOrigins[i] = canonicalOrigin(origin); c.AllowedOrigins[i] == "" {
			return &setting.Error{Path: []any{"allowed_origins", i}, Problem: "give one origin, with no path or wildcard, such as https://app.example.com"}
		}
	}
	if err := c.KafkaCallers.Validate(); err != nil {
		return setting.Under(err, "kafka_callers")
	}
	return c.validateTokens()
}

// ServeTLS says, before Validate, that admin.tls is set. Kafka credentials can then come
// from other machines, so that a listener which those can reach needs no token.
func (c *Config) ServeTLS() {
	if c.Listen != "" && !setting.IsLoopback(c.Listen) && c.KafkaCallers.On() {
		c.RequireToken()
	}
}

func (c *Config) validateTokens() error {
	if c.Locked() {
		return nil
	}
	for i := range c.Tokens {
		token := &c.Tokens[i]
		err := token.validate()
		for _, earlier := range c.Tokens[:i] {
			if err == nil && earlier.Name == token.Name {
				err = setting.Invalid("name", "%q names an earlier token too; give each its own name", token.Name)
			} else if err == nil && earlier.Token == token.Token {
				err = setting.Invalid("token", "is the same as that of %q; give each caller its own", earlier.Name)
			}
		}
		if err != nil {
			return setting.Under(err, "tokens", i)
		}
	}
	return nil
}

// canonicalOrigin spells an origin as a browser sends it, or returns "".
func canonicalOrigin(origin string) string {
	parsed, err := url.Parse(strings.ToLower(strings.TrimSuffix(origin, "/")))
	if err != nil || parsed.Host == "" || strings.Contains(parsed.Host, "*") ||
		parsed.String() != parsed.Scheme+"://"+parsed.Host {
		return ""
	}
	switch parsed.Scheme {
	case "http":
		return strings.TrimSuffix(parsed.String(), ":80")
	case "https":
		return strings.TrimSuffix(parsed.String(), ":443")
	}
	return ""
}
