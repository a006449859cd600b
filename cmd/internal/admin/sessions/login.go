package sessions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/internal/leased"
	"penstock/proxy"
)

const (
	scram512    = "SCRAM-SHA-512"
	scram256    = "SCRAM-SHA-256"
	plainText   = "PLAIN"
	oauthBearer = "OAUTHBEARER"

	maxPrincipalBytes = 1 << 10
)

// ErrNoSASL marks the refusal of brokers that take no SASL login at all.
var ErrNoSASL = errors.New("the brokers' listener takes no SASL login")

// errHungUp may be a refusal, or a broker that is restarting.
var errHungUp = errors.New("a broker hung up during the login")

// Login is one caller's credential, and is an api.Login. It is never changed.
type Login struct {
	pool       *Pool
	id         string
	credential Credential
	local      proxy.LocalClient
	// mechanism is empty if the proxy logs in for the caller.
	mechanism string
}

// ID is a salted digest of the credential.
func (l *Login) ID() string { return l.id }

// Principal is who the caller is to the proxy's policies.
func (l *Login) Principal() string { return l.local.Principal }

// Kind is that of the credential.
func (l *Login) Kind() Kind { return l.credential.Kind }

// Recheck fails if the credential no longer logs in as the same principal.
func (l *Login) Recheck(ctx context.Context) error {
	now, err := l.pool.LogIn(ctx, l.credential, l.local.Address)
	if err == nil && now.id != l.id {
		return refuse("the credentials now stand for another principal; connect again")
	}
	return err
}

func refuse(format string, args ...any) error {
	return api.Refuse(http.StatusUnauthorized, format, args...)
}

// IsRefusal tells a no from a failure to find out.
func IsRefusal(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && (problem.Status == http.StatusUnauthorized || problem.Status == http.StatusForbidden)
}

// asProblem words the refusal that a Kafka client would be given, and leaves any other error as it is.
func asProblem(err error) error {
	if refusal, ok := errors.AsType[*proxy.Refusal](err); ok {
		return refuse("%s", refusal.Reason)
	}
	return err
}

// explain keeps a failure's text, which may name brokers, from a caller who may be a stranger.
func (p *Pool) explain(l *Login, err error) error {
	if _, known := errors.AsType[*api.Problem](err); known || err == nil {
		return err
	}
	if !errors.Is(err, context.Canceled) {
		p.deps.Logger.Warn("cannot check an HTTP caller's Kafka credentials or rights", zap.Stringer("from", l.local.Address), zap.Error(err))
	}
	return api.Refuse(http.StatusServiceUnavailable, "your Kafka credentials and rights cannot be checked just now; try again, or see the proxy's log")
}

