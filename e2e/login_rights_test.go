//go:build kafka

package e2e

import (
	"encoding/asn1"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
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

const rightsPolicies = `
leases: [{topic: ledger-$ID, grace: 1s}]
sow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]
subscriptions: [{group: mailers-$ID, type: shared, source: jobs-$ID, start: earliest, lanes: 1}]`

const (
	allowed, denied = "allowed", "denied"
	storedOrder     = `{"id":7}`
)

// With the tag long, every client has every mode with both proofs.
func TestEachPrincipalGetsWhatItGetsDirectly(t *testing.T) {
	t.Parallel()
	modes := []loginMode{reissue, mapPlain, mapCertificate, delegate, mapSCRAM, sharedSCRAM, reissueByRules, mapBearer, sharedCertificate}
	for m, mode := range modes {
		for p, how := range proofs {
			clients := suite.Clients(client.Any)
			first := (m + 3) % len(clients)
			clients = slices.Concat(clients[first:], clients[:first])
			if !harness.Long {
				if p != m%len(proofs) {
					continue
				}
				clients = clients[:1]
			}
			t.Run(fmt.Sprint(mode.name, "/", how), func(t *testing.T) {
				expectSameRights(t, newLoginRig(t, suite.BeginSecured(t), mode), how, clients)
			})
		}
	}
}

// expectSameRights has the first client show what the brokers give each principal, and every client get that through the proxy.
// Both may describe every topic, so that it is the write or the read itself that is denied.
func expectSameRights(t *testing.T, r *loginRig, how proof, clients []client.Client) {
	ann, bob := r.person("ann", how), r.person("bob", how)
	if how == byToken {
		delete(r.config.TLS, "client_ca")
		delete(r.config.TLS, "client_auth")
	}
	events, notes, ledger := r.Topic("events", 1), r.Topic("notes", 1), r.Topic("ledger", 1)
	orders, table, jobs := r.Topic("orders", 1), r.Name("latest"), r.Topic("jobs", 1)
	queue, writer := jobs+"."+r.Name("mailers"), r.Franz(r.Direct)
	put(t, r.Scenario, writer, orders, 0, storedOrder)

	grant := func(p person, writes, reads []string) map[string]string {
		rights := []harness.Right{onTopic(kmsg.ACLOperationDescribe, "*"), {Operation: kmsg.ACLOperationRead, Resource: kmsg.ACLResourceTypeGroup, Name: "*"}}
		want := map[string]string{events: denied, notes: denied, ledger: denied, orders: denied, table: denied, queue: denied}
		for operation, topics := range map[kmsg.ACLOperation][]string{kmsg.ACLOperationWrite: writes, kmsg.ACLOperationRead: reads} {
			for _, topic := range topics {
				rights, want[topic] = append(rights, onTopic(operation, topic)), allowed
			}
		}
		r.Grant(p.user, rights...)
		return want
	}
	anns := grant(ann, []string{events, ledger}, []string{table, queue})
	bobs := anns
	if r.mode != "shared" {
		bobs = grant(bob, []string{notes}, []string{orders})
	}
	r.start(rightsPolicies)
	r.proxy.AwaitStatus("/v1/sow/"+table, http.StatusOK)
	r.AwaitTopic(queue)

	stored := map[string][]string{}
	try := func(c client.Client, p person, proxied bool, want map[string]string) map[string]string {
		conn, name := p.direct, fmt.Sprint(c.Name, "-", len(stored[events])+len(stored[notes]))
		put(t, r.Scenario, writer, jobs, 0, name)
		if proxied {
			conn = p.proxied
			(&leaseRig{Scenario: r.Scenario, t: t, topic: ledger}).awaitLease(r.proxy, "")
		} else if want[queue] == allowed {
			// A job is in the queue's topic only while a member holds it.
			holder := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{
				Conn: p.proxied, Group: r.Name("mailers"), Topics: []string{queue}, ManualCommit: true,
			})
			defer func() { harness.Must(t, holder.Commit()); holder.Close() }()
		}
		// Some producers stop at their first denial, so that comes as late as it can, and on the leased topic.
		writes := []string{events, ledger, notes}
		if want[events] == denied {
			slices.Reverse(writes)
		}
		got, producer := map[string]string{}, c.Producer(t, acknowledged(c, conn))
		for _, topic := range writes {
			if got[topic] = outcomeOf(producer.Send(client.Record{Topic: topic, Value: name}).Err); want[topic] == allowed {
				stored[topic] = append(stored[topic], name)
			}
		}
		if proxied && got[ledger] == allowed {
			expectLeaseHolder(r.Secured, r.proxy, ledger, "User:"+p.principal)
		}
		producer.Kill()
		for topic, value := range map[string]string{orders: storedOrder, table: storedOrder, queue: name} {
			member := client.ConsumerConfig{Conn: conn, Group: name + "-" + topic, Topics: []string{topic}}
			if proxied && topic == queue {
				member.Group, member.SessionTimeout = r.Name("mailers"), 10*time.Second
			}
			consumer := c.Consumer(t, member)
			if got[topic] = r.awaitValueOrDenial(consumer, value); proxied && topic == queue {
				consumer.CloseAsync().Wait() // so that the next member gets the lane
			}
			consumer.Kill()
		}
		return got
	}
	for i, p := range []person{ann, bob} {
		want := []map[string]string{anns, bobs}[i]
		direct := try(clients[0], p, false, want)
		for _, c := range clients {
			if diff := cmp.Diff(direct, try(c, p, true, want)); diff != "" {
				t.Errorf("%s as %s (-direct +proxied):\n%s", c.Name, p.principal, diff)
			}
		}
		if diff := cmp.Diff(want, direct); diff != "" {
			t.Errorf("%s at the brokers (-want +got):\n%s", p.principal, diff)
		}
		if r.mode == "shared" {
			clients = clients[:1] // The second principal is the same user.
		}
	}
	for _, topic := range []string{events, notes, ledger} {
		r.expectStored(topic, stored[topic]...)
	}
	r.expectNoSecrets(ann, bob)
}

