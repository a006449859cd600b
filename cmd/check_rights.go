package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/cmd/internal/grant"
	"penstock/cmd/internal/service"
	"penstock/feature/cli"
	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/proxy"
)

func isOptional(acl kafka.ACL) bool { return acl.Without != "" }

func required(acls []kafka.ACL) []kafka.ACL { return slices.DeleteFunc(slices.Clone(acls), isOptional) }

// neededRights lists those of the proxy's own identity that follow from the config alone.
func (c *clusterCheck) neededRights(own *kafka.Client) []kafka.ACL {
	return append(service.Needs(c.settings, own).ACLs, delegationRights(&c.settings.Upstream.Credentials.Login)...)
}

// observedRights lists those that the control log shows to be needed. It is empty while that cannot be read.
func (c *clusterCheck) observedRights(ctx context.Context, own *kafka.Client) (acls []kafka.ACL, _ error) {
	for _, policy := range c.settings.Policies() {
		if policy.Needs == nil || policy.Needs(own).Observed == nil {
			continue
		}
		state, err := control.Read(ctx, own)
		if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the control log: %w", err)
		}
		acls = append(acls, policy.Needs(own).Observed(state)...)
	}
	return acls, nil
}

// rights tries each right that the proxy needs. It returns the ACLs to grant, and whether none that is required is lacking.
func (c *clusterCheck) rights(ctx context.Context, own *kafka.Client) (grants []kafka.ACL, enough bool) {
	needs := c.neededRights(own)
	if len(needs) == 0 {
		c.print("ok", "with no policies the proxy needs no ACLs")
		return nil, true
	}
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	observed, err := c.observedRights(ctx, own)
	var lacking, unverified []kafka.ACL
	if err == nil {
		lacking, unverified, err = own.Lacks(ctx, append(needs, observed...))
	}
	if err != nil {
		c.fail("the proxy's rights could not be checked: %v", err)
		return nil, false
	}
	missing := own.Fewest(required(lacking))
	for _, acl := range missing {
		c.fail("the proxy lacks the ACL %s", acl)
	}
	var warned []string
	for _, acl := range missing {
		if acl.Glob != "" && !slices.Contains(warned, acl.Glob) {
			warned = append(warned, acl.Glob)
			c.print("warning", "Kafka has no pattern for %q, so its ACL covers more than that; use names, or a * at the end only", acl.Glob)
		}
	}
	for _, acl := range own.Fewest(required(unverified)) {
		c.print("unsure", "the proxy needs the ACL %s, which cannot be tried without making a change", acl)
	}
	if len(missing) > 0 {
		return own.Fewest(append(lacking, required(unverified)...)), false
	}
	c.print("ok", "the proxy has every ACL that could be tried")
	return own.Fewest(lacking), true
}

// printCommands ends the output, so that it is easy to copy. A command for an optional right is a comment.
func (c *clusterCheck) printCommands(ctx context.Context, own *kafka.Client, grants []kafka.ACL) {
	if len(grants) == 0 {
		return
	}
	upstream := &c.settings.Upstream
	target := grant.Target{Brokers: upstream.Brokers, Secured: upstream.Credentials.TLS != nil || c.wantsLogin, Principal: c.ownPrincipal(ctx, own)}
	heading := "These commands are for a user who may alter ACLs."
	if target.Secured {
		heading += " The file " + grant.AdminFile + " has the client settings of that user."
	}
	if !target.NamesPrincipal() {
		heading += " First set PRINCIPAL to the name by which the brokers know the proxy."
	}
	c.printGrants(heading, target.Commands(required(grants)), grants, target.Commands)
}

// printPolicy has every right and not only what is missing, since a policy is replaced as a whole.
func (c *clusterCheck) printPolicy(own *kafka.Client) {
	grants := own.Fewest(c.neededRights(own))
	c.printGrants("kafka-acls does not apply to an IAM identity. It needs this policy, with REGION, ACCOUNT, CLUSTER and UUID from the ARN of the cluster.",
		strings.Split(grant.Policy(required(grants)), "\n"), grants, grant.Statements)
}

// printGrants follows the lines for the required rights with the optional ones, by what is lost without them.
func (c *clusterCheck) printGrants(heading string, lines []string, grants []kafka.ACL, spell func([]kafka.ACL) []string) {
	lines = append([]string{"", "# " + heading}, lines...)
	var losses []string
	for _, acl := range grants {
		if !isOptional(acl) || slices.Contains(losses, acl.Without) {
			continue
		}
		losses, lines = append(losses, acl.Without), append(lines, "", "# Optional. Without it, "+acl.Without+".")
		for _, line := range spell(slices.DeleteFunc(slices.Clone(grants), func(other kafka.ACL) bool { return other.Without != acl.Without })) {
			lines = append(lines, "# "+line)
		}
	}
	for _, line := range lines {
		_, _ = fmt.Fprintln(c.out, cli.Printable(line))
	}
}

// ownPrincipal is whom the brokers take the proxy for. It is empty if that cannot be known.
func (c *clusterCheck) ownPrincipal(ctx context.Context, own *kafka.Client) string {
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	return cmp.Or(kafka.Principal(ctx, own.Kafka()), c.configuredPrincipal())
}

// configuredPrincipal is the proxy's own, going by the config. It is empty for OAUTHBEARER,
// since the brokers that do not name a principal themselves differ in the claim that they go by.
func (c *clusterCheck) configuredPrincipal() string {
	switch own := c.settings.Upstream.Credentials.Own(); {
	case own == nil:
		return proxy.Anonymous
	case own.SASL == nil:
		if principal, err := c.settings.Authentication.Principal(own.TLS.Leaf().RawSubject); err == nil {
			return principal
		}
	case own.SASL.Kerberos != nil:
		shortName, _, _ := strings.Cut(own.Account(), "/")
		return "User:" + shortName
	case own.SASL.Username != "":
		return "User:" + own.SASL.Username
	}
	return ""
}
