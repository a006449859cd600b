package harness

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v4"

	"penstock/e2e/client"
	"penstock/e2e/internal/child"
	"penstock/e2e/internal/ports"
)

// Proxy is a penstock process with ports of its own, which it keeps across restarts.
type Proxy struct {
	// Addr is the bootstrap address. The ports of brokers 0 to 12 follow it.
	Addr      string
	AdminAddr string
	// ConfigFile is where Configure writes.
	ConfigFile string
	// Args and Env apply from the next start. Args begins as serve --config ConfigFile.
	Args, Env []string
	// Binary, if set, runs in place of the one that is under test, from the next start.
	Binary string
	// Token, if set, goes with every HTTP request and command.
	Token string

	s       *Scenario
	port    int
	process *child.Process
	log     child.Output
}

// StartProxy configures a new proxy, starts it and waits until it is ready.
// All of a scenario's proxies form one deployment.
func (s *Scenario) StartProxy(config string) *Proxy {
	s.t.Helper()
	p := s.NewProxy()
	p.Configure(config)
	p.Start()
	return p
}

// NewProxy reserves ports for a proxy and starts nothing. When the test ends the proxy is killed,
// and a data race or a crash in its log fails the test.
func (s *Scenario) NewProxy() *Proxy {
	s.t.Helper()
	first := s.Ports()
	p := &Proxy{
		AdminAddr: ports.Addr(first), Addr: ports.Addr(first + 1), port: first + 1,
		ConfigFile: filepath.Join(s.t.TempDir(), "penstock.yaml"), s: s,
	}
	p.Args = []string{"serve", "--config", p.ConfigFile}
	s.t.Cleanup(func() {
		p.Kill()
		if trouble := regexp.MustCompile(`(?ms)^(WARNING: DATA RACE|panic: |fatal error: ).*`).FindString(p.Logs()); trouble != "" {
			s.t.Errorf("proxy %s:\n%.8000s", p.Addr, trouble)
		} else if s.t.Failed() {
			s.t.Logf("--- log of proxy %s\n%s", p.Addr, p.log.Tail(60))
		}
	})
	return p
}

// Ports reserves 15 consecutive loopback ports until the test ends, and returns the first.
func (s *Scenario) Ports() int {
	s.t.Helper()
	reserved, err := ports.Reserve()
	Must(s.t, err)
	s.t.Cleanup(reserved.Release)
	return reserved.First
}

// Conn returns the settings with which a client reaches the proxy in plain text.
func (p *Proxy) Conn() client.Conn { return client.Conn{Bootstrap: p.Addr} }

// BrokerAddr returns the address at which the proxy serves a broker by default.
func (p *Proxy) BrokerAddr(id int32) string { return ports.Addr(p.port + 1 + int(id)) }

// Configure writes the config file. In the YAML text, $ID stands for the scenario's ID. Unless the text
// has them, listen, advertise, upstream.brokers, admin.listen and cluster.name are filled in. So are
// admin.tokens and Token for a proxy that has credentials.
func (p *Proxy) Configure(config string) {
	p.s.t.Helper()
	document := map[string]any{}
	Must(p.s.t, yaml.Unmarshal([]byte(strings.ReplaceAll(config, "$ID", p.s.ID)), &document))
	fillIn(document, map[string]any{
		"listen":    p.Addr,
		"advertise": "127.0.0.1",
		"upstream":  map[string]any{"brokers": strings.Split(p.s.Direct.Bootstrap, ",")},
		"admin":     map[string]any{"listen": p.AdminAddr},
		"cluster":   map[string]any{"name": p.s.ID},
	})
	if hasCredentials(document) && document["admin"].(map[string]any)["tokens"] == nil {
		p.Token = "token-of-" + p.s.ID
		fillIn(document, map[string]any{"admin": map[string]any{"tokens": []any{map[string]any{"name": "test", "token": p.Token, "role": "admin"}}}})
	}
	text, err := yaml.Marshal(document)
	Must(p.s.t, err)
	p.WriteConfig(string(text))
}

func hasCredentials(document map[string]any) bool {
	upstream, _ := document["upstream"].(map[string]any)
	secure, _ := upstream["tls"].(map[string]any)
	return upstream["identity"] != nil || upstream["login"] != nil || secure["cert"] != nil
}

func fillIn(document, defaults map[string]any) {
	for key, fallback := range defaults {
		switch given := document[key].(type) {
		case nil:
			document[key] = fallback
		case map[string]any:
			section, _ := fallback.(map[string]any)
			fillIn(given, section)
		}
	}
}

// WriteConfig replaces the config file, in one step, with exactly this text.
func (p *Proxy) WriteConfig(text string) {
	p.s.t.Helper()
	Must(p.s.t, os.WriteFile(p.ConfigFile+".new", []byte(text), 0o600))
	Must(p.s.t, os.Rename(p.ConfigFile+".new", p.ConfigFile))
}

// Start starts the process, again if it ran before, and waits until it is ready.
func (p *Proxy) Start() {
	p.s.t.Helper()
	p.Launch()
	p.AwaitStatus("/readyz", http.StatusOK)
}

// Launch starts the process and does not wait.
func (p *Proxy) Launch() {
	p.s.t.Helper()
	cmd := p.s.Command(p.Args...)
	cmd.Path, cmd.Env = cmp.Or(p.Binary, cmd.Path), append(cmd.Env, p.Env...)
	cmd.Stdout, cmd.Stderr = &p.log, &p.log
	var err error
	p.process, err = child.Start(cmd)
	Must(p.s.t, err)
}

// Signal sends a signal to the process.
func (p *Proxy) Signal(sig os.Signal) { p.process.Signal(sig) }

// Running reports whether the process has yet to exit.
func (p *Proxy) Running() bool { return p.process != nil && p.process.Running() }

// Kill is kill -9.
func (p *Proxy) Kill() {
	if p.process != nil {
		p.process.Kill()
	}
}

// Wait waits for the process to exit, and returns its status.
func (p *Proxy) Wait() int {
	p.s.t.Helper()
	code, err := p.process.ExitCode(client.Patience)
	Must(p.s.t, err)
	return code
}

// Stop drains the proxy with SIGTERM, and expects it to exit with status 0.
func (p *Proxy) Stop() {
	p.s.t.Helper()
	p.Signal(syscall.SIGTERM)
	if code := p.Wait(); code != 0 {
		p.s.t.Errorf("proxy %s exited with status %d after SIGTERM", p.Addr, code)
	}
}

// Logs returns all that the proxy has written, across restarts.
func (p *Proxy) Logs() string { return p.log.String() }

// AwaitLog waits until the log holds text.
func (p *Proxy) AwaitLog(text string) {
	p.s.t.Helper()
	p.s.Until(fmt.Sprintf("the log to say %q", text), func() bool { return strings.Contains(p.Logs(), text) })
}

// RSS returns the process's resident memory in bytes.
func (p *Proxy) RSS() int64 {
	p.s.t.Helper()
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.process.PID())).Output()
	Must(p.s.t, err)
	kib, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	Must(p.s.t, err)
	return kib << 10
}