// identify makes the checks that need no broker.
func (p *Pool) identify(ctx context.Context, credential Credential, from netip.AddrPort) (*Login, error) {
	if !slices.Contains(p.Accepts(), credential.Kind) {
		return nil, refuse("this proxy takes no Kafka credentials of the kind %s; see admin.kafka_callers and upstream.login.mode", credential.Kind)
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	l := &Login{pool: p, credential: credential, local: proxy.LocalClient{Address: from}}
	var expires time.Time
	switch identity, err := p.deps.Identify(ctx, credential); {
	case err != nil:
		return nil, p.explain(l, asProblem(err))
	case identity != nil && p.deps.LogIn != nil:
		l.local.Principal, l.local.Identity = identity.Principal, identity
	case identity != nil:
		l.local.Principal = identity.Principal
	case credential.Kind == Token:
		l.local.Principal, expires = readClaims(string(credential.Secret))
	case credential.User == "" || credential.Secret == "" || strings.ContainsFunc(credential.User, unicode.IsControl):
		return nil, refuse("give a user name, with no control character, and a password")
	default:
		l.local.Principal = "User:" + credential.User
	}
	switch {
	case len(l.local.Principal) > maxPrincipalBytes:
		return nil, refuse("the user's name is longer than %d bytes", maxPrincipalBytes)
	case !expires.IsZero() && time.Now().After(expires):
		return nil, refuse("the token expired at %s; get another", expires.UTC().Format(time.RFC3339))
	}
	parts := []string{string(credential.Kind), l.local.Principal, string(credential.Secret)}
	for _, certificate := range credential.Chain {
		parts = append(parts, string(certificate.Raw))
	}
	l.id = p.Sign(parts...)
	return l, nil
}

// mechanisms lists those to try. A user may have a password for only one of those that the brokers offer.
func (l *Login) mechanisms(before *Login) []string {
	switch chosen := l.pool.deps.Config().Mechanism; {
	case l.local.Identity != nil:
		return []string{""}
	case l.credential.Kind == Token:
		return []string{oauthBearer}
	case chosen != "":
		return []string{chosen}
	case before != nil:
		return []string{before.mechanism}
	}
	return []string{scram512, scram256, plainText}
}

// open gives a client that a broker has accepted, and the Login with the mechanism that did it.
// Some brokers refuse by hanging up, so that counts as a refusal unless it is excused.
func (l *Login) open(ctx context.Context, before *Login, excuseHangUp bool) (*kgo.Client, *Login, error) {
	if identity := l.local.Identity; identity != nil { // a connection that is refused only closes
		if _, err := l.pool.deps.LogIn(ctx, *identity); err != nil {
			return nil, nil, err
		}
	}
	// The last versions that report the rights on the cluster, and on a group that does not exist.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Metadata.Int16(), 10)
	versions.SetMaxKeyVersion(kmsg.DescribeGroups.Int16(), 5)
	mechanisms, attempt := l.mechanisms(before), *l
	refusal := refuse("the brokers do not take %s", strings.Join(mechanisms, " or "))
	for _, attempt.mechanism = range mechanisms {
		var unanswered atomic.Bool
		client, err := attempt.connect(&unanswered, kgo.MaxVersions(versions), kgo.RequestRetries(3))
		if err != nil {
			return nil, nil, err
		}
		// A request to one broker is not repeated, and neither then is a guess.
		if _, err = brokersRequest().RequestWith(ctx, client.SeedBrokers()[0]); err == nil {
			return client, &attempt, nil
		}
		hungUp := unanswered.Load() && errors.Is(err, io.EOF)
		switch client.Close(); {
		case errors.Is(err, kerr.UnsupportedSaslMechanism):
		case errors.Is(err, kerr.IllegalSaslState):
			return nil, nil, errors.Join(refuse("%v, so these credentials mean nothing there", ErrNoSASL), ErrNoSASL)
		case hungUp && excuseHangUp:
			return nil, nil, errHungUp
		case !errors.Is(err, kerr.SaslAuthenticationFailed) && !hungUp:
			return nil, nil, fmt.Errorf("log in to a broker: %w", err)
		case l.credential.Kind == Password: // the broker's own words may quote the name
			refusal = refuse("the brokers refused this user name and password")
		default:
			refusal = refuse("the brokers refused this token")
		}
	}
	return nil, nil, refusal
}

// brokersRequest asks about no topic.
func brokersRequest() *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
}

// Connect is api.Login's.
func (l *Login) Connect(options ...kgo.Opt) (*kgo.Client, error) {
	return l.connect(new(atomic.Bool), options...)
}

func (l *Login) connect(unanswered *atomic.Bool, options ...kgo.Opt) (*kgo.Client, error) {
	own := []kgo.Opt{
		kgo.SeedBrokers(proxy.LocalBootstrap), kgo.ClientID(leased.HTTPClientID), kgo.DisableClientMetrics(),
		kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) {
			return l.pool.deps.Dial(address, l.local)
		}),
	}
	if l.mechanism != "" {
		user, secret := l.credential.User, string(l.credential.Secret)
		own = append(own, kgo.SASL(exchange{unanswered: unanswered, Mechanism: map[string]sasl.Mechanism{
			scram512:    scram.Auth{User: user, Pass: secret}.AsSha512Mechanism(),
			scram256:    scram.Auth{User: user, Pass: secret}.AsSha256Mechanism(),
			plainText:   plain.Auth{User: user, Pass: secret}.AsMechanism(),
			oauthBearer: oauth.Auth{Token: secret}.AsMechanism(),
		}[l.mechanism]}))
	}
	return kgo.NewClient(append(own, options...)...)
}

// exchange is a mechanism whose refusals can be told from failures.
type exchange struct {
	sasl.Mechanism
	session sasl.Session
	// unanswered is set from the first message until the broker's last.
	unanswered *atomic.Bool
}

func (e exchange) Authenticate(ctx context.Context, host string) (_ sasl.Session, first []byte, err error) {
	e.session, first, err = e.Mechanism.Authenticate(ctx, host)
	e.unanswered.Store(true)
	return e, first, err
}

func (e exchange) Challenge(challenge []byte) (done bool, next []byte, err error) {
	if e.Name() == oauthBearer && len(challenge) > 0 { // that is how RFC 7628 refuses
		return false, nil, kerr.SaslAuthenticationFailed
	}
	done, next, err = e.session.Challenge(challenge)
	e.unanswered.Store(!done)
	return done, next, err
}
