package proxy

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const anonymous = "User:ANONYMOUS"

func handshake(version int16, mechanism string) []byte {
	return requestFrame(1, &kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism})
}

func handshakeReply(version, code int16) []byte {
	return replyFrame(1, &kmsg.SASLHandshakeResponse{Version: version, ErrorCode: code})
}

func authenticate(token string) []byte {
	return requestFrame(2, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(token)})
}

func authenticated(code int16) []byte {
	return replyFrame(2, &kmsg.SASLAuthenticateResponse{Version: 2, ErrorCode: code})
}

func TestARequestPipelinedBehindSASLIsJudgedAsTheBrokerJudgedTheClient(t *testing.T) {
	const login = "\x00reader\x00secret"
	for name, c := range map[string]struct {
		client, broker []byte
		want           string
	}{
		"accepted":     {slices.Concat(handshake(1, "PLAIN"), authenticate(login)), slices.Concat(handshakeReply(1, 0), authenticated(0)), "User:reader"},
		"bare tokens":  {slices.Concat(handshake(0, "PLAIN"), bareFrame(login)), slices.Concat(handshakeReply(0, 0), bareFrame("")), "User:reader"},
		"bad password": {slices.Concat(handshake(1, "PLAIN"), authenticate(login)), slices.Concat(handshakeReply(1, 0), authenticated(58)), anonymous},
		"no SASL here": {slices.Concat(handshake(1, "PLAIN"), authenticate(login)), slices.Concat(handshakeReply(1, 34), authenticated(0)), anonymous},
		"no handshake": {authenticate(login), authenticated(0), anonymous},
		"v0 refused":   {handshake(0, "PLAIN"), handshakeReply(0, 33), anonymous},
		"half of SCRAM": {
			slices.Concat(handshake(1, "SCRAM-SHA-256"), authenticate("n,,n=admin,r=x")), slices.Concat(handshakeReply(1, 0), authenticated(0)), anonymous,
		},
		"unknown mechanism": {slices.Concat(handshake(1, "OTHER"), authenticate("t")), slices.Concat(handshakeReply(1, 0), authenticated(0)), "Mechanism:OTHER"},
	} {
		var got string
		r := newRig(t, on(kmsg.Heartbeat, Whole, func(c *Conn, _ *Request) Verdict {
			got = c.Principal()
			return Forward
		}))
		r.clientSends(slices.Concat(c.client, heartbeat(3, "g")))
		for reply := range slices.Chunk(c.broker, 1) {
			r.brokerSends(reply)
		}
		r.expectBrokerGot(c.client, heartbeat(3, "g"))
		r.expectClientGot(c.broker)
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnAskStaysOutOfAReauthentication(t *testing.T) {
	question, r := &kmsg.HeartbeatRequest{Version: 4}, newRig(t)
	r.clientSends(handshake(1, "PLAIN"))
	r.Resume(func() { r.Ask(question, func(kmsg.Response) {}) })
	r.brokerSends(handshakeReply(1, 0))
	r.clientSends(authenticate("\x00u\x00p"))
	r.expectBrokerGot(handshake(1, "PLAIN"), authenticate("\x00u\x00p"))
	r.brokerSends(authenticated(0))
	r.expectBrokerGot(ownRequest(question))
}

func TestTheProxysOwnAnswerIsNoSignThatAClientHasAuthenticated(t *testing.T) {
	r := newRig(t, answering())
	r.clientSends(heartbeat(1, "local"))
	r.expectClientGot(heartbeatReply(1, 99))
	if r.served {
		t.Error("the client has escaped the time limit")
	}
}

func TestBareTokensOfAnUnknownMechanismAreRefusedByName(t *testing.T) {
	r := newRig(t)
	r.clientSends(handshake(0, "GSSAPI"))
	if r.reason != reasonUnsupported || !strings.Contains(r.cause.Error(), `"GSSAPI" needs SaslHandshake v1`) {
		t.Errorf("got %v: %v", r.reason, r.cause)
	}
}

func TestAnOversizedSASLMessageIsRefusedBeforeItIsBuffered(t *testing.T) {
	token := strings.Repeat("x", 1<<20)
	for _, c := range []struct {
		version int16
		frame   []byte
	}{{0, bareFrame(token)}, {1, authenticate(token)}} {
		r := newRig(t)
		r.clientSends(handshake(c.version, "PLAIN"))
		r.brokerSends(handshakeReply(c.version, 0))
		r.clientSends(c.frame[:100_000])
		if r.reason != reasonOversized || r.memory.Used() != 0 {
			t.Errorf("v%d: got reason %q, with %d bytes held", c.version, r.reason, r.memory.Used())
		}
	}
}

func securedCluster(t *testing.T, options ...kfake.Opt) (*kfake.Cluster, kgo.Opt) {
	cluster := startCluster(t, append(options, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "writer", "hunter2"))...)
	return cluster, kgo.SASL(scram.Auth{User: "writer", Pass: "hunter2"}.AsSha256Mechanism())
}

func TestAProxyWithNoCredentialsLearnsTheBrokersFromItsClients(t *testing.T) {
	cluster, login := securedCluster(t)
	server := startServer(t, Config{Upstream: cluster.ListenAddrs()[:1], Interceptors: []Interceptor{
		on(kmsg.Produce, Early, func(c *Conn, _ *Request) Verdict {
			if c.Principal() != "User:writer" {
				t.Errorf("the principal is %s", c.Principal())
			}
			return Forward
		}),
	}})
	eventually(t, "the proxy is ready", func() bool { return server.Ready() == nil })
	if brokers := server.Brokers(); len(brokers) != 0 {
		t.Fatalf("knows %v with no credentials", brokers)
	}
	produceRange(t, newClient(t, server.Addr(), login), 0, 30)
	expectRange(t, server.Addr(), 30, login)
	for _, line := range server.logs.All() {
		if text := line.Message + " " + fieldText(line); strings.Contains(text, "hunter2") {
			t.Errorf("logged %s", text)
		}
	}
}
