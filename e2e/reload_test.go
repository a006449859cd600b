package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
)

// steadyWriter is one idempotent producer that writes {"id":0}, {"id":1}, … until it is checked.
type steadyWriter struct {
	t           *testing.T
	s           *harness.Scenario
	topic       string
	acked       atomic.Int64
	disconnects atomic.Int64
	stop        func()
}

func (w *steadyWriter) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) { w.disconnects.Add(1) }

func startSteadyWriter(t *testing.T, s *harness.Scenario, conn client.Conn, topic string) *steadyWriter {
	w := &steadyWriter{t: t, s: s, topic: topic}
	producer := s.Franz(conn, kgo.WithHooks(w), kgo.ConnIdleTimeout(15*time.Minute), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(100))
	pace, quit := time.NewTicker(5*time.Millisecond), make(chan struct{})
	var writing sync.WaitGroup
	var failure atomic.Pointer[error]
	writing.Go(func() {
		defer pace.Stop()
		for id := 0; ; id++ {
			select {
			case <-quit:
				return
			case <-t.Context().Done():
				return
			case <-pace.C:
			}
			producer.Produce(t.Context(), &kgo.Record{Topic: topic, Value: fmt.Appendf(nil, `{"id":%d}`, id)}, func(_ *kgo.Record, err error) {
				if w.acked.Add(1); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			})
		}
	})
	w.stop = func() {
		close(quit)
		writing.Wait()
		harness.Must(t, producer.Flush(s.Context()))
		if err := failure.Load(); err != nil {
			t.Fatalf("a steady write failed: %v", *err)
		}
	}
	w.awaitProgress()
	return w
}

func (w *steadyWriter) awaitProgress() {
	w.t.Helper()
	target := w.acked.Load() + 20
	w.s.Until("more writes to be acknowledged", func() bool { return w.acked.Load() >= target })
}

// expectEachOnce stops the writer, and compares the log with what was acknowledged.
func (w *steadyWriter) expectEachOnce() {
	w.t.Helper()
	w.awaitProgress()
	w.stop()
	var next int64
	for _, value := range client.Values(w.s.ReadAll(w.topic, client.ReadUncommitted)) {
		if value == competitorValue {
			continue
		}
		if want := fmt.Sprintf(`{"id":%d}`, next); value != want {
			w.t.Fatalf("the log has %s where %s belongs", value, want)
		}
		next++
	}
	if next != w.acked.Load() {
		w.t.Errorf("%d writes were acknowledged, and the log has %d", w.acked.Load(), next)
	}
}

func (w *steadyWriter) expectUndisturbed() {
	w.t.Helper()
	w.expectEachOnce()
	if n := w.disconnects.Load(); n > 0 {
		w.t.Errorf("%d of the producer's connections were dropped", n)
	}
}

const competitorValue = `{"id":"competitor"}`

// writeAsCompetitor returns the error code that a new producer's one write gets.
func writeAsCompetitor(t *testing.T, p *harness.Proxy, topic string) int16 {
	conn := p.Conn()
	conn.ClientID = "competitor"
	competitor := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: conn})
	defer competitor.Close()
	if result := competitor.Send(client.Record{Topic: topic, Value: competitorValue}); result.Err != nil {
		return result.Err.Code
	}
	return 0
}

type proxyStatus struct {
	Policy     string
	LastReload struct{ Trigger, Error string } `json:"last_reload"`
	Brokers    []struct{ Address string }
	Control    struct {
		Proxies        []struct{ Self bool }
		PoliciesDiffer bool `json:"policies_differ"`
	}
	Jobs []struct{ Local bool }
}

func awaitProxyStatus(s *harness.Scenario, p *harness.Proxy, what string, met func(proxyStatus) bool) {
	s.Eventually(what, func() error {
		var status proxyStatus
		if err := p.GetJSON("/v1/status", &status); err != nil || met(status) {
			return err
		}
		return fmt.Errorf("the status is %+v", status)
	})
}

func awaitReloadError(s *harness.Scenario, p *harness.Proxy, text string) {
	awaitProxyStatus(s, p, "a reload to fail with "+text, func(now proxyStatus) bool { return strings.Contains(now.LastReload.Error, text) })
}

