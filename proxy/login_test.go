package proxy

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"penstock/wire"
)

// loginStage logs in with PLAIN under the client's principal. A token is its holder's name, and lasts an hour.
type loginStage struct {
	stage
	failure   *atomic.Pointer[error] // of LogIn and of Check
	rejection *atomic.Int64
}

func newLoginStage(t *testing.T, tokens bool, interceptors ...Interceptor) loginStage {
	t.Parallel()
	s := loginStage{failure: new(atomic.Pointer[error]), rejection: new(atomic.Int64)}
	s.fail(nil)
	check := func() error { return *s.failure.Load() }
	config := Config{Interceptors: append(interceptors, identifying())}
	config.Authentication.LogIn = func(_ context.Context, client Identity) (Credentials, error) {
		credentials := Credentials{SASL: plain.Auth{User: client.Principal, Pass: "secret"}.AsMechanism(), Check: check}
		if client.Principal == "User:cached" {
			credentials.Rejected = func() { s.rejection.Add(1) }
		}
		return credentials, check()
	}
	if tokens {
		config.Authentication.Token = nameInToken
	}
	s.stage = newStage(t, false, config)
	return s
}

func nameInToken(_ context.Context, token string) (Identity, error) {
	switch token {
	case "forged":
		return Identity{}, Refuse("the signature is wrong")
	case "unknowable":
		return Identity{}, errors.New("the issuer is down")
	}
	return Identity{Principal: "User:" + token, Expires: time.Now().Add(time.Hour)}, nil
}

func (s loginStage) fail(err error) { s.failure.Store(&err) }

// age moves the deadlines of every connection nearer, and returns once the loops have done so.
func (s loginStage) age(by time.Duration) {
	s.forEachLink(func(l *link) {
		for _, deadline := range []*time.Duration{&l.conn.login.renewAt, &l.conn.login.holdAt, &l.conn.login.ends, &l.conn.login.tokenEnds} {
			if *deadline != 0 {
				*deadline -= by
			}
		}
		l.conn.login.pausedUntil = 0
	})
	_, err := s.Clients(deadline(s.t))
	must(s.t, err)
}

// awaitLogin is for a stage with one connection.
func (s loginStage) awaitLogin(what string, holds func(*login) bool) {
	s.t.Helper()
	eventually(s.t, what, func() bool {
		held := make(chan bool)
		s.forEachLink(func(l *link) { held <- holds(l.conn.login) })
		return <-held
	})
}

func bearer(token string) []byte {
	return requestFrame(2, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")})
}

func (p peer) expectHandshake() {
	p.t.Helper()
	p.expect(ownRequest(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}))
}

// finishLogin plays the broker from the reply to the handshake on.
func (p peer) finishLogin(principal string, code int16, lifetime time.Duration) {
	p.t.Helper()
	p.send(replyFrame(ownCorrelationID, &kmsg.SASLHandshakeResponse{Version: 1}))
	p.expect(ownRequest(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + principal + "\x00secret")}))
	p.send(replyFrame(ownCorrelationID, &kmsg.SASLAuthenticateResponse{Version: 1, ErrorCode: code, SessionLifetimeMillis: lifetime.Milliseconds()}))
}

func receive[T kmsg.Response](p peer, request kmsg.Request) T {
	p.t.Helper()
	frame, err := p.readFrame()
	must(p.t, err)
	return decodeReply(p.t, frame, request).(T)
}

func (p peer) offerToken(token string) {
	p.t.Helper()
	p.send(requestFrame(1, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: bearerMechanism}), bearer(token))
	if reply := receive[*kmsg.SASLHandshakeResponse](p, &kmsg.SASLHandshakeRequest{Version: 1}); reply.ErrorCode != 0 {
		p.t.Fatalf("the handshake got %+v", reply)
	}
}

func (p peer) authentication() *kmsg.SASLAuthenticateResponse {
	p.t.Helper()
	return receive[*kmsg.SASLAuthenticateResponse](p, &kmsg.SASLAuthenticateRequest{Version: 1})
}

func (p peer) expectRefusal(reason string) {
	p.t.Helper()
	if reply := p.authentication(); reply.ErrorCode != kerr.SaslAuthenticationFailed.Code || !strings.Contains(*reply.ErrorMessage, reason) {
		p.t.Fatalf("got %+v, want a refusal for %q", reply, reason)
	}
	p.expectEnd()
}

func (p peer) expectReset() {
	p.t.Helper()
	if frame, err := p.readFrame(); !errors.Is(err, syscall.ECONNRESET) {
		p.t.Fatalf("got %q and %v, want a reset", frame, err)
	}
}

