//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	// briefSessions is three of BriefListener's sessions, and a little more.
	briefSessions = 41 * time.Second
	leasedLedger  = "leases: [{topic: ledger-$ID}]"
)

func (m loginMode) brief() loginMode {
	m.listener = harness.BriefListener
	return m
}

func TestConnectionsOutliveSessionsTokensAndAReload(t *testing.T) {
	r := newLoginRig(t, suite.BeginSecured(t), delegate.brief())
	r.config.Login["lifetime"] = "10s"
	outliveSessions(t, r, byToken, suite.Client(t, client.FranzGo))
}

// outliveSessions has a stock client work beside bare connections. A stock client would hide the end of a connection
// by opening another, and it closes some of its own, so the proxy's count of all other closes must be zero.
func outliveSessions(t *testing.T, r *loginRig, how proof, c client.Client) {
	if how == byToken {
		r.acceptTokens(20 * time.Second)
	}
	ann, bare := r.trusted("ann", how), r.trusted("bare", byCertificate)
	ledger, unacknowledged, payments := r.Topic("ledger", 1), r.Topic("unacknowledged", 1), spreadTopic(r.Secured, "payments")
	streamed, polled, woken := r.topicOnFirst("streamed"), r.topicOnFirst("polled"), r.topicOnFirst("woken")
	r.start(leasedLedger)

	holding := client.ProducerConfig{Conn: ann.proxied, Delivery: client.AcksAll}
	var transactional *client.Producer
	if c.Has(client.Transactions) {
		holding.Delivery = client.Idempotent
		transactional = c.Producer(t, client.ProducerConfig{Conn: ann.proxied, TransactionalID: r.Name("payer")})
	}
	holder, careless := c.Producer(t, holding), c.Producer(t, client.ProducerConfig{Conn: ann.proxied, Delivery: client.AcksNone})
	member := c.Consumer(t, client.ConsumerConfig{Conn: ann.proxied, Group: r.Name("readers"), Topics: []string{ledger}})
	var entries, notes, committed []client.Record
	work := func() {
		round := int64(len(entries))
		entries, notes = append(entries, numberedRecords(ledger, 1, round, 1)...), append(notes, numberedRecords(unacknowledged, 1, round, 1)...)
		holder.MustSend(entries[round])
		careless.MustSend(notes[round])
		if transactional == nil {
			return
		}
		payment := numberedRecords(payments, 2, round, 1)
		harness.Must(t, transactional.Begin())
		transactional.MustSend(payment...)
		if round%4 == 3 {
			harness.Must(t, transactional.Abort())
			return
		}
		harness.Must(t, transactional.Commit())
		committed = append(committed, payment...)
	}
	work()
	member.AwaitRecords(1)
	leases := &leaseRig{Scenario: r.Scenario, t: t, topic: ledger}
	lease, rebalances, failures := leases.awaitLease(r.proxy, "held"), len(member.Rebalances()), len(member.Errors())

	idle, streaming := r.wire(bare.proxied), r.wire(bare.proxied)
	harness.Must(t, writeOn(idle, woken, "before"))
	var over atomic.Bool
	var background errgroup.Group
	var streamedValues []string
	background.Go(func() (err error) { streamedValues, err = streamWrites(streaming, streamed, &over); return err })
	for _, delay := range []int32{3500, 5000, 6500, 8000} { // One of them begins its long fetch just as a renewal is due.
		polling := r.wire(bare.proxied)
		background.Go(func() error { return fetchSlowly(polling, polled, []int32{delay, 14_000}, &over) })
	}
	t.Cleanup(func() { over.Store(true) })

	began, reloaded := time.Now(), false
	r.Until("three sessions to end", func() bool {
		if work(); !reloaded && time.Since(began) > briefSessions/3 {
			r.person("newcomer", byCertificate)
			if listed, ok := r.config.Login["principals"].([]string); ok {
				r.config.Login["principals"] = append(listed, "User:newcomer")
			}
			r.reload(leasedLedger, "sow: [{name: latest-$ID, source: woken-$ID}]")
			reloaded = true
		}
		return time.Since(began) > briefSessions
	})
	over.Store(true)
	if err := errors.Join(writeOn(idle, woken, "after"), background.Wait()); err != nil {
		t.Fatalf("a bare connection failed: %v", err)
	}

	closed := r.proxy.Metric("penstock_connections_closed_total") - r.proxy.Metric("penstock_connections_closed_total", `reason="client_closed"`)
	if closed > 0 {
		t.Errorf("%v connections were closed, and not by their clients", closed)
	}
	renewed := r.proxy.Metric("penstock_login_renewals_total", `result="ok"`)
	failed := r.proxy.Metric("penstock_login_renewals_total", `result="failed"`) + r.proxy.Metric("penstock_login_renewals_total", `result="refused"`)
	if sasl := r.mode == "delegate" || r.mechanism != ""; sasl && renewed < 3 || failed > 0 {
		t.Errorf("%v renewals worked, and %v did not", renewed, failed)
	}
	if r.mode == "delegate" && r.config.Login["lifetime"] != nil {
		if made := r.proxy.Metric("penstock_login_credentials_issued_total"); made < 2*4 {
			t.Errorf("two principals had only %v tokens", made)
		}
	}
	if now := leases.awaitLease(r.proxy, "held"); now != lease {
		t.Errorf("the lease was %+v, and is %+v", lease, now)
	}
	expectSameRecords(t, entries, member.AwaitRecords(len(entries)))
	if len(member.Rebalances()) > rebalances || len(member.Errors()) > failures {
		t.Errorf("the member saw the rebalances %v and the errors %v", member.Rebalances(), member.Errors())
	}
	r.expectStored(woken, "before", "after")
	for topic, want := range map[string][]string{
		ledger: client.Values(entries), unacknowledged: client.Values(notes), payments: client.Values(harness.Sorted(committed)), streamed: streamedValues,
	} {
		if len(want) == 0 {
			continue
		}
		var got []string
		r.Until("the end of "+topic, func() bool {
			got = client.Values(r.ReadAll(topic, client.ReadCommitted))
			return slices.Contains(got, want[len(want)-1])
		})
		(&workload{t: t}).expectValues(topic, got, want)
	}
	r.expectNoSecrets(ann)
	t.Logf("%d rounds, %d streamed writes, %v connections, %v renewals", len(entries), len(streamedValues), r.proxy.Metric("penstock_connections_accepted_total"), renewed)
}

