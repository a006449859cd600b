//go:build kafka

package e2e

import (
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
)

// expectEnded fails unless an error is that of a connection that the proxy has closed.
func expectEnded(t *testing.T, what string, err error) {
	t.Helper()
	if _, answered := errors.AsType[*kerr.Error](err); err == nil || answered || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s got %v, and the connection should have ended", what, err)
	}
}

// expectRefused has a client write. The log must give the reason, and so must the answer to a token.
func (r *loginRig) expectRefused(who string, conn client.Conn, topic, reason string) {
	r.t.Helper()
	logged := len(r.proxy.Logs())
	w := r.DialWith(conn, r.proxy.BrokerAddr(1))
	if conn.SASL != nil {
		if err := r.logIn(w, conn.SASL); !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.Contains(err.Error(), reason) {
			r.t.Errorf("%s was told %v, want a refusal with %q", who, err, reason)
		}
	}
	err := writeOn(w, topic, who)
	if expectEnded(r.t, "the write of "+who, err); err != nil {
		r.Until("the log to say of "+who+": "+reason, func() bool { return strings.Contains(r.proxy.Logs()[logged:], reason) })
	}
}

// Each of them has every right at the brokers.
func TestAPrincipalThatTheConfigDoesNotNameIsRefused(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate, mapSCRAM}, func(t *testing.T, r *loginRig) {
		ann, topic, reason := r.trusted("ann", byToken), r.topicOnFirst("events"), "upstream.login.users"
		if r.mode != "map" {
			r.config.Login["principals"], reason = []string{"User:" + ann.principal}, "upstream.login.principals"
		}
		r.start()
		for _, name := range []string{r.Name("bob"), r.Name("ann") + "2", r.Name("Ann")} {
			r.GrantAll(name)
			r.GrantAll("CN=" + name)
			for _, how := range proofs {
				r.expectRefused(name+" by "+string(how), r.showing(how, name), topic, reason)
			}
		}
		harness.Must(t, writeOn(r.wire(ann.proxied), topic, "ann"))
		r.expectStored(topic, "ann")
		if refused := r.proxy.Metric("penstock_logins_total", `result="refused"`); refused != 6 {
			t.Errorf("%v refusals were counted", refused)
		}
		r.expectNoSecrets(ann)
	})
}

// ANONYMOUS is a super user of this cluster.
func TestNoListLetsAClientBeTheProxyOrAnonymous(t *testing.T) {
	eachMode(t, []loginMode{reissue, reissueByRules, delegate}, func(t *testing.T, r *loginRig) {
		own, anonymous := "for the proxy itself", "has no name"
		r.config.Login["principals"] = []string{"User:*"}
		ann, topic, name := r.trusted("ann", byToken), r.topicOnFirst("events"), r.Name("penstock")
		switch r.loginMode {
		case delegate:
			r.config.Authentication["principal_rules"] = []string{harness.PrincipalRule}
		case reissue: // The brokers have rules that the proxy has not been told of.
			r.config.Upstream["brokers"], anonymous = strings.Split(r.Brokers(harness.MappedListener), ","), "for an anonymous client"
			r.GrantAll(r.Name("ann"))
		}
		r.start()
		subject := func(parts ...[]pki.Attribute) client.Conn {
			return r.WithCertificate(r.proxy.Addr, r.IssueTo(t, pki.Subject(t, parts...)))
		}
		r.expectRefused("its token", r.showing(byToken, name), topic, own)
		for _, tag := range []int{asn1.TagUTF8String, asn1.TagPrintableString, asn1.TagIA5String, asn1.TagT61String} {
			r.expectRefused("its subject in another string type", subject(subjectPart(oidCN, tag, name)), topic, own)
		}
		r.expectRefused("a subject that rules map to it", subject(utf8Part(oidOU, "other"), utf8Part(oidCN, name)), topic, own)
		for _, how := range proofs {
			r.expectRefused("ANONYMOUS by "+string(how), r.showing(how, "ANONYMOUS"), topic, anonymous)
		}
		expectEnded(t, "a client with no proof", writeOn(r.wire(r.WithSASL(r.proxy.Addr, nil)), topic, "nobody"))
		harness.Must(t, writeOn(r.wire(ann.proxied), topic, "ann"))
		r.expectStored(topic, "ann")
	})
}