func (r *loginRig) awaitValueOrDenial(consumer *client.Consumer, value string) (outcome string) {
	r.t.Helper()
	r.Eventually(value+" or a denial", func() error {
		switch values, failures := client.Values(consumer.Records()), consumer.Errors(); {
		case slices.Contains(values, value):
			outcome = allowed
		case len(values) == 0 && slices.ContainsFunc(failures, isDenial):
			outcome = denied
		default:
			return fmt.Errorf("the consumer has %q, and the errors %v", values, failures)
		}
		return nil
	})
	return outcome
}

func isDenial(err *client.Error) bool { return err.Code == kerr.TopicAuthorizationFailed.Code }

func outcomeOf(err *client.Error) string {
	switch {
	case err == nil:
		return allowed
	case isDenial(err):
		return denied
	}
	return err.Error()
}

// Each subject may write to one topic, and differs from the others only where a careless copy would.
func TestASubjectReachesTheBrokerUnchanged(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate}, func(t *testing.T, r *loginRig) {
		cn, pay, eng := utf8Part(oidCN, r.ID), subjectPart(oidOU, asn1.TagPrintableString, "pay"), utf8Part(oidOU, "eng")
		com, example := subjectPart(oidDC, asn1.TagIA5String, "com"), subjectPart(oidDC, asn1.TagIA5String, "example")
		subjects := map[string][][]pki.Attribute{
			"CN=$ID,OU=pay,OU=eng,DC=example,DC=com": {com, example, eng, pay, cn},
			"CN=$ID,OU=eng,OU=pay,DC=example,DC=com": {com, example, pay, eng, cn},
			"DC=com,DC=example,OU=eng,OU=pay,CN=$ID": {cn, pay, eng, example, com},
			`CN=$ID,OU=pay\,OU\=eng`:                 {utf8Part(oidOU, "pay,OU=eng"), cn},
			"CN=$ID+UID=Zoë,1.2.840.113549.1.9.1=#16056140622e63": {
				subjectPart(oidEmail, asn1.TagIA5String, "a@b.c"), slices.Concat(cn, utf8Part(oidUID, "Zoë")),
			},
		}
		topics := map[string]string{}
		for name := range subjects {
			topics[name] = r.topicOnFirst(fmt.Sprint("ledger", len(topics)))
			r.Grant(strings.ReplaceAll(name, "$ID", r.ID), onTopic(kmsg.ACLOperationWrite, topics[name]))
		}
		r.start()
		for name, parts := range subjects {
			w := r.wire(r.WithCertificate(r.proxy.Addr, r.IssueTo(t, pki.Subject(t, parts...))))
			for owner, topic := range topics {
				var want error = kerr.TopicAuthorizationFailed
				if owner == name {
					want = nil
				}
				if err := writeOn(w, topic, name); !errors.Is(err, want) {
					t.Errorf("%s wrote to the topic of %s, and got %v", name, owner, err)
				}
			}
		}
	})
}

func TestABrokersQuotaAppliesToItsPrincipalAlone(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate, mapSCRAM}, func(t *testing.T, r *loginRig) {
		limited, free, topic := r.trusted("ann", byCertificate), r.trusted("bob", byToken), r.topicOnFirst("events")
		altered, err := r.Admin.AlterClientQuotas(r.Context(), []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &limited.user}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1024}},
		}})
		harness.Must(t, err)
		harness.Must(t, altered[0].Err)
		r.start()
		throttled := func(w *harness.Wire) bool {
			reply, _ := w.Ask(writeRequest(topic, strings.Repeat("x", 8<<10), -1))
			return reply.(*kmsg.ProduceResponse).ThrottleMillis > 0
		}
		slow, fast := r.wire(limited.proxied), r.wire(free.proxied)
		r.Until("the broker to throttle "+limited.user, func() bool {
			met := throttled(slow)
			if throttled(fast) {
				t.Errorf("%s was throttled, and has no quota", free.user)
			}
			return met
		})
	})
}
