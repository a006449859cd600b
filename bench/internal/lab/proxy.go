//go:build linux

package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"penstock/bench/internal/process"
)

// Proxy is a running Penstock.
type Proxy struct {
	*process.Process
	*Admin
	Bootstrap string
}

// StartProxy starts Penstock with some policies, as a deployment of its own under a name, and waits until it is ready.
func (b *Bench) StartProxy(ctx context.Context, cleanups *Cleanups, name, upstream, policies string) (*Proxy, error) {
	p, err := b.LaunchPenstock(ctx, cleanups, name, upstream, policies)
	if err != nil {
		return nil, err
	}
	return p, p.awaitReady(ctx)
}

// StartSecuredProxy is StartProxy for sections that include upstream. Its HTTP side takes a token, as one with credentials must.
func (b *Bench) StartSecuredProxy(ctx context.Context, cleanups *Cleanups, name, sections string) (*Proxy, error) {
	p, err := b.launch(ctx, cleanups, name, rand.Text(), sections)
	if err != nil {
		return nil, err
	}
	return p, p.awaitReady(ctx)
}

func (p *Proxy) awaitReady(ctx context.Context) error {
	if err := AwaitReady(ctx, p.Process, p.Admin, nil); err != nil {
		return fmt.Errorf("%w\nThe proxy's last output:\n%s", err, p.Output())
	}
	return nil
}

// LaunchPenstock is StartProxy for one that may take long to be ready. It waits only until that listens.
func (b *Bench) LaunchPenstock(ctx context.Context, cleanups *Cleanups, name, upstream, policies string) (*Proxy, error) {
	return b.launch(ctx, cleanups, name, "", fmt.Sprintf("upstream: {brokers: [%q]}\n%s", upstream, policies))
}

func (b *Bench) launch(ctx context.Context, cleanups *Cleanups, name, token, sections string) (*Proxy, error) {
	ports, err := FreePorts()
	if err != nil {
		return nil, err
	}
	listen, http := ports[0], ports[len(ports)-1]
	file := filepath.Join(b.Folder, name+".yaml")
	var tokens string
	if token != "" {
		tokens = fmt.Sprintf("{name: bench, token: %s, role: admin}", token)
	}
	config := fmt.Appendf(nil, "listen: %s\nadmin: {listen: %q, pprof: true, tokens: [%s]}\ncluster: {name: %s}\n%s\n",
		OnLoopback(listen), OnLoopback(http), tokens, name, sections)
	if err := os.WriteFile(file, config, 0o600); err != nil {
		return nil, err
	}
	p := &Proxy{Admin: NewAdmin(OnLoopback(http)), Bootstrap: OnLoopback(listen)}
	p.token = token
	command := exec.CommandContext(ctx, b.Penstock, "serve", "--config", file)
	if p.Process, err = LaunchProxy(ctx, cleanups, command, file+".log", nil, []uint16{listen, http}); err != nil {
		return nil, err
	}
	return p, nil
}

// LaunchProxy runs any proxy until the cleanups, and waits for it as AwaitReady does.
func LaunchProxy(ctx context.Context, cleanups *Cleanups, command *exec.Cmd, log string, admin *Admin, ports []uint16) (*process.Process, error) {
	proxy, err := process.Launch(command, log)
	if err != nil {
		return nil, err
	}
	cleanups.AtClose(proxy.Stop)
	if err := AwaitReady(ctx, proxy, admin, ports); err != nil {
		return nil, fmt.Errorf("%w\nThe proxy's last output:\n%s", err, proxy.Output())
	}
	return proxy, nil
}

// CPUDuring gives the CPU time that a process uses while work runs.
func CPUDuring(of interface{ CPU() (time.Duration, error) }, work func() error) (time.Duration, error) {
	before, err := of.CPU()
	if err != nil {
		return 0, err
	}
	err = work()
	after, failure := of.CPU()
	return after - before, errors.Join(err, failure)
}