// loggedIn returns the two ends of a connection of a client with no credentials.
func (s loginStage) loggedIn(lifetime time.Duration) (client, broker peer) {
	s.t.Helper()
	client = s.connect()
	client.send(heartbeat(0, "g"))
	broker = s.broker.accept()
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, lifetime)
	broker.expect(heartbeat(0, "g"))
	broker.send(heartbeatReply(0, 0))
	client.expect(heartbeatReply(0, 0))
	return client, broker
}

func (s loginStage) withToken(name string) (client, broker peer) {
	s.t.Helper()
	client = s.connect()
	client.offerToken(name)
	broker = s.broker.accept()
	broker.expectHandshake()
	broker.finishLogin("User:"+name, 0, 0)
	if reply := client.authentication(); reply.ErrorCode != 0 || reply.SessionLifetimeMillis < 3_500_000 || reply.SessionLifetimeMillis > 3_600_000 {
		s.t.Fatalf("the login got %+v", reply)
	}
	return client, broker
}

func TestATokensHolderIsLoggedInAndMayLogInAgainOnlyAsItself(t *testing.T) {
	s := newLoginStage(t, true)
	client, broker := s.withToken("ann")
	if principal, _ := client.whoAmI(); principal != "User:ann" {
		t.Errorf("the principal is %s", principal)
	}
	s.age(2 * time.Hour)
	client.offerToken("ann")
	if reply := client.authentication(); reply.ErrorCode != 0 {
		t.Fatalf("the second login got %+v", reply)
	}
	expectRelaying(client, broker)
	client.offerToken("bob")
	client.expectRefusal("cannot log in again as User:bob")
	broker.expectEnd()
}

func TestARequestAfterItsTokensExpiryEndsTheConnection(t *testing.T) {
	s := newLoginStage(t, true)
	client, broker := s.withToken("ann")
	s.age(2 * time.Hour)
	client.send(heartbeat(1, "g"))
	broker.expectEnd()
	client.expectEnd()
	must(t, errors.Join(client.Close(), broker.Close()))
	s.expectClose(t, reasonSessionExpired, "has expired")
}

func TestAClientIsToldOfSuccessOnlyOnceTheBrokerHasAccepted(t *testing.T) {
	s := newLoginStage(t, true)
	answer := func(name string, codes ...int16) peer {
		client := s.connect()
		client.offerToken(name)
		for _, code := range codes {
			broker := s.broker.accept()
			broker.expectHandshake()
			broker.finishLogin("User:"+name, code, 0)
		}
		return client
	}
	refused := kerr.SaslAuthenticationFailed.Code
	answer("ann", refused).expectRefusal("the broker refused the proxy's login")
	if reply := answer("cached", refused, 0).authentication(); reply.ErrorCode != 0 || s.rejection.Load() != 1 {
		t.Errorf("after %d rejections, the login got %+v", s.rejection.Load(), reply)
	}
	answer("cached", slices.Repeat([]int16{refused}, maxRejections+1)...).expectReset()
}

func TestOnlyARefusalIsAnAuthenticationError(t *testing.T) {
	s := newLoginStage(t, true)
	offer := func(token string) peer {
		client := s.connect()
		client.offerToken(token)
		return client
	}
	offer("forged").expectRefusal("the signature is wrong")
	offer("").expectRefusal("no bearer token")
	offer("unknowable").expectReset()
	s.fail(Refuse("not on the list"))
	offer("ann").expectRefusal("not on the list")
	s.fail(errors.New("no token just now"))
	offer("ann").expectReset()
	if len(s.broker.forwarded) > 0 {
		t.Error("a broker was asked")
	}
}

func TestNothingOfAClientsReachesABrokerBeforeItsLogin(t *testing.T) {
	s := newLoginStage(t, true)
	versions := &kmsg.ApiVersionsRequest{Version: 4, ClientSoftwareName: "a", ClientSoftwareVersion: "1"}
	for name, frames := range map[string][][]byte{
		"no login":        {heartbeat(1, "g")},
		"no handshake":    {bearer("ann"), heartbeat(1, "g")},
		"other mechanism": {handshake(1, "PLAIN"), authenticate("\x00ann\x00secret"), heartbeat(1, "g")},
		"half a login":    {handshake(1, bearerMechanism), heartbeat(1, "g")},
		"two handshakes":  {handshake(1, bearerMechanism), handshake(1, bearerMechanism), bearer("ann")},
	} {
		client := s.connect()
		client.send(requestFrame(1, versions))
		if reply := receive[*kmsg.ApiVersionsResponse](client, versions); reply.ErrorCode != 0 {
			t.Fatalf("%s: ApiVersions got %+v", name, reply)
		}
		client.send(frames...)
		var err error
		for err == nil {
			_, err = client.readFrame()
		}
		if !errors.Is(err, io.EOF) || len(s.broker.forwarded) > 0 {
			t.Errorf("%s: ended with %v, and %d connections reached the broker", name, err, len(s.broker.forwarded))
		}
	}
}

