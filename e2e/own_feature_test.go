package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// buildOwnProgram builds examples/feature outside the repository, with the go.mod that the README gives.
func buildOwnProgram(t *testing.T) (binary string) {
	t.Helper()
	readme, err := os.ReadFile("../README.md")
	harness.Must(t, err)
	goMod := regexp.MustCompile("(?s)```\n(module .*?)```").FindSubmatch(readme)
	if goMod == nil {
		t.Fatal("the README shows no go.mod")
	}
	clone, err := filepath.Abs("..")
	harness.Must(t, err)
	parent := t.TempDir()
	module := filepath.Join(parent, "own")
	harness.Must(t, os.Symlink(clone, filepath.Join(parent, "penstock")))
	harness.Must(t, os.CopyFS(module, os.DirFS("../examples/feature")))
	harness.Must(t, os.WriteFile(filepath.Join(module, "go.mod"), goMod[1], 0o600))
	// -mod=mod stands for go mod tidy, which would download what only the dependencies' tests need.
	build := exec.Command("go", "build", "-mod=mod", "-o", "own", ".")
	build.Dir, build.Env = module, append(os.Environ(), "GOWORK=off", "GOPROXY=off", "GOSUMDB=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(module, "own")
}

func TestAFeatureInAnotherModuleBringsItsKeyItsInterceptorAndItsRoute(t *testing.T) {
	binary := buildOwnProgram(t)
	s := suite.Begin(t)
	topic, p := s.Topic("ledger", 1), s.NewProxy()
	const lease = "leases: [{topic: ledger-$ID}]\n"
	p.Binary = binary
	p.Configure(lease + "blocked_clients: [legacy-app]")
	p.Start()

	put(t, s, s.Franz(p.Conn(), kgo.ClientID("new-app")), topic, 0, "allowed")
	legacy := s.Franz(p.Conn(), kgo.ClientID("legacy-app"))
	if err := legacy.Ping(s.Context()); err == nil || p.Metric("blocklist_refusals_total") == 0 {
		t.Errorf("a blocked client got %v", err)
	}
	for path, want := range map[string]string{"/v1/blocked-clients": `["legacy-app"]`, "/openapi.json": "listBlockedClients", "/v1/leases": "new-app"} {
		if status, body := p.HTTP(http.MethodGet, path, ""); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s answers %d %.300s, want %s", path, status, body, want)
		}
	}
	if status, _ := p.HTTP(http.MethodPost, "/v1/blocked-clients", ""); status != http.StatusMethodNotAllowed {
		t.Errorf("another method got %d", status)
	}

	for config, want := range map[string]string{"blocked_clients: [a, '']": "blocked_clients: entry 2 is empty", "blocked_client: [a]": "blocked_clients"} {
		p.Configure(lease + config)
		if status, body := p.HTTP(http.MethodPost, "/v1/reload", ""); status != http.StatusUnprocessableEntity || !strings.Contains(body, want) {
			t.Errorf("%s: the reload answers %d %s", config, status, body)
		}
	}
	p.Configure(lease)
	s.Until("the client to be let in", func() bool { return legacy.Ping(s.Context()) == nil })
	if got := client.Values(s.ReadAll(topic, client.ReadUncommitted)); !slices.Equal(got, []string{"allowed"}) {
		t.Errorf("the topic holds %q", got)
	}
}
