package cmd

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/cmd/internal/diagnose"
	"penstock/internal/credential"
	"penstock/internal/kafka"
	"penstock/proxy"
)

const parallelLogins = 8

// issuer tries authentication.oidc, if there is one.
func (c *clusterCheck) issuer(ctx context.Context) {
	config := c.settings.Authentication.OIDC
	if config == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	if err := config.Try(ctx); err != nil {
		c.fail("no token can be checked, since authentication.oidc.issuer gives no keys: %v", err)
	} else {
		c.print("ok", "the issuer %s gives its keys", config.Issuer)
	}
}

// reissue shows each broker a reissued certificate, since each has a trust store of its own.
func (c *clusterCheck) reissue(ctx context.Context, nodes map[int32]string) {
	trial, err := c.settings.Login().TrialTLS()
	if err != nil {
		c.fail("upstream.login.issuer: %v", err)
		return
	}
	expected := c.configuredPrincipal()
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		switch principal, err := diagnose.LogIn(ctx, nodes[id], trial, nil); {
		case err != nil:
			c.fail("broker %d takes no certificate from upstream.login.issuer; it needs an SSL listener that trusts that issuer: %v", id, err)
		case principal == proxy.Anonymous:
			c.fail("broker %d takes a reissued certificate for %s; set ssl.client.auth=required on its listener", id, principal)
		case principal != "" && principal != expected:
			c.print("warning", "broker %d calls %q what the proxy calls %q; copy its ssl.principal.mapping.rules to authentication.principal_rules", id, principal, expected)
		default:
			c.print("ok", "broker %d trusts a reissued certificate", id)
		}
	}
}

// delegate asks each broker for the tokens of nobody, which it refuses as it would a request to make one.
func (c *clusterCheck) delegate(ctx context.Context, own *kafka.Client, nodes map[int32]string) {
	ctx, cancel := context.WithTimeout(ctx, checkStepTimeout)
	defer cancel()
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		request := &kmsg.DescribeDelegationTokenRequest{Owners: []kmsg.DescribeDelegationTokenRequestOwner{}}
		switch reply, err := request.RequestWith(ctx, own.Kafka().Broker(int(id))); {
		case err != nil:
			c.fail("broker %d does not tell of delegation tokens, which take Kafka 3.3, or 3.6 with KRaft: %v", id, err)
		case reply.ErrorCode == kerr.DelegationTokenAuthDisabled.Code:
			c.fail("broker %d has no delegation tokens; set the same delegation.token.secret.key on every broker and controller", id)
		case reply.ErrorCode != 0:
			c.fail("broker %d gives the proxy no delegation tokens; upstream.identity.sasl must be a user's own login: %v", id, kerr.ErrorForCode(reply.ErrorCode))
		case reply.Version < 3:
			c.fail("broker %d cannot make a delegation token for another principal; that takes Kafka 3.3", id)
		default:
			c.print("ok", "broker %d has delegation tokens, and lets the proxy ask for them", id)
		}
	}
}

// delegationRights needs none to describe tokens, since whoever has asked for one may do that.
func delegationRights(login *credential.Login) (acls []kafka.ACL) {
	if login.Mode == credential.LoginDelegate {
		for _, principal := range login.Principals {
			acls = append(acls, kafka.ACLs(kmsg.ACLResourceTypeUser, string(principal), kmsg.ACLOperationCreateTokens)...)
		}
	}
	return acls
}

// users logs in once with each of the credentials of map or shared. own is the proxy's principal, if that is known.
func (c *clusterCheck) users(ctx context.Context, own string) {
	upstream := &c.settings.Upstream.Credentials
	users := upstream.Login.Users
	if upstream.Login.Mode == credential.LoginShared {
		users = []credential.User{*upstream.UserFor("")}
	}
	principals, errs := make([]string, len(users)), make([]error, len(users))
	var logins errgroup.Group
	logins.SetLimit(parallelLogins)
	for i, user := range users {
		logins.Go(func() error {
			principals[i], errs[i] = diagnose.LogIn(ctx, c.settings.Upstream.Brokers[0], upstream.TLSWith(user.TLS.Certificate()), user.SASL.Login())
			return nil
		})
	}
	_ = logins.Wait() // each has its own error
	for i, user := range users {
		name := "upstream.login"
		if user.Principal != "" {
			name = fmt.Sprintf("upstream.login.users[%d], for %s,", i, user.Principal)
		}
		switch principal := principals[i]; {
		case errs[i] != nil:
			c.fail("%s cannot log in: %v", name, errs[i])
		case principal == proxy.Anonymous && user.TLS != nil:
			c.fail("%s is %s to the broker, in spite of its certificate; set ssl.client.auth=required on the listener", name, principal)
		case principal == "":
			c.print("ok", "%s logs in", name)
		case principal == own && upstream.HasIdentity():
			c.fail("%s is %s to the broker, and so is the proxy itself; give clients another user", name, principal)
		default:
			c.print("ok", "%s logs in as %s", name, principal)
		}
	}
}
