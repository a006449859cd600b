package login

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"penstock/internal/backoff"
	"penstock/internal/credential"
	"penstock/internal/renewal"
	"penstock/proxy"
)

const (
	// A broker that is this far behind has been fenced, and will catch up before it serves again.
	spreadTimeout = 30 * time.Second
	// A bootstrap address may be any broker, but one that is down must not keep clients from the others.
	unlistedWait = 5 * time.Second
)

// token is a delegation token, as a mechanism.
type token struct {
	sasl.Mechanism
	// spread has a channel by broker's address, which is closed once that broker knows the token.
	spread map[string]chan struct{}
	made   time.Time
}

func (l *Logins) delegate(ctx context.Context, upstream *credential.Upstream, principal string) (proxy.Credentials, error) {
	token, err := l.tokens.Get(ctx, principal, func(ctx context.Context) (*token, renewal.Term, error) {
		made, life, err := l.createToken(ctx, principal, &upstream.Login)
		return made, renewal.Lasting(life), err
	})
	if err != nil {
		return proxy.Credentials{}, err
	}
	return proxy.Credentials{TLS: upstream.ForwardedTLS(), SASL: token, Rejected: func() { renewal.Forget(&l.tokens, principal, token) }}, nil
}

// Authenticate waits for the broker to know the token, since it would otherwise close a connection that logs in again.
func (t *token) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	awaited, patience := slices.Collect(maps.Values(t.spread)), time.After(unlistedWait-time.Since(t.made))
	if known, listed := t.spread[address]; listed {
		awaited, patience = []chan struct{}{known}, nil
	}
waiting:
	for _, known := range awaited {
		select {
		case <-known:
		case <-patience:
			break waiting
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("the broker at %s has yet to learn of a new delegation token: %w", address, ctx.Err())
		}
	}
	return t.Mechanism.Authenticate(ctx, address)
}

// createToken asks for a token that cannot be extended, so that none outlasts a dead proxy by more than its lifetime.
func (l *Logins) createToken(ctx context.Context, principal string, config *credential.Login) (*token, time.Duration, error) {
	brokers, err := l.cluster.Discover(ctx)
	if err != nil {
		return nil, 0, err
	}
	kind, name, _ := strings.Cut(principal, ":")
	request := &kmsg.CreateDelegationTokenRequest{OwnerPrincipalType: &kind, OwnerPrincipalName: &name, MaxLifetimeMillis: config.Lifetime.Milliseconds()}
	made, err := request.RequestWith(ctx, l.cluster.Kafka())
	if err == nil {
		err = explainTokenError(kerr.ErrorForCode(made.ErrorCode), principal)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("creating a delegation token: %w", err)
	}
	l.issued.Inc()
	// Only the broker knows what it calls the proxy. And one before Kafka 3.3 knows of no owner but the requester.
	owner, requester := made.PrincipalType+":"+made.PrincipalName, made.TokenRequesterPrincipalType+":"+made.TokenRequesterPrincipalName
	if owner != principal || owner == requester || made.Version < 3 {
		_, _ = (&kmsg.ExpireDelegationTokenRequest{HMAC: made.HMAC, ExpiryPeriodMillis: -1}).RequestWith(ctx, l.cluster.Kafka()) // it was shown to nobody
		if owner == principal {
			return nil, 0, refuseOwn(principal)
		}
		return nil, 0, proxy.Refuse("the brokers cannot make a delegation token for another principal; that takes Kafka 3.3")
	}
	auth := scram.Auth{User: made.TokenID, Pass: base64.StdEncoding.EncodeToString(made.HMAC), IsToken: true}
	t := &token{Mechanism: auth.AsSha512Mechanism(), spread: map[string]chan struct{}{}, made: time.Now()}
	if config.Mechanism != t.Name() {
		t.Mechanism = auth.AsSha256Mechanism()
	}
	for node, address := range brokers {
		known := make(chan struct{})
		t.spread[address] = known
		l.cluster.Go(func(life context.Context) {
			defer close(known)
			l.awaitToken(life, node, made)
		})
	}
	return t, time.Duration(made.ExpiryTimestamp-made.IssueTimestamp) * time.Millisecond, nil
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

// awaitToken returns once a broker knows a token, or will not say.
func (l *Logins) awaitToken(ctx context.Context, node int32, made *kmsg.CreateDelegationTokenResponse) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	for range (backoff.Policy{First: 10 * time.Millisecond, Max: 250 * time.Millisecond}).Attempts(ctx) {
		request := &kmsg.DescribeDelegationTokenRequest{
			Owners: []kmsg.DescribeDelegationTokenRequestOwner{{PrincipalType: made.PrincipalType, PrincipalName: made.PrincipalName}},
		}
		known, err := request.RequestWith(ctx, l.cluster.Kafka().Broker(int(node)))
		if err == nil && (known.ErrorCode != 0 || slices.ContainsFunc(known.TokenDetails,
			func(t kmsg.DescribeDelegationTokenResponseTokenDetail) bool { return t.TokenID == made.TokenID })) {
			return
		}
	}
}
