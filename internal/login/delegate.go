package login

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"penstock/internal/backoff"
	"penstock/internal/credential"
	"penstock/proxy"
)

// A broker that has no token after this long is about to be fenced, and must not keep clients from the others.
const spreadTimeout = 5 * time.Second

func (l *Logins) delegate(ctx context.Context, upstream *credential.Upstream, principal string) (proxy.Credentials, error) {
	token, err := l.tokens.get(ctx, principal, func(ctx context.Context) (*scram.Auth, time.Duration, error) {
		return l.createToken(ctx, principal, upstream.Login.Lifetime)
	})
	if err != nil {
		return proxy.Credentials{}, err
	}
	credentials := proxy.Credentials{TLS: upstream.ForwardedTLS(), SASL: token.AsSha512Mechanism(), Rejected: func() { l.tokens.forget(principal, token) }}
	if upstream.Login.Mechanism != credentials.SASL.Name() {
		credentials.SASL = token.AsSha256Mechanism()
	}
	return credentials, nil
}

// createToken asks for a token that cannot be extended, so that none outlasts a dead proxy by more than its lifetime.
func (l *Logins) createToken(ctx context.Context, principal string, lifetime time.Duration) (*scram.Auth, time.Duration, error) {
	kind, name, _ := strings.Cut(principal, ":")
	request := &kmsg.CreateDelegationTokenRequest{OwnerPrincipalType: &kind, OwnerPrincipalName: &name, MaxLifetimeMillis: lifetime.Milliseconds()}
	token, err := request.RequestWith(ctx, l.cluster.Kafka())
	if err == nil {
		err = explainTokenError(kerr.ErrorForCode(token.ErrorCode), principal)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("creating a delegation token: %w", err)
	}
	l.issued.Inc()
	// Only the broker knows what it calls the proxy. And one before Kafka 3.3 knows of no owner but the requester.
	owner, requester := token.PrincipalType+":"+token.PrincipalName, token.TokenRequesterPrincipalType+":"+token.TokenRequesterPrincipalName
	if owner != principal || owner == requester || token.Version < 3 {
		_, _ = (&kmsg.ExpireDelegationTokenRequest{HMAC: token.HMAC, ExpiryPeriodMillis: -1}).RequestWith(ctx, l.cluster.Kafka()) // it was shown to nobody
		if owner == principal {
			return nil, 0, refuseOwn(principal)
		}
		return nil, 0, proxy.Refuse("the brokers cannot make a delegation token for another principal; that takes Kafka 3.3")
	}
	l.awaitToken(ctx, token)
	life := time.Duration(token.ExpiryTimestamp-token.IssueTimestamp) * time.Millisecond
	return &scram.Auth{User: token.TokenID, Pass: base64.StdEncoding.EncodeToString(token.HMAC), IsToken: true}, life, nil
}

func explainTokenError(err error, principal string) error {
	switch {
	case errors.Is(err, kerr.DelegationTokenAuthorizationFailed):
		return proxy.Refuse("the proxy's identity lacks CreateTokens on %s; 'penstock check --connect' prints the ACL", principal)
	case errors.Is(err, kerr.DelegationTokenAuthDisabled):
		return proxy.Refuse("the cluster has no delegation tokens; its brokers and controllers need delegation.token.secret.key")
	case errors.Is(err, kerr.DelegationTokenRequestNotAllowed):
		return proxy.Refuse("the proxy's identity may not ask for delegation tokens; it needs a SASL login that is not itself a token")
	}
	return err
}

// awaitToken returns once the brokers know a token. One that does not would close a connection that logs in again with it.
func (l *Logins) awaitToken(ctx context.Context, token *kmsg.CreateDelegationTokenResponse) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	brokers, _ := l.cluster.Discover(ctx) // the login will tell
	var asking sync.WaitGroup
	for node := range brokers {
		asking.Go(func() {
			for range (backoff.Policy{First: 10 * time.Millisecond, Max: 200 * time.Millisecond}).Attempts(ctx) {
				request := &kmsg.DescribeDelegationTokenRequest{
					Owners: []kmsg.DescribeDelegationTokenRequestOwner{{PrincipalType: token.PrincipalType, PrincipalName: token.PrincipalName}},
				}
				known, err := request.RequestWith(ctx, l.cluster.Kafka().Broker(int(node)))
				if err != nil || known.ErrorCode != 0 || slices.ContainsFunc(known.TokenDetails,
					func(t kmsg.DescribeDelegationTokenResponseTokenDetail) bool { return t.TokenID == token.TokenID }) {
					return
				}
			}
		})
	}
	asking.Wait()
}