// A comma in a token's subject must not begin another part of the certificate's.
func TestATokensSubjectCannotSpellAnotherPrincipal(t *testing.T) {
	r := newLoginRig(t, suite.BeginSecured(t), reissue)
	name, topic := r.Name("ann")+",OU=admins", r.topicOnFirst("events")
	r.GrantAll("CN=" + name)
	conn := r.showing(byToken, name)
	r.start()
	if err := writeOn(r.wire(conn), topic, "ann"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("the write got %v", err)
	}
}

func TestAClientCanDoNothingWithDelegationTokens(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate, mapSCRAM, sharedSCRAM}, func(t *testing.T, r *loginRig) {
		ann, topic := r.trusted("ann", byCertificate), r.topicOnFirst("events")
		r.start()
		w := r.wire(ann.proxied)
		harness.Must(t, writeOn(w, topic, "before"))
		token, err := kadm.NewClient(r.Franz(ann.direct)).CreateDelegationToken(r.Context(), kadm.CreateDelegationToken{})
		harness.Must(t, err)
		owned := func() []string {
			var lines []string
			for _, token := range r.delegationTokens(ann) {
				lines = append(lines, fmt.Sprint(token.TokenID, " ", token.ExpiryTimestamp))
			}
			return slices.Sorted(slices.Values(lines))
		}
		var before []string
		r.Until("the token to be listed", func() bool { before = owned(); return strings.Contains(strings.Join(before, " "), token.TokenID) })

		for _, request := range []kmsg.Request{
			&kmsg.CreateDelegationTokenRequest{MaxLifetimeMillis: -1}, &kmsg.DescribeDelegationTokenRequest{},
			&kmsg.RenewDelegationTokenRequest{HMAC: token.HMAC, RenewTimeMillis: time.Hour.Milliseconds()},
			&kmsg.ExpireDelegationTokenRequest{HMAC: token.HMAC, ExpiryPeriodMillis: -1},
		} {
			for version := int16(1); version <= request.MaxVersion(); version++ {
				request.SetVersion(version)
				// Each of the replies begins with its error code.
				if reply, _ := w.Ask(request); !slices.Equal(reply.AppendTo(nil)[:2], []byte{0, byte(kerr.DelegationTokenRequestNotAllowed.Code)}) {
					t.Errorf("%s v%d got %+v", kmsg.NameForKey(request.Key()), version, reply)
				}
			}
		}
		harness.Must(t, writeOn(w, topic, "after"))
		if diff := cmp.Diff(before, owned()); diff != "" {
			t.Errorf("the tokens changed (-before +after):\n%s", diff)
		}
	})
}

