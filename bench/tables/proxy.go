//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// loadLimit is how long a table may take to catch up with a backlog.
const loadLimit = 5 * time.Minute

// roomy lifts a memory limit, so that the largest table does not stop.
const roomy = "max_memory_bytes: 16GiB"

// Penstock keeps its defaults, but for the profiler, for its memory limit and for room beside the watchers' connections.
const penstockConfig = `listen: %s
advertise: ` + lab.Loopback + `
upstream: {brokers: [%q]}
admin: {listen: %q, pprof: true, max_connections: 16384}
cluster: {name: %s}
sow_limits: {` + roomy + `}
data_dir: %q
`

// proxy is a running Penstock.
type proxy struct {
	*process.Process
	*lab.Admin
	bootstrap      string
	file, settings string
	tables         []string
	ports          []uint16
	environment    []string
}

// record is a row as HTTP gives it.
type record struct {
	Key   string
	Value json.RawMessage
}

// startProxy takes a table's definition, as one line of YAML, and variables to add to the environment.
func (s *testbed) startProxy(ctx context.Context, table string, environment ...string) (*proxy, error) {
	ports, err := lab.FreePorts()
	if err != nil {
		return nil, err
	}
	name, listen, admin := s.name(strconv.Itoa(len(s.proxies))), ports[0], ports[len(ports)-1]
	dataDir := filepath.Join(s.Folder, name+".data")
	p := &proxy{
		Admin: lab.NewAdmin(lab.OnLoopback(admin)), bootstrap: lab.OnLoopback(listen), file: filepath.Join(s.Folder, name+".yaml"),
		settings: fmt.Sprintf(penstockConfig, lab.OnLoopback(listen), s.Bootstrap, lab.OnLoopback(admin), name, dataDir),
		ports:    []uint16{listen, admin}, environment: environment,
	}
	s.AtClose(func() { _ = os.RemoveAll(dataDir) })
	if err := p.writeConfig(table); err != nil {
		return nil, err
	}
	return p, s.launch(ctx, p)
}

// launch starts a proxy's process, for the first time or again.
func (s *testbed) launch(ctx context.Context, p *proxy) (err error) {
	command := exec.CommandContext(ctx, s.Penstock, "serve", "--config", p.file)
	command.Env = append(os.Environ(), p.environment...)
	if p.Process, err = process.Launch(command, p.file+".log"); err != nil {
		return err
	}
	s.AtClose(p.Stop)
	s.proxies = append(s.proxies, p)
	return lab.AwaitReady(ctx, p.Process, p.Admin, p.ports)
}

func (p *proxy) writeConfig(table string) error {
	p.tables = append(p.tables, table)
	return os.WriteFile(p.file, fmt.Appendf(nil, "%ssow: [%s]\n", p.settings, strings.Join(p.tables, ", ")), 0o600)
}

func (p *proxy) addTable(ctx context.Context, table string) error {
	if err := p.writeConfig(table); err != nil {
		return err
	}
	_, err := p.Post(ctx, "/v1/reload", "")
	return err
}

func (p *proxy) getJSON(ctx context.Context, path string, answer any) error {
	body, err := p.Get(ctx, path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, answer); err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	return nil
}

// awaitRows waits until a table includes every earlier write, and proves that it then has so many rows.
func (p *proxy) awaitRows(ctx context.Context, table string, want int) error {
	err := lab.PollFor(ctx, loadLimit, p.Alive, func() error {
		_, err := p.Get(ctx, "/v1/sow/"+table+"?limit=0")
		if err != nil {
			_ = lab.Pause(ctx, 40*time.Millisecond) // A refusal may be immediate, and the proxy is busy.
		}
		return err
	})
	if err != nil {
		return err
	}
	return checkRows(ctx, proxyTable{p, table}, want)
}

// proxyTable is one table in a proxy's memory.
type proxyTable struct {
	*proxy
	name string
}

func (t proxyTable) value(ctx context.Context, key []byte) ([]byte, error) {
	var found record
	err := t.getJSON(ctx, fmt.Sprintf("/v1/sow/%s/keys/%s?consistency=local", t.name, key), &found)
	return found.Value, err
}

func (t proxyTable) rows(ctx context.Context) (int, error) {
	tables, err := t.Tables(ctx)
	if err != nil {
		return 0, err
	}
	for _, table := range tables {
		if table.Name == t.name {
			return table.Rows, nil
		}
	}
	return 0, fmt.Errorf("the proxy does not list table %s", t.name)
}
