package admin

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/testkit"
	"penstock/proxy"
)

// kafkaServer logs callers in to an embedded broker.
type kafkaServer struct {
	*testServer
	broker              atomic.Pointer[kfake.Cluster]
	dials               atomic.Int32
	down, hasAuthorizer atomic.Bool
}

func startKafkaServer(t *testing.T, fake *kfake.Cluster, config Config) *kafkaServer {
	s := &kafkaServer{testServer: startTestServer(t, config)}
	s.hasAuthorizer.Store(true)
	s.broker.Store(fake)
	s.deps.Kafka = sessions.New(sessions.Deps{
		Logger: s.deps.Logger, Config: func() sessions.Config { return s.config.Load().KafkaCallers },
		Accepts:  func() []sessions.Kind { return []sessions.Kind{sessions.Password, sessions.Token} },
		Identify: func(context.Context, sessions.Credential) (*proxy.Identity, error) { return nil, nil },
		Dial: func(string, proxy.LocalClient) (net.Conn, error) {
			s.dials.Add(1)
			return new(net.Dialer).DialContext(t.Context(), "tcp", s.broker.Load().ListenAddrs()[0])
		},
		TopicOperations: func(ctx context.Context, client kmsg.Requestor, topics []string) (map[string]int32, error) {
			if s.down.Load() {
				return nil, net.ErrClosed
			}
			reply, err := kafka.TopicRightsRequest(topics...).RequestWith(ctx, client)
			return kafka.EachTopicsRights(reply), err
		},
		Revision: context.Background, HasAuthorizer: func(context.Context) (bool, error) { return s.hasAuthorizer.Load(), nil },
	})
	return s
}

func startSecuredServer(t *testing.T, config Config) *kafkaServer {
	fake, _ := testkit.SecuredKafka(t)
	config.Tokens = threeTokens()
	return startKafkaServer(t, fake, config)
}

func basic(user, password string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
}

// topicRoute answers with the topics in the path that the caller sees.
func topicRoute(operation api.Operation) api.Route {
	return api.Route{Method: http.MethodGet, ACL: operation, Ticket: true, Handle: func(c *api.Call) error {
		seen := []string{}
		for topic := range strings.SplitSeq(c.Request.URL.Path[1:], "/") {
			if c.Sees(topic) {
				seen = append(seen, topic)
			}
		}
		return c.Answer(seen)
	}}
}

func TestARouteThatStatesNoACLIsClosedEvenToKafkasSuperUser(t *testing.T) {
	s := startSecuredServer(t, Config{})
	for _, operation := range []string{"GET /v1/things", "GET /v1/things/mine/watch", "DELETE /v1/things/mine"} {
		s.expect(403, "for admin.tokens alone", operation, "", basic("admin", "admin")...)
	}
	byToken := s.with(api.Route{Method: http.MethodGet, ACL: api.Read, Handle: func(c *api.Call) error {
		return c.Answer([]bool{c.Caller.Admin, c.Caller.Covers("mine"), c.Caller.CoversPattern("*"), c.Caller.CoversAll(), c.Sees("mine")})
	}})
	byToken.expect(200, "[false,false,false,false,true]", "GET /", "", basic("admin", "admin")...)
}

func TestCallsWithOnePasswordShareOneLogin(t *testing.T) {
	s := startSecuredServer(t, Config{KafkaCallers: sessions.Config{Mechanism: "plain"}})
	route := s.with(topicRoute(api.Read))
	var calls sync.WaitGroup
	for range 50 {
		calls.Go(func() { route.expect(200, `["theirs"]`, "GET /mine/theirs/hidden", "", basic("limited", "secret")...) })
	}
	if calls.Wait(); s.dials.Load() > 2 { // the seed, and the same broker by its id
		t.Errorf("50 calls made %d connections", s.dials.Load())
	}
	route.expect(401, "refused this user name and password", "GET /theirs", "", basic("limited", "secre")...)
}

func TestFailedLoginsAreLimitedAndSpareThoseWhoAreIn(t *testing.T) {
	s := startSecuredServer(t, Config{})
	s.expect(200, "User:limited", "GET /v1/whoami", "", basic("limited", "secret")...)
	guesses := 0
	testkit.Eventually(t, "a guess to be refused unheard", func() bool {
		guesses++
		before := s.dials.Load()
		return s.open("GET /v1/whoami", "", basic("limited", fmt.Sprint("guess-", guesses))...).StatusCode == http.StatusTooManyRequests && s.dials.Load() == before
	})
	s.expect(200, "User:limited", "GET /v1/whoami", "", basic("limited", "secret")...)
	if logged := fmt.Sprint(s.logs.All()); guesses <= 10 || strings.Contains(logged, "guess-") {
		t.Errorf("after %d guesses the log has %s", guesses, logged)
	}
}

