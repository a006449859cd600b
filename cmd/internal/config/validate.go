package config

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"penstock/internal/control"
	"penstock/internal/credential"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

const (
	defaultListen       = "127.0.0.1:19092"
	minHeartbeatTimeout = time.Second
	defaultDrainTimeout = 20 * time.Second
)

// validate fills in defaults, reads the files that the config names, and
// reports the first mistake.
func (c *Config) validate(read, readForFeature credential.ReadFile) error {
	for _, section := range []struct {
		key   string
		check func() error
	}{
		{"upstream", func() error { return c.Upstream.validate(read) }},
		{"tls", func() error { return c.TLS.Load(read) }},
		{"authentication", func() error { return c.Authentication.Load(read) }},
		{"admin", func() error { return c.Admin.validate(read) }},
		{"cluster", func() error { return c.Cluster.validate(c.roles) }},
		{"owned_topics", c.OwnedTopics.Validate},
		{"drain", c.Drain.validate},
		{"log", c.Log.validate},
		{"schema_registry", func() error { return c.SchemaRegistry.Load(read) }},
	} {
		if err := section.check(); err != nil {
			return setting.Under(err, section.key)
		}
	}
	if err := c.validateListener(); err != nil {
		return err
	}
	if err := c.validateFeatures(readForFeature); err != nil {
		return err
	}
	return c.validateAccess()
}

// validateAccess keeps the proxy from lending its credentials to whoever reaches it.
func (c *Config) validateAccess() error {
	upstream := &c.Upstream.Credentials
	// Policies work without a SASL identity only on a listener that takes no SASL.
	if upstream.RequiresSASL() && upstream.Identity.SASL == nil && c.Fingerprint() != "" {
		return &setting.Error{Path: []any{"upstream", "tls", "cert"}, Problem: "every client would have this certificate's rights; " +
			"set upstream.login.mode to shared if that is meant, or to reissue or map to give each its own, or use a SASL listener and add upstream.identity.sasl"}
	}
	if err := c.validateLogin(); err != nil {
		return setting.Under(err, "upstream", "login")
	}
	if c.Upstream.hasCredentials() || c.Authentication.OIDC != nil {
		c.Admin.RequireToken()
	}
	return nil
}

func (c *Config) validateLogin() error {
	upstream := &c.Upstream.Credentials
	switch mode := upstream.Login.Mode; {
	case mode == credential.LoginPass || c.Authentication.OIDC != nil:
	case mode != credential.LoginShared && (c.TLS == nil || c.TLS.ClientCA == nil):
		return setting.Invalid("mode", "%s needs to know who a client is; set tls.client_ca or authentication.oidc", mode)
	case mode == credential.LoginShared && upstream.ForwardedCertificate() == nil && upstream.Login.SASL == nil:
		return setting.Invalid("mode", "shared gives all clients the rights of upstream.tls.cert or of upstream.login.sasl, and neither is set; set one, or remove this key")
	}
	return nil
}

// hasCredentials counts those for clients too, since the HTTP side must not be a way around their logins.
func (u *Upstream) hasCredentials() bool { return u.Credentials.Own() != nil || u.Credentials.LogsIn() }

func (c *Config) validateListener() error {
	c.Listen = cmp.Or(c.Listen, defaultListen)
	if err := c.Proxy().Validate(); err != nil {
		return err
	}
	for i, broker := range c.Upstream.Brokers {
		if overlap(c.Listen, broker) && (broker == c.Listen || setting.IsLoopback(broker)) {
			return &setting.Error{Path: []any{"upstream", "brokers", i}, Problem: broker + " is the proxy's own address; name a broker, or listen on another port"}
		}
	}
	if overlap(c.Listen, c.Admin.Listen) {
		return setting.Under(setting.Invalid("listen", "%s is where Kafka clients connect too; use another port", c.Admin.Listen), "admin")
	}
	return nil
}

// overlap reports whether two listeners would want the same socket.
func overlap(a, b string) bool {
	hostA, portA, _ := net.SplitHostPort(a)
	hostB, portB, _ := net.SplitHostPort(b)
	canonical := strings.NewReplacer("localhost", "127.0.0.1").Replace
	wildcard := func(host string) bool {
		address, _ := netip.ParseAddr(host)
		return host == "" || address.IsUnspecified()
	}
	port, _ := strconv.Atoi(portA)
	return port != 0 && portA == portB && (canonical(hostA) == canonical(hostB) || wildcard(hostA) || wildcard(hostB))
}

func (u *Upstream) validate(read credential.ReadFile) error {
	// Kafka's own tools, and so most environment variables, join brokers with commas.
	var brokers []string
	for i, entry := range u.Brokers {
		if strings.Contains(entry, "@") {
			return &setting.Error{Path: []any{"brokers", i}, Problem: "give HOST:PORT alone; credentials go under upstream.identity"}
		}
		brokers = append(brokers, strings.Fields(strings.ReplaceAll(entry, ",", " "))...)
	}
	if u.Brokers = brokers; len(brokers) == 0 {
		return setting.Invalid("brokers", "name at least one broker as HOST:PORT, here or with --upstream")
	}
	if err := u.Credentials.Load(read); err != nil {
		return err
	}
	return u.Credentials.BindIAM(u.Brokers)
}

func (a *Admin) validate(read credential.ReadFile) error {
	for i := range a.Tokens {
		token := &a.Tokens[i]
		if err := credential.LoadSecret(read, "token", &token.Token, token.TokenFile); err != nil {
			return setting.Under(err, "tokens", i)
		}
		if token.TokenFile != "" { // no token has a space, so one at an end is an editor's
			token.Token = setting.Secret(strings.TrimSpace(string(token.Token)))
		}
	}
	if a.TLS != nil {
		a.ServeTLS()
	}
	if err := a.Validate(); err != nil {
		return err
	}
	return setting.Under(a.TLS.Load(read), "tls")
}

func (c *Cluster) validate(roles []string) error {
	if c.HeartbeatTimeout = cmp.Or(c.HeartbeatTimeout, control.DefaultHeartbeatTimeout); c.HeartbeatTimeout < minHeartbeatTimeout {
		return setting.Invalid("heartbeat_timeout", "use at least %v, or a short pause will cost a proxy all that it holds", minHeartbeatTimeout)
	}
	if c.ReadMemoryBytes = cmp.Or(c.ReadMemoryBytes, kafka.DefaultReadBudget); c.ReadMemoryBytes < kafka.MinReadBudget {
		return setting.Invalid("read_memory_bytes", "use at least 4MiB, or a batch of the usual size will not fit")
	}
	if c.Roles == nil {
		c.Roles = roles
	}
	for i := range c.Roles {
		if c.Roles[i] == "" {
			return setting.Invalid("roles", "a role is empty; write [] for none")
		}
		if err := setting.Choose("roles", &c.Roles[i], roles...); err != nil {
			return err
		}
	}
	return kafka.CheckName(c.Name)
}

func (d *Drain) validate() error {
	if d.Delay < 0 {
		return setting.Invalid("delay", "must not be negative")
	}
	if d.Timeout = cmp.Or(d.Timeout, defaultDrainTimeout); d.Timeout < 0 {
		return setting.Invalid("timeout", "must be more than zero")
	}
	return nil
}

func (l *Log) validate() error {
	if err := setting.Choose("level", &l.Level, "info", "debug", "warn", "error"); err != nil {
		return err
	}
	return setting.Choose("format", &l.Format, "text", "json")
}
