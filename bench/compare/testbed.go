//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
	"penstock/bench/internal/sink"
)

// Penstock keeps its defaults, but for the profiler and for limits that the idle connections would pass.
const penstockConfig = `listen: %s
advertise: ` + lab.Loopback + `
upstream: {brokers: [%q]}
admin: {listen: %q, pprof: true}
limits: {max_connections: 10000, max_connections_per_address: 10000}
`

// testbed is a new sink with a new proxy in front of it, for one trial.
type testbed struct {
	trial
	sink     *sink.Sink // nil on real Kafka
	upstream string
	settings string           // further lines of Penstock's config
	address  string           // where the load connects
	proxy    *process.Process // nil if direct
	admin    *lab.Admin       // nil unless it is Penstock
}

// withTestbed sets a trial up, runs it and takes it down.
func (r *rig) withTestbed(ctx context.Context, t trial, run func(*testbed) error) error {
	topic := sink.Config{Partitions: t.work.connections, Records: t.work.records, RecordBytes: t.work.recordBytes}
	if t.work.idle {
		topic.Partitions = 1
	}
	if t.work.sided {
		topic.SidePartitions = manyLeases - t.work.connections
	}
	if t.contender.hasEveryFeature() {
		topic.Others = lab.FeatureSources()
	}
	target, err := sink.Start(topic)
	if err != nil {
		return err
	}
	defer target.Close()
	s := &testbed{trial: t, sink: target, upstream: target.Addr(), address: target.Addr()}
	if t.contender == direct {
		return run(s)
	}
	return r.withProxy(ctx, s, run)
}

func (r *rig) withProxy(ctx context.Context, s *testbed, run func(*testbed) error) error {
	ports, err := r.startProxy(ctx, s)
	if err != nil {
		return err
	}
	defer s.proxy.Stop()
	if err = lab.AwaitReady(ctx, s.proxy, s.admin, ports); err == nil && s.contender.hasEveryFeature() {
		err = s.admin.AwaitFeatures(ctx, s.proxy)
	}
	if err == nil {
		err = run(s)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nThe proxy's last output:\n%s", err, s.proxy.Output())
	}
	return err
}

// startProxy returns the ports that the proxy is to listen on.
func (r *rig) startProxy(ctx context.Context, s *testbed) ([]uint16, error) {
	ports, err := lab.FreePorts()
	if err != nil {
		return nil, err
	}
	s.address = lab.OnLoopback(ports[0])
	file := filepath.Join(r.folder, "proxy.conf")
	var config string
	var command []string
	if s.contender.isHAProxy() {
		secure := ""
		if s.work.tls {
			secure = fmt.Sprintf("ssl crt %q ciphersuites %s", r.certificateFile(), cipher)
		}
		config = lab.HAProxyConfig(s.contender == tuned, lab.Relay{Bind: s.address + " " + secure, Server: s.upstream})
		command, ports = []string{r.haproxy, "-db", "-f", file}, ports[:1]
	} else {
		adminPort := ports[len(ports)-1]
		s.admin = lab.NewAdmin(lab.OnLoopback(adminPort))
		config = fmt.Sprintf(penstockConfig, s.address, s.upstream, lab.OnLoopback(adminPort)) + s.settings
		if s.work.tls {
			config += fmt.Sprintf("tls: {cert: %[1]q, key: %[1]q}\n", r.certificateFile())
		}
		config += s.contender.policies()
		command, ports = []string{r.penstock, "serve", "--config", file}, []uint16{ports[0], adminPort}
		if s.work.counted {
			command = append([]string{"env", "GODEBUG=memprofilerate=1"}, command...)
		}
	}
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	s.proxy, err = process.Start(ctx, r.proxyCore, filepath.Join(r.folder, "proxy.log"), command[0], command[1:]...)
	return ports, err
}

func (c contender) policies() string {
	const lease = "leases: [{topic: 'penstock-*'}"
	switch c {
	case full:
		return lab.EveryFeature
	case fullLeased:
		return strings.Replace(lab.EveryFeature, "leases: [", lease+", ", 1)
	case leased, manyLeased:
		return lease + "]\n"
	default:
		return ""
	}
}

// checkPath proves that the sink's load came on so many connections, and that the process under test made each of them.
// A listing of sockets can miss one while others open and close, so a failure has to repeat.
func (s *testbed) checkPath(connections int) (err error) {
	for range 3 {
		if err = s.tracePath(connections); err == nil {
			break
		}
	}
	return err
}

func (s *testbed) tracePath(connections int) error {
	owner := process.ID(os.Getpid())
	if s.proxy != nil {
		owner = s.proxy.ID
	}
	held, err := owner.Ports()
	if err != nil {
		return err
	}
	peers, sinkPort := s.sink.Peers(), netip.MustParseAddrPort(s.sink.Addr()).Port()
	if len(peers) != connections {
		return fmt.Errorf("the sink has load on %d connections, and not on %d", len(peers), connections)
	}
	for _, peer := range peers {
		if !held.Connected[[2]uint16{peer.Port(), sinkPort}] {
			return fmt.Errorf("load from %s reached the sink without passing through %s", peer, s.contender)
		}
	}
	return nil
}
