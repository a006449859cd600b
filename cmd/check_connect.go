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
	for _, address := range settings.Upstream.Brokers {
		check.broker(ctx, address, address)
	}
	switch {
	case check.failures > 0:
	case check.wantsLogin && settings.Upstream.Credentials.Identity.SASL == nil:
		check.print("ok", "clients' own SASL passes through; with no policies the proxy needs no login")
	default:
		own, err := service.NewCluster(func() *config.Config { return settings }, zap.NewNop(), kgo.RequestRetries(checkRetries))
		if err != nil {
			return err
		}
		defer own.Close()
		if check.advertisedBrokers(ctx, own) {
			check.rights(ctx, own)
			check.topics(ctx, own)
			check.copies(ctx, own)
		}
	}
	if check.failures > 0 {
		return fmt.Errorf("the cluster does not fit the config (failed checks: %d)", check.failures)
	}
	return nil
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
	offered, err := diagnose.Broker(ctx, address, credentials.ForwardedTLS())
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
	case len(offered) == 0 && credentials.RequiresSASL():
		c.fail("%s: this listener takes no SASL, so every client is refused rather than given the rights of upstream.tls.cert; "+
			"name a SASL listener, or set upstream.login.mode to shared if all clients are meant to have those rights", name)
	default:
		c.print("ok", "%s answers", name)
	}
}

// advertisedBrokers logs in, and tries the addresses that the cluster gives out.
func (c *clusterCheck) advertisedBrokers(ctx context.Context, own *kafka.Client) bool {
	limited, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	nodes, err := own.Discover(limited)
	login := c.settings.Upstream.Credentials.Identity.SASL
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		c.fail("the broker refused the proxy's login; check the user and secret in upstream.identity.sasl: %v", err)
		return false
	case err != nil && login != nil:
		c.fail("the proxy could not log in with upstream.identity.sasl: %v", err)
		return false
	case err != nil:
		c.fail("the cluster did not list its brokers: %v", err)
		return false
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
	return true
}

func (c *clusterCheck) rights(ctx context.Context, own *kafka.Client) {
	needs := service.Needs(c.settings, own).ACLs
	if len(needs) == 0 {
		c.print("ok", "with no policies the proxy needs no ACLs")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	lacking, unverified, err := own.Lacks(ctx, needs)
	if err != nil {
		c.fail("the proxy's rights could not be checked: %v", err)
		return
	}
	for _, acl := range lacking {
		c.fail("the proxy lacks the ACL %s", acl)
	}
	for _, acl := range unverified {
		c.print("unsure", "the proxy needs the ACL %s, which cannot be tried without making a change", acl)
	}
	if len(lacking) == 0 {
		c.print("ok", "the proxy has every ACL that could be tried")
	}
}