func TestAChangedPasswordIsRefusedWhenTheBrokerHangsUpOnItTwice(t *testing.T) {
	s := startSecuredServer(t, Config{})
	route, limited := s.with(topicRoute(api.Read)), basic("limited", "secret")
	// The embedded broker refuses by hanging up.
	before, after := s.broker.Load(), testkit.Kafka(t, kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "limited", "changed"))
	s.down.Store(true) // a question that fails has the next call log in again
	for range 2 {
		s.broker.Store(before)
		s.expect(200, "expires", "POST /v1/tickets", "", limited...)
		route.expect(503, "cannot be checked just now", "GET /theirs", "", limited...)
		s.broker.Store(after)
		s.expect(503, "cannot be checked just now", "POST /v1/tickets", "", limited...)
	}
	s.expect(401, "refused this user name and password", "POST /v1/tickets", "", limited...)
}

func TestSomeCredentialsNeverReachABroker(t *testing.T) {
	s := startSecuredServer(t, Config{})
	header, _ := s.expect(401, `"accepts":["token","password","oidc"]`, "GET /v1/whoami", "")
	if challenge := header.Get("WWW-Authenticate"); strings.Contains(challenge, "Basic") {
		t.Errorf("a browser would ask for a password: %s", challenge)
	}
	s.expect(401, "not one of this proxy's admin.tokens", "GET /v1/whoami", adminToken+"x")
	s.expect(401, "the token expired at 2023", "GET /v1/whoami", "eyJhbGciOiJub25lIn0."+base64.RawURLEncoding.EncodeToString([]byte(`{"exp":1700000000}`))+".")
	s.expect(401, "in base64", "GET /v1/whoami", "", "Authorization", "Basic limited:secret")
	s.expect(401, "control character", "GET /v1/whoami", "", basic("admin\x00limited", "secret")...)

	for _, authorization := range []string{basic("limited", "secret")[1], "Bearer eyJhbGciOiJub25lIn0.e30."} {
		afar, answer := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/theirs", nil), httptest.NewRecorder()
		afar.Header.Set("Authorization", authorization)
		s.handler(topicRoute(api.Read))(answer, afar)
		if body := answer.Body.String(); !strings.Contains(body, "not taken over plain HTTP") || !strings.Contains(body, `"accepts":["token"]`) {
			t.Errorf("%s from %s got %s", authorization, afar.RemoteAddr, body)
		}
	}

	off := *s.config.Load()
	off.KafkaCallers.Enabled = new(false)
	s.Configure(off)
	s.expect(401, "a token is required", "GET /v1/whoami", "", basic("limited", "secret")...)
	if s.dials.Load() != 0 {
		t.Errorf("%d connections were made", s.dials.Load())
	}
}

func TestAListIsNotCutShortWhenTheBrokerCannotBeAsked(t *testing.T) {
	s := startSecuredServer(t, Config{})
	s.down.Store(true)
	s.with(topicRoute(api.Read)).expect(503, "cannot be checked just now", "GET /theirs", "", basic("limited", "secret")...)
}

func TestWithNoAuthorizerOnlyOperatorsMayAlter(t *testing.T) {
	s := startSecuredServer(t, Config{})
	s.hasAuthorizer.Store(false)
	alter, admin := s.with(topicRoute(api.Alter)), basic("admin", "admin")
	s.with(topicRoute(api.Write)).expect(200, `["mine"]`, "GET /mine", "", admin...)
	alter.expect(200, "[]", "GET /mine", "", admin...)
	listed := *s.config.Load()
	listed.KafkaCallers.Operators = []setting.Pattern{"User:*"}
	s.Configure(listed)
	alter.expect(200, `["mine"]`, "GET /mine", "", admin...)
	alter.expect(200, "[]", "GET /mine", "", basic("limited", "secret")...)
}

func TestATicketForAPasswordIsGoodOnlyAsItWasGiven(t *testing.T) {
	s := startSecuredServer(t, Config{})
	_, body := s.expect(200, "expires", "POST /v1/tickets", "", basic("limited", "secret")...)
	ticket, route := gjson.Get(body, "ticket").Str, s.with(topicRoute(api.Read))
	route.expect(200, `["theirs"]`, "GET /theirs/hidden?ticket="+ticket, "")
	s.expect(401, "a token is required", "POST /v1/tickets?ticket="+ticket, "")
	parts := strings.Split(ticket, ".")
	route.expect(401, "has expired", "GET /theirs?ticket="+s.sessionTicket(parts[1], "1700000000"), "")
	parts[2] += "0"
	route.expect(401, "only on the proxy that gave it", "GET /theirs?ticket="+strings.Join(parts, "."), "")
	startSecuredServer(t, Config{}).with(topicRoute(api.Read)).expect(401, "only on the proxy that gave it", "GET /theirs?ticket="+ticket, "")
}

func TestOtherMachinesNeedNoTokenOnlyOverTLSAndAreNeverAdmins(t *testing.T) {
	config := Config{Listen: "0.0.0.0:19080"}
	if config.Validate() == nil {
		t.Error("it was accepted without TLS")
	}
	if config.ServeTLS(); config.Validate() != nil || !config.Locked() {
		t.Errorf("with TLS: %v, locked %v", config.Validate(), config.Locked())
	}
}
