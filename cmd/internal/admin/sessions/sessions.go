// Package sessions logs HTTP callers in to the brokers with their own Kafka credentials, and asks what they
// may do. It bounds what that costs the brokers. A Pool and a Login are safe for any goroutine; a session
// belongs to whoever holds its busy slot.
package sessions

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/proxy"
)

const (
	// loginLifetime is how long a changed password goes unnoticed.
	loginLifetime = 30 * time.Second
	// refusalLifetime keeps a caller that polls with a wrong password from using up its address's attempts.
	refusalLifetime = 2 * time.Second
	// IdleLifetime is how long an unused session can be resumed.
	IdleLifetime = time.Minute
	askTimeout   = 10 * time.Second
	maxSessions  = 1024
	loginsAtOnce = 8
)

// Deps is what a Pool is built on.
type Deps struct {
	Logger *zap.Logger
	// Config gives the settings that are in force.
	Config func() Config
	// Accepts lists the kinds of credentials by which the brokers can tell callers apart just now.
	Accepts func() []Kind
	// Identify checks a credential as far as the proxy does for a Kafka client. It gives nil for
	// what only a broker can check.
	Identify func(context.Context, Credential) (*proxy.Identity, error)
	// LogIn is proxy.Authentication's. If it is nil, a caller's own credential logs in to the broker.
	LogIn func(context.Context, proxy.Identity) (proxy.Credentials, error)
	// Dial opens an in-process connection that has none of the proxy's own credentials.
	Dial func(address string, client proxy.LocalClient) (net.Conn, error)
	// TopicOperations asks what a client may do with topics. Its answers hold until Revision ends.
	TopicOperations func(context.Context, kmsg.Requestor, []string) (map[string]int32, error)
	Revision        func() context.Context
	HasAuthorizer   func(context.Context) (bool, error)
}

// Pool has a session for each credential in use.
type Pool struct {
	deps     Deps
	salt     []byte
	slots    chan struct{}
	failures *failures
	closing  sync.WaitGroup

	mutex    sync.Mutex
	sessions map[string]*session
	closed   bool
}

// session is one credential's connections, and what the brokers last said about it.
type session struct {
	id   string
	busy chan struct{}

	// The Pool's, under its lock.
	users     int
	idleSince time.Time
	idleTimer *time.Timer
	// accepted is the login that a broker last took, or nil.
	accepted *Login

	client  *kgo.Client
	refusal error
	// expires ends the client or the refusal.
	expires time.Time
	answers answers
	// hungUp says that a broker has hung up on a login since the last verdict.
	hungUp bool
}

// New does no I/O.
func New(deps Deps) *Pool {
	return &Pool{deps: deps, salt: []byte(rand.Text()), slots: make(chan struct{}, loginsAtOnce), failures: newFailures(), sessions: map[string]*session{}}
}

// Accepts lists the kinds of credentials that LogIn takes. A nil Pool takes none.
func (p *Pool) Accepts() []Kind {
	if p == nil || !p.deps.Config().On() {
		return nil
	}
	return p.deps.Accepts()
}

// Sign gives a digest of the parts that only this process can make.
func (p *Pool) Sign(parts ...string) string {
	digest := hmac.New(sha256.New, p.salt)
	for _, part := range parts {
		_, _ = fmt.Fprintf(digest, "%d:%s", len(part), part) // a hash takes any write
	}
	return base64.RawURLEncoding.EncodeToString(digest.Sum(nil))
}

// LogIn checks a credential, with the brokers unless they have just accepted it. Its errors are problem documents.
func (p *Pool) LogIn(ctx context.Context, credential Credential, from netip.AddrPort) (*Login, error) {
	l, err := p.identify(ctx, credential, from)
	if err != nil {
		return nil, err
	}
	var accepted *Login
	err = p.use(ctx, l, func(_ context.Context, s *session) error {
		accepted = p.acceptedOf(s.id)
		return nil
	})
	if err != nil {
		return nil, err
	}
	l.mechanism = accepted.mechanism
	return l, nil
}

// Credential gives that of a session which is still there, by its Login's ID.
func (p *Pool) Credential(id string) (_ Credential, found bool) {
	if l := p.acceptedOf(id); l != nil {
		return l.credential, true
	}
	return Credential{}, false
}