func TestReloadChangesPoliciesUnderLiveConnections(t *testing.T) {
	s := suite.Begin(t)
	topic := s.Topic("ledger", 1)
	p := s.StartProxy("")
	writer := startSteadyWriter(t, s, p.Conn(), topic)
	expectCompetitor := func(want int16) {
		t.Helper()
		if got := writeAsCompetitor(t, p, topic); got != want {
			t.Fatalf("a second producer got error code %d, want %d", got, want)
		}
	}
	expectCompetitor(0)

	const policies = "leases: [{topic: ledger-$ID}]\nsow: [{name: table-$ID, source: ledger-$ID, key: [/id]}]\n"
	p.Configure(policies)
	s.Until("the running producer to get the lease", func() bool { return strings.Contains(p.Penstock("leases", "list").Stdout, topic) })
	expectCompetitor(kerr.PolicyViolation.Code)
	p.AwaitStatus("/v1/sow/"+s.Name("table")+"/keys/0", http.StatusOK)

	p.WriteConfig("upstream: {brokers: [kafka:9092]}\nleasse: []\n")
	awaitReloadError(s, p, `penstock.yaml:2: the key "leasse" is not known; did you mean "leases"?`)
	p.Configure("loops: 1")
	awaitReloadError(s, p, "loops: a change to this needs a restart")
	if status, body := p.HTTP(http.MethodPost, "/v1/reload", ""); status != http.StatusUnprocessableEntity || p.Metric("penstock_config_stale") != 1 {
		t.Errorf("a refused reload answered %d %s, or does not show in the metrics", status, body)
	}
	expectCompetitor(kerr.PolicyViolation.Code)

	p.Configure("log: {level: debug}")
	awaitProxyStatus(s, p, "the policies to go", func(now proxyStatus) bool { return now.Policy == "" && now.LastReload.Error == "" })
	expectCompetitor(0)
	p.AwaitLog("connection closed: client_closed") // a debug line
	p.AwaitStatus("/v1/sow/"+s.Name("table"), http.StatusNotFound)
	p.Signal(syscall.SIGHUP)
	awaitProxyStatus(s, p, "SIGHUP to reload", func(now proxyStatus) bool { return now.LastReload.Trigger == "signal" })
	writer.expectUndisturbed()
}

func TestReloadShowsWhenProxiesDiffer(t *testing.T) {
	s := suite.Begin(t)
	const one, two = "leases: [{topic: a-$ID}]", "leases: [{topic: a-$ID}, {topic: b-$ID}]"
	first, second := s.StartProxy(one), s.StartProxy(one)
	expect := func(differ bool) {
		for _, p := range []*harness.Proxy{first, second} {
			awaitProxyStatus(s, p, fmt.Sprint("policies_differ to be ", differ), func(now proxyStatus) bool {
				return len(now.Brokers) == 3 && len(now.Control.Proxies) == 2 && now.Control.PoliciesDiffer == differ
			})
		}
	}
	expect(false)
	first.Configure(two)
	expect(true)
	second.Configure(two)
	expect(false)
}

// mountSecret publishes files beside a proxy's config as the kubelet does: each
// is a link through ..data, which is swapped in one step.
func mountSecret(t *testing.T, p *harness.Proxy, files map[string]string) (folder string) {
	folder, version := filepath.Dir(p.ConfigFile), t.TempDir()
	for name, content := range files {
		harness.Must(t, os.WriteFile(filepath.Join(version, name), []byte(content), 0o600))
		if err := os.Symlink("..data/"+name, filepath.Join(folder, name)); !os.IsExist(err) {
			harness.Must(t, err)
		}
	}
	harness.Must(t, os.Symlink(version, folder+"/..data_tmp"))
	harness.Must(t, os.Rename(folder+"/..data_tmp", folder+"/..data"))
	return folder
}

func TestReloadRenewsCertificatesAndKeepsTheOldPairWhileHalfWritten(t *testing.T) {
	s := suite.Begin(t)
	authority, p := pki.NewAuthority(t), s.NewProxy()
	first, second, third := authority.Issue(t, "first"), authority.Issue(t, "second"), authority.Issue(t, "third")
	mount := func(cert, key string) string {
		return mountSecret(t, p, map[string]string{"tls.crt": cert, "tls.key": key, "ca.crt": authority.Cert})
	}
	awaitServed := func(want string) {
		t.Helper()
		s.Eventually("the certificate "+want, func() error {
			for _, address := range []string{p.Addr, p.BrokerAddr(1), p.AdminAddr} {
				conn, err := tls.Dial("tcp", address, authority.Trust())
				if err != nil {
					return err
				}
				_ = conn.Close()
				if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
					return fmt.Errorf("%s presents %s", address, got)
				}
			}
			return nil
		})
	}
	folder := mount(first.Cert, first.Key)
	p.Configure("tls: &pair {cert: tls.crt, key: tls.key}\nadmin: {tls: *pair}")
	p.Launch()
	awaitServed("first")
	writer := startSteadyWriter(t, s, client.Conn{Bootstrap: p.Addr, TLS: &client.TLS{CA: folder + "/ca.crt"}}, s.Topic("records", 1))

	mount(second.Cert, first.Key)
	p.AwaitLog("does not make a pair with cert")
	awaitServed("first")
	mount(second.Cert, second.Key)
	awaitServed("second")

	p.WriteConfig("listen: [")
	p.AwaitLog("not valid YAML")
	mount(third.Cert, third.Key)
	awaitServed("third")

	if out := p.Penstock("leases", "list", "--server", "https://"+p.AdminAddr, "--ca", folder+"/ca.crt"); out.Code != 0 {
		t.Errorf("leases list over TLS: %+v", out)
	}
	writer.expectUndisturbed()
}
