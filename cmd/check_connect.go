package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/cmd/internal/config"
	"penstock/cmd/internal/diagnose"
	"penstock/cmd/internal/service"
	"penstock/feature/cli"
	"penstock/internal/credential"
	"penstock/internal/kafka"
)

const (
	checkStepTimeout = 30 * time.Second
	checkRetries     = 2 // few, since a wrong password may count against the user
)

// clusterCheck is one run of check --connect. It prints a line for each finding.
type clusterCheck struct {
	settings *config.Config
	out      io.Writer
	failures int
	// wantsLogin is set once a broker has asked for SASL.
	wantsLogin bool
}

func checkCluster(ctx context.Context, settings *config.Config, out io.Writer) error {
	check := &clusterCheck{settings: settings, out: out}
	check.issuer(ctx)
	before := check.failures
	for _, address := range settings.Upstream.Brokers {
		check.broker(ctx, address, address)
	}
	credentials := &settings.Upstream.Credentials
	switch mayNotDiscover := check.wantsLogin && credentials.Identity.SASL == nil; {
	case check.failures > before:
	case mayNotDiscover && !credentials.LogsIn():
		check.print("ok", "clients' own SASL passes through; with no policies the proxy needs no login")
	case mayNotDiscover || check.onlyMaps():
		check.users(ctx, "")
	default:
		own, err := service.NewCluster(func() *config.Config { return settings }, zap.NewNop(), kgo.RequestRetries(checkRetries))
		if err != nil {
			return err
		}
		defer own.Close()
		check.asItself(ctx, own)
	}
	if check.failures > 0 {
		return fmt.Errorf("the cluster does not fit the config (failed checks: %d)", check.failures)
	}
	return nil
}

// onlyMaps reports that the proxy has no use for a connection but with the credentials of upstream.login.users.
func (c *clusterCheck) onlyMaps() bool {
	credentials := &c.settings.Upstream.Credentials
	return credentials.Login.Mode == credential.LoginMap && credentials.Own() == nil && c.settings.Fingerprint() == ""
}

// asItself has the checks that take the proxy's own login.
func (c *clusterCheck) asItself(ctx context.Context, own *kafka.Client) {
	var grants []kafka.ACL
	if nodes := c.advertisedBrokers(ctx, own); nodes != nil {
		switch c.settings.Upstream.Credentials.Login.Mode {
		case credential.LoginReissue:
			c.reissue(ctx, nodes)
		case credential.LoginDelegate:
			c.delegate(ctx, own, nodes)
		case credential.LoginMap, credential.LoginShared:
			c.users(ctx, c.ownPrincipal(ctx, own))
		case credential.LoginPass:
		}
		var enough bool
		if grants, enough = c.rights(ctx, own); enough {
			c.topics(ctx, own) // which would only fail again for each right
			c.changes(ctx, own)
		}
		c.copies(ctx, own)
	}
	if c.settings.Upstream.Credentials.Identity.SASL.UsesIAM() {
		c.printPolicy(own)
	} else {
		c.printCommands(ctx, own, grants)
	}
}

func (c *clusterCheck) print(verdict, format string, args ...any) {
	_, _ = fmt.Fprintf(c.out, "%-7s %s\n", verdict, cli.Printable(fmt.Sprintf(format, args...)))
}

func (c *clusterCheck) fail(format string, args ...any) {
	c.failures++
	c.print("FAILED", format, args...)
}

func (c *clusterCheck) broker(ctx context.Context, name, address string) {
	credentials := &c.settings.Upstream.Credentials
	trust := credentials.DiscoveryTLS()
	if c.onlyMaps() {
		trust = credentials.TLSWith(credentials.Login.Users[0].TLS.Certificate())
	}
	offered, err := diagnose.Broker(ctx, address, trust)
	if err == nil && credentials.Identity.TLS != nil {
		if offered, err = diagnose.Broker(ctx, address, credentials.OwnTLS()); err != nil {
			err = fmt.Errorf("with upstream.identity.tls, %w", err)
		}
	}
	c.wantsLogin = c.wantsLogin || len(offered) > 0
	login, list := credentials.Identity.SASL, strings.Join(offered, ", ")
	switch {
	case err != nil:
		c.fail("%s: %v", name, err)
	case login != nil && len(offered) == 0:
		c.fail("%s: the proxy has a SASL login and this listener takes none; remove upstream.identity.sasl, or name a SASL listener", name)
	case login != nil && !slices.Contains(offered, login.Mechanism):
		c.fail("%s: the broker does not offer %s; set upstream.identity.sasl.mechanism to one of %s", name, login.Mechanism, list)
	case login == nil && len(offered) > 0 && c.settings.Fingerprint() != "":
		c.fail("%s: the broker asks for SASL (%s) and policies need a login of the proxy's own; add upstream.identity.sasl", name, list)
	case credentials.Login.Mode == credential.LoginDelegate && !slices.Contains(offered, credentials.Login.Mechanism):
		c.fail("%s: tokens log in with %s, and the broker offers only %s; enable it on this listener, or set upstream.login.mechanism", name, credentials.Login.Mechanism, list)
	case len(offered) > 0 && credentials.Login.Mode == credential.LoginReissue:
		c.fail("%s: this listener asks for SASL (%s), so it would not know clients by their reissued certificates; name an SSL listener", name, list)
	case len(offered) == 0 && credentials.RequiresSASL():
		c.fail("%s: this listener takes no SASL, so every client is refused rather than given the rights of upstream.tls.cert; "+
			"name a SASL listener, or set upstream.login.mode to shared if all clients are meant to have those rights", name)
	default:
		c.print("ok", "%s answers", name)
	}
}

// advertisedBrokers logs in, and tries the addresses that the cluster gives out. It returns nil if it could not list them.
func (c *clusterCheck) advertisedBrokers(ctx context.Context, own *kafka.Client) map[int32]string {
	limited, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	nodes, err := own.Discover(limited)
	login := c.settings.Upstream.Credentials.Identity.SASL
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		c.fail("the broker refused the proxy's login; check the user and secret in upstream.identity.sasl: %v", err)
		return nil
	case err != nil && login != nil:
		c.fail("the proxy could not log in with upstream.identity.sasl: %v", err)
		return nil
	case err != nil:
		c.fail("the cluster did not list its brokers: %v", err)
		return nil
	case login != nil:
		c.print("ok", "logged in with %s", login.Mechanism)
	}
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		c.broker(ctx, fmt.Sprintf("broker %d at %s", id, nodes[id]), nodes[id])
	}
	path := c.settings.Proxy()
	path.Nodes = nodes
	if err := path.Validate(); err != nil {
		c.fail("the brokers cannot all be served: %v", err)
	}
	return nodes
}