func (p *Pool) acceptedOf(id string) *Login {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if s := p.sessions[id]; s != nil {
		return s.accepted
	}
	return nil
}

// use runs work on a session that is logged in. One credential has one question before the brokers at a time.
func (p *Pool) use(ctx context.Context, l *Login, work func(context.Context, *session) error) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	s := p.acquire(l.id)
	defer p.release(s)
	select {
	case s.busy <- struct{}{}:
		defer func() { <-s.busy }()
	case <-ctx.Done():
		return p.explain(l, ctx.Err())
	}
	if time.Now().After(s.expires) {
		if err := p.renew(ctx, s, l); err != nil {
			return p.explain(l, err)
		}
	}
	if s.refusal != nil {
		return s.refusal
	}
	err := work(ctx, s)
	if err != nil && ctx.Err() == nil {
		s.expires = time.Time{} // the cause may be that the login no longer works
	}
	return p.explain(l, err)
}

// renew has the brokers judge the credential again. A refusal is the session's, and no error.
func (p *Pool) renew(ctx context.Context, s *session, l *Login) error {
	before := p.acceptedOf(s.id)
	// Others' failures from the same address must not end a session that was good.
	throttled := func() error {
		if before != nil {
			return nil
		}
		return p.failures.check(l.local.Address.Addr())
	}
	if err := throttled(); err != nil {
		return err
	}
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := throttled(); err != nil {
		return err
	}
	// A caller that hangs up must not get an attempt that is not counted.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	// For credentials that have worked, a restart is the likelier cause of a first hang-up.
	client, accepted, err := l.open(ctx, before, before != nil && !s.hungUp)
	if err = asProblem(err); err != nil && !IsRefusal(err) {
		s.hungUp = s.hungUp || errors.Is(err, errHungUp)
		return err
	}
	s.hungUp = false
	lifetime := loginLifetime
	if err != nil {
		lifetime = refusalLifetime
		p.failures.add(l.local.Address.Addr())
		// The name is left out, since people type their password there.
		p.deps.Logger.Warn("refused an HTTP caller's Kafka credentials", zap.Stringer("from", l.local.Address), zap.Error(err))
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.disconnect(s)
	s.client, s.accepted, s.refusal, s.expires = client, accepted, err, time.Now().Add(lifetime)
	if accepted != nil && len(p.sessions) > maxSessions {
		p.evict()
	}
	return nil
}

func (p *Pool) acquire(id string) *session {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	s := p.sessions[id]
	if s == nil {
		s = &session{id: id, busy: make(chan struct{}, 1)}
		p.sessions[id] = s
	}
	s.users++
	return s
}

func (p *Pool) release(s *session) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	linger := IdleLifetime
	if s.accepted == nil {
		linger = time.Until(s.expires)
	}
	if linger <= 0 || p.closed {
		p.forget(s)
		return
	}
	if s.idleSince = time.Now(); s.idleTimer != nil {
		s.idleTimer.Stop()
	}
	s.idleTimer = time.AfterFunc(linger, func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if p.sessions[s.id] == s && s.users == 0 && time.Since(s.idleSince) >= linger {
			p.forget(s)
		}
	})
}

// evict forgets the good session that has been idle longest. Those in use are bounded by admin.max_connections,
// and refused ones by loginsAtOnce and their short life.
func (p *Pool) evict() {
	var oldest *session
	for _, s := range p.sessions {
		if s.users == 0 && s.accepted != nil && (oldest == nil || s.idleSince.Before(oldest.idleSince)) {
			oldest = s
		}
	}
	if oldest != nil {
		p.forget(oldest)
	}
}

// forget needs the lock, and a session that nobody uses.
func (p *Pool) forget(s *session) {
	delete(p.sessions, s.id)
	if s.idleTimer != nil {
		s.idleTimer.Stop()
	}
	p.disconnect(s)
}

func (p *Pool) disconnect(s *session) {
	if client := s.client; client != nil && p.closed {
		client.Close()
	} else if client != nil {
		p.closing.Go(client.Close)
	}
	s.client = nil
}

// Close ends the idle sessions, and the others once they are released.
func (p *Pool) Close() {
	if p == nil {
		return
	}
	p.mutex.Lock()
	for _, s := range p.sessions {
		if s.users == 0 {
			p.forget(s)
		}
	}
	p.closed = true
	p.mutex.Unlock()
	p.closing.Wait()
}
