// Package harness runs the built penstock binary between stock clients and a Kafka cluster.
//
// A Suite is shared by all tests. A Scenario, and all that it starts, belongs to its test's goroutine
// and ends with the test.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"penstock/e2e/client"
	"penstock/e2e/internal/install"
	"penstock/e2e/internal/kraft"
)

// Suite holds what tests share: the binary, the clients and, on real Kafka, the cluster.
type Suite struct {
	// Real is true on Apache Kafka, and false on the embedded broker.
	Real bool

	installer *install.Installer
	clients   []client.Client
	dir       string
	binary    func() (string, error)
	brokers   func() (string, error)
	cluster   *kraft.Cluster
	moto      moto

	securedOnce sync.Once
	secured     *securedCluster
	securedErr  error
}

// NewSuite prepares a suite. The binary is built, and the cluster started, when a test first needs them.
func NewSuite(realKafka bool) (*Suite, error) {
	installer, err := install.New()
	if err != nil {
		return nil, err
	}
	s := &Suite{Real: realKafka, installer: installer, clients: client.InProcess()}
	if realKafka {
		s.clients = client.All(installer)
	}
	if realKafka && strings.HasPrefix(os.Getenv("KAFKA_VERSION"), "3.") {
		for i, c := range s.clients {
			s.clients[i] = c.Without(client.KIP848)
		}
	}
	s.binary, s.brokers = sync.OnceValues(s.build), sync.OnceValues(s.startCluster)
	s.dir, err = os.MkdirTemp("", "penstock-e2e-")
	return s, err
}

// Close stops the clusters and deletes the binary.
func (s *Suite) Close() {
	if s.cluster != nil {
		s.cluster.Close()
	}
	if s.secured != nil && s.securedErr == nil {
		s.secured.Close()
	}
	s.moto.close()
	_ = os.RemoveAll(s.dir)
}

// build gives the binary the race detector if the tests have it.
func (s *Suite) build() (string, error) {
	path := filepath.Join(s.dir, "penstock")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", race), "-o", path, "./cmd/penstock")
	cmd.Dir = s.installer.Root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build penstock: %w\n%s", err, out)
	}
	return path, nil
}

func (s *Suite) startCluster() (_ string, err error) {
	if running := os.Getenv("PENSTOCK_TEST_BROKERS"); running != "" {
		return running, nil
	}
	if s.cluster, err = kraft.Start(s.installer, kraft.Config{Controllers: []int32{1, 2, 3}}); err != nil {
		return "", fmt.Errorf("start Kafka: %w", err)
	}
	return strings.Join(s.cluster.Addrs(kraft.Plain), ","), nil
}

// Begin marks the test as parallel and starts a scenario on three brokers: the shared real ones,
// whose ids are 1 to 3, or embedded ones of its own, whose ids are 0 to 2.
func (s *Suite) Begin(t *testing.T) *Scenario {
	t.Helper()
	t.Parallel()
	return s.Alone(t)
}

// Alone is Begin for a test that no other may run beside.
func (s *Suite) Alone(t *testing.T) *Scenario {
	t.Helper()
	if s.Real {
		brokers, err := s.brokers()
		Must(t, err)
		return s.On(t, brokers)
	}
	embedded, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.GroupMinSessionTimeout(minSessionTimeout))
	Must(t, err)
	t.Cleanup(embedded.Close)
	return s.On(t, strings.Join(embedded.ListenAddrs(), ","))
}

// Clients returns the suite's clients that have the features: from all seven on real Kafka,
// and otherwise from franz-go and sarama.
func (s *Suite) Clients(needs client.Feature) []client.Client {
	return slices.DeleteFunc(slices.Clone(s.clients), func(c client.Client) bool { return !c.Has(needs) })
}

// Client returns one of the suite's clients by name.
func (s *Suite) Client(t *testing.T, name string) client.Client {
	t.Helper()
	i := slices.IndexFunc(s.clients, func(c client.Client) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("the client %s needs the build tag kafka", name)
	}
	return s.clients[i]
}

// EachClient marks the test as parallel, and runs it as a scenario for each client that has the features.
func (s *Suite) EachClient(t *testing.T, needs client.Feature, test func(*testing.T, *Scenario, client.Client)) {
	s.each(t, s.Clients(needs), test)
}

func (s *Suite) each(t *testing.T, clients []client.Client, test func(*testing.T, *Scenario, client.Client)) {
	t.Parallel()
	if len(clients) == 0 {
		t.Fatal("no client has the features that this test needs")
	}
	for _, c := range clients {
		t.Run(c.Name, func(t *testing.T) { test(t, s.Begin(t), c) })
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