func TestABareTokenLogsInToo(t *testing.T) {
	s := newLoginStage(t, true)
	client := s.connect()
	client.send(handshake(0, bearerMechanism), bareFrame("n,,\x01auth=Bearer ann\x01\x01"))
	receive[*kmsg.SASLHandshakeResponse](client, new(kmsg.SASLHandshakeRequest))
	broker := s.broker.accept()
	broker.expectHandshake()
	broker.finishLogin("User:ann", 0, 0)
	client.expect(make([]byte, wire.SizeBytes))
	expectRelaying(client, broker)
}

func TestAClientCanNeitherUseDelegationTokensNorLogInAtTheBroker(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(0)
	for key := kmsg.CreateDelegationToken; key <= kmsg.DescribeDelegationToken; key++ {
		request := key.Request()
		request.SetVersion(2)
		client.send(requestFrame(1, request))
		frame, err := client.readFrame()
		must(t, err)
		if code := frame[9:11]; code[0] != 0 || int16(code[1]) != kerr.DelegationTokenRequestNotAllowed.Code {
			t.Errorf("%s got %q", key.Name(), frame)
		}
	}
	client.send(handshake(1, "PLAIN"))
	if reply := receive[*kmsg.SASLHandshakeResponse](client, &kmsg.SASLHandshakeRequest{Version: 1}); reply.ErrorCode != kerr.IllegalSaslState.Code {
		t.Errorf("a handshake got %+v", reply)
	}
	broker.expectEnd()
}

func TestALateRequestWaitsForTheRenewalAndKeepsItsOrder(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(time.Hour)
	client.send(produce(1, 1, 10))
	broker.expect(produce(1, 1, 10))
	s.age(time.Hour)
	later := [][]byte{produce(2, 0, 300_000), produce(3, 1, 10)}
	sent := inBackground(t, func() error { _, err := client.Write(append(later[0], later[1]...)); return err })
	broker.expectHandshake()
	broker.send(produceReply(1))
	client.expect(produceReply(1))
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(produce(2, 0, 300_000), produce(3, 1, 10))
	sent()
	broker.send(produceReply(3))
	client.expect(produceReply(3))
}

func TestARenewalStaysOutOfAFrameAndHoldsTheProxysOwnRequests(t *testing.T) {
	conns := make(chan *Conn, 1)
	s := newLoginStage(t, false, on(kmsg.Produce, Early, func(c *Conn, _ *Request) Verdict { conns <- c; return Forward }))
	client, broker := s.loggedIn(time.Hour)
	s.age(40 * time.Minute)
	frame := produce(1, 0, 5000)
	client.send(frame[:2000])
	broker.expect(frame[:2000])
	c := <-conns
	s.awaitLogin("the handshake is ready", func(g *login) bool { return g.exchanging })
	own := &kmsg.HeartbeatRequest{Version: 4, Group: "own"}
	c.Resume(func() { c.Ask(own, func(kmsg.Response) {}) })
	client.send(frame[2000:], heartbeat(2, "g"))
	broker.expect(frame[2000:])
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(ownRequest(own), heartbeat(2, "g"))
}

func TestARequestThatAnInterceptorHeldPastTheSessionsEndWaitsForARenewal(t *testing.T) {
	conns, free := make(chan *Conn, 1), new(atomic.Bool)
	s := newLoginStage(t, false, on(kmsg.Produce, Whole, func(c *Conn, _ *Request) Verdict {
		if free.Load() {
			return Forward
		}
		conns <- c
		return Park
	}))
	client, broker := s.loggedIn(time.Hour)
	client.send(produce(1, 1, 10))
	c := <-conns
	s.age(time.Hour)
	free.Store(true)
	c.Resume(nil)
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(produce(1, 1, 10))
}

func TestNoRequestQueuesAtTheBrokerBehindOneThatMayOutlastTheSession(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(5 * time.Minute)
	join := &kmsg.JoinGroupRequest{Version: 5}
	client.send(requestFrame(1, join), heartbeat(2, "g"))
	broker.expect(requestFrame(1, join))
	s.age(5 * time.Minute)
	broker.send(replyFrame(1, join.ResponseKind()))
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(heartbeat(2, "g"))
}

func TestNoRequestQueuesBehindASlowOneOfTheProxysOwn(t *testing.T) {
	own := &kmsg.JoinGroupRequest{Version: 5}
	var once sync.Once
	s := newLoginStage(t, false, on(kmsg.Produce, Whole, func(c *Conn, _ *Request) Verdict {
		once.Do(func() { c.Ask(own, func(kmsg.Response) {}) })
		return Forward
	}))
	client, broker := s.loggedIn(5 * time.Minute)
	client.send(produce(1, 1, 10))
	broker.expect(ownRequest(own))
	s.age(5 * time.Minute)
	broker.send(replyFrame(ownCorrelationID, own.ResponseKind()))
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(produce(1, 1, 10))
}