// The brokers would accept each of these logins, as a user who may write.
func TestAClientsSASLNeverReachesTheBroker(t *testing.T) {
	eachMode(t, []loginMode{delegate, mapPlain, mapBearer}, func(t *testing.T, r *loginRig) {
		ann, bob, topic := r.person("ann", byCertificate), r.person("bob", byToken), r.topicOnFirst("events")
		eve, plain, unsigned := r.trusted("eve", byToken), trustedUser(r.Secured, "plain", "PLAIN"), trustedUser(r.Secured, "unsigned", bearer)
		r.start()
		plainLogin := &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + plain.Username + "\x00" + plain.Password)}
		attempts := map[string]func(*harness.Wire) error{
			"PLAIN": func(w *harness.Wire) error {
				offer, err := askOn[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
				_ = w.Send(plainLogin) // The connection may have ended.
				return errors.Join(err, kerr.ErrorForCode(offer.ErrorCode))
			},
			"a message with no handshake": func(w *harness.Wire) error {
				reply, err := askOn[*kmsg.SASLAuthenticateResponse](w, plainLogin)
				return errors.Join(err, kerr.ErrorForCode(reply.ErrorCode))
			},
			"an unsigned token": func(w *harness.Wire) error { return r.logIn(w, unsigned) },
		}
		expectNoChange := func(what string, w *harness.Wire, refusal error) {
			if _, told := errors.AsType[*kerr.Error](refusal); !told {
				t.Errorf("%s got %v, and no refusal", what, refusal)
			}
			expectEnded(t, "a write after "+what, writeOn(w, topic, what))
		}
		for what, attempt := range attempts {
			w := r.DialWith(ann.proxied, r.proxy.BrokerAddr(1))
			expectNoChange(what+" at first", w, attempt(w))
		}
		attempts["another's token"] = func(w *harness.Wire) error { return r.logIn(w, eve.proxied.SASL) }
		for what, attempt := range attempts {
			for _, p := range []person{ann, bob} {
				w := r.wire(p.proxied)
				if err := writeOn(w, topic, p.principal); !errors.Is(err, kerr.TopicAuthorizationFailed) {
					t.Errorf("%s, who has no rights, got %v", p.principal, err)
				}
				expectNoChange(what+" from "+p.principal, w, attempt(w))
			}
		}
		r.expectStored(topic)
	})
}

func TestATokenCountsForMoreThanACertificate(t *testing.T) {
	r := newLoginRig(t, suite.BeginSecured(t), delegate)
	ann, bob, topic := r.trusted("ann", byCertificate), r.person("bob", byToken), r.topicOnFirst("events")
	r.start()
	both := ann.proxied
	both.SASL = bob.proxied.SASL
	if err := r.Franz(both).Ping(r.Context()); err != nil {
		t.Errorf("a client with both got %v", err)
	}
	if err := writeOn(r.wire(both), topic, "bob"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a write with the token of one who has no rights got %v", err)
	}
}

// Under shared, anything that slipped through would be stored.
func TestNothingPassesBeforeTheLogin(t *testing.T) {
	eachMode(t, []loginMode{sharedCertificate, sharedSCRAM}, func(t *testing.T, r *loginRig) {
		ann, topic := r.trusted("ann", byToken), r.topicOnFirst("events")
		r.start()
		handshake, forged := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: bearer}, r.bearerMessage(r.User("ann", bearer))
		for what, opening := range map[string][]kmsg.Request{
			"nothing": nil, "ApiVersions": {kmsg.NewPtrApiVersionsRequest()}, "a handshake": {handshake}, "a forged token": {handshake, forged},
		} {
			for _, request := range []kmsg.Request{writeRequest(topic, what, 0), writeRequest(topic, what, -1), &kmsg.MetadataRequest{Version: 9}} {
				w := r.DialWith(ann.proxied, r.proxy.BrokerAddr(1))
				for _, each := range append(opening, request) {
					_ = w.Send(each) // The connection may have ended.
				}
				var err error
				for _, each := range append(opening, request) {
					_, err = w.Receive(each.ResponseKind())
				}
				if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("after %s, a %s request got %v", what, kmsg.NameForKey(request.Key()), err)
				}
			}
		}

		// What follows a good token without waiting is held back, and not lost.
		w, requests := r.DialWith(ann.proxied, r.proxy.BrokerAddr(1)), []kmsg.Request{handshake, r.bearerMessage(ann.proxied.SASL), writeRequest(topic, "ann", -1)}
		for _, request := range requests {
			harness.Must(t, w.Send(request))
		}
		for _, request := range requests {
			_, err := w.Receive(request.ResponseKind())
			harness.Must(t, err)
		}
		r.expectStored(topic, "ann")
	})
}