// streamWrites pipelines writes with and without acknowledgements, so that a renewal meets some of each in flight.
func streamWrites(w *harness.Wire, topic string, over *atomic.Bool) (sent []string, err error) {
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for ; !over.Load(); <-pace.C {
		for _, acks := range []int16{0, -1, 0, -1, 0} {
			sent = append(sent, strconv.Itoa(len(sent)))
			if err := w.Send(writeRequest(topic, sent[len(sent)-1], acks)); err != nil {
				return sent, fmt.Errorf("write %d: %w", len(sent), err)
			}
		}
		for _, offset := range []int{len(sent) - 4, len(sent) - 2} {
			reply := &kmsg.ProduceResponse{Version: 9}
			if _, err := w.Receive(reply); err != nil {
				return sent, fmt.Errorf("the reply to write %d: %w", offset, err)
			}
			if got := reply.Topics[0].Partitions[0]; got.ErrorCode != 0 || got.BaseOffset != int64(offset) {
				return sent, fmt.Errorf("write %d got %+v", offset, got)
			}
		}
	}
	return sent, nil
}

// fetchSlowly waits on an empty topic for each of the times in turn, with another request behind each fetch.
func fetchSlowly(w *harness.Wire, topic string, waitMillis []int32, over *atomic.Bool) error {
	fetch := fetchFrom(topic, [16]byte{}, 0, 0, 1<<20)
	behind := &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{}}
	for turn := 0; !over.Load(); turn++ {
		fetch.MinBytes, fetch.MaxWaitMillis = 1, waitMillis[turn%len(waitMillis)]
		fetched := &kmsg.FetchResponse{Version: fetch.Version}
		if err := errors.Join(w.Send(fetch), w.Send(behind)); err != nil {
			return fmt.Errorf("a long fetch: %w", err)
		}
		for _, reply := range []kmsg.Response{fetched, behind.ResponseKind()} {
			if _, err := w.Receive(reply); err != nil {
				return fmt.Errorf("a %s reply beside a long fetch: %w", kmsg.NameForKey(reply.Key()), err)
			}
		}
		if err := kerr.ErrorForCode(fetched.Topics[0].Partitions[0].ErrorCode); err != nil {
			return err
		}
	}
	return nil
}

func TestConnectionsOfOnePrincipalShareOneCredential(t *testing.T) {
	eachMode(t, []loginMode{reissue, delegate}, func(t *testing.T, r *loginRig) { connectAtOnce(t, r, 40) })
}

// connectAtOnce opens the connections first, so that all of their logins begin together.
func connectAtOnce(t *testing.T, r *loginRig, count int) {
	ann, topic := r.trusted("ann", byCertificate), r.topicOnFirst("events")
	r.start()
	wires := make([]*harness.Wire, count)
	for i := range wires {
		wires[i] = r.wire(ann.proxied)
	}
	var writers errgroup.Group
	for _, w := range wires {
		writers.Go(func() error { return writeOn(w, topic, "entry") })
	}
	harness.Must(t, writers.Wait())
	if issued := r.proxy.Metric("penstock_login_credentials_issued_total"); issued != 1 {
		t.Errorf("%d connections made %v credentials", count, issued)
	}
	if r.mode == "delegate" {
		if tokens := r.delegationTokens(ann); len(tokens) != 1 {
			t.Errorf("the brokers have %d tokens of %s", len(tokens), ann.user)
		}
	}
}