func TestASecondLoginIsNotTimedWhileItsAnswerIsBehindASlowReply(t *testing.T) {
	s := newLoginStage(t, true)
	client, broker := s.withToken("ann")
	join := &kmsg.JoinGroupRequest{Version: 5}
	client.send(requestFrame(1, join), handshake(1, bearerMechanism))
	broker.expect(requestFrame(1, join))
	s.awaitLogin("the handshake has come", func(g *login) bool { return g.handshaken })
	outwait := func() {
		s.forEachLink(func(l *link) { l.sweep(s.config.Limits.AuthTimeout, &s.config.Limits, false) })
		s.age(0)
	}
	outwait()
	broker.send(replyFrame(1, join.ResponseKind()))
	client.expect(replyFrame(1, join.ResponseKind()))
	receive[*kmsg.SASLHandshakeResponse](client, &kmsg.SASLHandshakeRequest{Version: 1})
	client.send(bearer("ann"))
	if reply := client.authentication(); reply.ErrorCode != 0 {
		t.Fatalf("the second login got %+v", reply)
	}
	client.send(handshake(1, bearerMechanism))
	receive[*kmsg.SASLHandshakeResponse](client, &kmsg.SASLHandshakeRequest{Version: 1})
	outwait()
	client.expectEnd()
}

func TestARenewalIsPreparedAfreshIfASlowRequestGotAheadOfIt(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(time.Hour)
	s.age(40 * time.Minute)
	join := &kmsg.JoinGroupRequest{Version: 5}
	client.send(requestFrame(1, join))
	broker.expect(requestFrame(1, join))
	s.awaitLogin("the renewal has given way", func(g *login) bool { return g.urgent && !g.exchanging })
	broker.send(replyFrame(1, join.ResponseKind()))
	client.send(requestFrame(2, join))
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(requestFrame(2, join))
}

func TestASessionThatIsOverAsItBeginsIsRenewedBeforeAnyRequest(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(time.Hour)
	s.age(time.Hour)
	client.send(heartbeat(1, "g"))
	for _, lifetime := range []time.Duration{0, time.Hour} {
		broker.expectHandshake()
		broker.finishLogin(Anonymous, 0, lifetime)
	}
	broker.expect(heartbeat(1, "g"))
}

func TestRequestsFlowWhileARenewalCannotBePreparedAndWaitOnlyAtTheEnd(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(time.Hour)
	s.fail(errors.New("the issuer is down"))
	s.age(40 * time.Minute)
	expectRelaying(client, broker)
	s.expectLog(t, "cannot renew a login", "the issuer is down")
	expectRelaying(client, broker)
	s.age(20 * time.Minute)
	client.send(produce(1, 0, 10))
	s.fail(nil)
	broker.expectHandshake()
	broker.finishLogin(Anonymous, 0, time.Hour)
	broker.expect(produce(1, 0, 10))
}

func TestReauthorizeEndsOnlyAConnectionThatIsNowRefusedAndAfterItsReplies(t *testing.T) {
	s := newLoginStage(t, false)
	client, broker := s.loggedIn(0)
	s.Reauthorize()
	s.age(0)
	client.send(heartbeat(1, "g"))
	broker.expect(heartbeat(1, "g"))
	s.fail(Refuse("no longer listed"))
	s.Reauthorize()
	s.age(0)
	client.send(heartbeat(2, "g"))
	broker.send(heartbeatReply(1, 0))
	client.expect(heartbeatReply(1, 0))
	client.expectEnd()
	broker.expectEnd()
}

func TestATokenThatPassesThroughIsCheckedFirst(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Authentication: Authentication{Token: nameInToken}, Interceptors: []Interceptor{identifying()}})
	offer := func(token string) (client, broker peer) {
		client = s.connect()
		client.send(handshake(1, bearerMechanism), bearer(token))
		broker = s.broker.accept()
		broker.expect(handshake(1, bearerMechanism))
		broker.send(handshakeReply(1, 0))
		client.expect(handshakeReply(1, 0))
		return client, broker
	}
	client, broker := offer("ann")
	broker.expect(bearer("ann"))
	broker.send(replyFrame(2, &kmsg.SASLAuthenticateResponse{Version: 1}))
	client.authentication()
	if principal, _ := client.whoAmI(); principal != "User:ann" {
		t.Errorf("the principal is %s, and not the one that the check gave", principal)
	}
	client, broker = offer("forged")
	client.expectRefusal("the signature is wrong")
	broker.expectEnd()

	client = s.connect()
	client.send(heartbeat(1, "g"))
	client.expectEnd()
	must(t, client.Close())
	s.expectClose(t, reasonSASLRequired, "authentication.oidc requires")
}