func TestAGoodTokenIsNotAcceptedUnlessTheBrokerTakesTheProxysLogin(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate, mapSCRAM, sharedSCRAM}, func(t *testing.T, r *loginRig) {
		ann, topic := r.trusted("ann", byToken), r.topicOnFirst("events")
		var reason string
		switch r.mode {
		case "reissue":
			unknown, file := pki.NewAuthority(t), filepath.Join(t.TempDir(), "unknown.pem")
			harness.Must(t, os.WriteFile(file, []byte(unknown.Key+unknown.Cert), 0o600))
			r.config.Login["issuer"], reason = harness.KeyPair(file), "trust the issuer"
		case "delegate":
			r.Deny(r.config.Own, harness.Right{Operation: kmsg.ACLOperationCreateTokens, Resource: kmsg.ACLResourceTypeUser, Name: "*"})
			reason = "CreateTokens"
		case "map":
			r.config.Login["users"].([]harness.Section)[0]["sasl"].(harness.Section)["password"], reason = "not-the-password", "the broker refused"
		default:
			r.config.Login["sasl"].(harness.Section)["password"], reason = "not-the-password", "the broker refused"
		}
		r.start()
		w := r.DialWith(ann.proxied, r.proxy.BrokerAddr(1))
		if r.logIn(w, ann.proxied.SASL) == nil {
			t.Error("the client was told of success")
		}
		expectEnded(t, "the write", writeOn(w, topic, "ann"))
		r.proxy.AwaitLog(reason)
		if accepted := r.proxy.Metric("penstock_logins_total", `result="ok"`); accepted > 0 {
			t.Errorf("%v logins were counted as good", accepted)
		}
		r.expectNoSecrets()
	})
}

func TestRemovingAPrincipalEndsItsConnectionsAndNoOthers(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate, mapSCRAM}, func(t *testing.T, r *loginRig) {
		ann, topic := r.trusted("ann", byCertificate), r.topicOnFirst("events")
		leaving := []person{r.trusted("bob", byCertificate), r.trusted("eve", byToken)}
		r.start()
		staying, ending := r.wire(ann.proxied), []*harness.Wire{r.wire(leaving[0].proxied), r.wire(leaving[1].proxied)}
		for _, w := range append(ending, staying) {
			harness.Must(t, writeOn(w, topic, "before"))
		}
		reason := "upstream.login.users"
		if r.mode == "map" {
			r.config.Login["users"] = r.config.Login["users"].([]harness.Section)[:1]
		} else {
			r.config.Login["principals"], reason = []string{"User:" + ann.principal}, "upstream.login.principals"
		}
		r.reload()
		for i, p := range leaving {
			_, err := ending[i].Receive(new(kmsg.ProduceResponse))
			expectEnded(t, "the idle connection of "+p.principal, err)
			r.expectRefused(p.principal, p.proxied, topic, reason)
		}
		harness.Must(t, writeOn(staying, topic, "after"))
		r.expectStored(topic, "before", "before", "before", "after")
	})
}

func TestAReloadEndsAConnectionWhoseLoginItHasChanged(t *testing.T) {
	eachMode(t, []loginMode{reissue, mapSCRAM}, func(t *testing.T, r *loginRig) {
		ann, bob, topic := r.trusted("ann", byToken), r.trusted("bob", byToken), r.topicOnFirst("events")
		r.start()
		staying, ending := r.wire(ann.proxied), r.wire(bob.proxied)
		if r.mode == "map" { // the same user, by another mechanism
			r.config.Login["users"].([]harness.Section)[1]["sasl"] = harness.Section{"mechanism": bearer, "token": client.UnsecuredToken(bob.user)}
		} else {
			r.config.Authentication["principal_rules"] = []string{"RULE:^CN=(bob.*)$/$1/", "DEFAULT"}
		}
		r.reload()
		_, err := ending.Receive(new(kmsg.ProduceResponse))
		expectEnded(t, "the idle connection", err)
		harness.Must(t, writeOn(staying, topic, "ann"))
		harness.Must(t, writeOn(r.wire(bob.proxied), topic, "bob"))
		r.expectStored(topic, "ann", "bob")
	})
}
