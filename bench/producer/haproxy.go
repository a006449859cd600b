//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"penstock/bench/internal/lab"
)

// relayedListener is the one that the test cluster advertises on another address than it binds, for a TCP relay to take.
const relayedListener = "RELAYED://"

func (r *rig) startHAProxy(ctx context.Context) (p path, _ error) {
	program, err := lab.FindHAProxy("")
	if err != nil {
		return p, err
	}
	relays, err := r.relays(ctx)
	if err != nil {
		return p, err
	}
	file := filepath.Join(r.Folder, "haproxy.conf")
	if err := errors.Join(r.Machine.NoteVersion(ctx, program, "-v"), os.WriteFile(file, []byte(lab.HAProxyConfig(true, relays...)), 0o600)); err != nil {
		return p, err
	}
	p = path{name: "HAProxy, tuned", bootstrap: relays[0].Bind}
	var ports []uint16
	for _, relay := range relays {
		ports = append(ports, netip.MustParseAddrPort(relay.Bind).Port())
	}
	p.proxy, err = lab.LaunchProxy(ctx, &r.Cleanups, exec.CommandContext(ctx, program, "-db", "-f", file), file+".log", nil, ports)
	return p, err
}

// relays lead from the address that each broker advertises to the one that it binds.
func (r *rig) relays(ctx context.Context) (relays []lab.Relay, _ error) {
	brokers, err := r.Admin.ListBrokers(ctx)
	if err != nil {
		return nil, err
	}
	described, err := r.Admin.DescribeBrokerConfigs(ctx, brokers.NodeIDs()...)
	if err != nil {
		return nil, err
	}
	for _, broker := range described {
		addresses := map[string]string{}
		for _, config := range broker.Configs {
			_, rest, _ := strings.Cut(config.MaybeValue(), relayedListener)
			addresses[config.Key], _, _ = strings.Cut(rest, ",")
		}
		relay := lab.Relay{Bind: addresses["advertised.listeners"], Server: addresses["listeners"]}
		if bind, err := netip.ParseAddrPort(relay.Bind); err != nil || !bind.Addr().IsLoopback() {
			return nil, fmt.Errorf("broker %s has no %s listener on loopback: use the cluster of `make kafka`", broker.Name, relayedListener)
		}
		relays = append(relays, relay)
	}
	return relays, nil
}
