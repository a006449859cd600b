//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"penstock/bench/internal/lab"
)

// kroxyliciousConfig has no filters. It takes the cluster's address, and then its own.
const kroxyliciousConfig = `
virtualClusters:
  - name: bench
    targetCluster: {bootstrapServers: %q}
    gateways:
      - name: plain
        portIdentifiesNode:
          bootstrapAddress: %q
          nodeIdRanges: [{name: brokers, start: 0, end: 3}]
`

func (r *rig) startKroxylicious(ctx context.Context) (p path, _ error) {
	classpath, err := lab.InstallJars(ctx, "kroxylicious")
	if err != nil {
		return p, err
	}
	ports, err := lab.FreePorts()
	if err != nil {
		return p, err
	}
	p = path{name: "Kroxylicious", bootstrap: lab.OnLoopback(ports[0])}
	// AwaitReady sees only IPv4 sockets.
	command := exec.CommandContext(ctx, "java", "-Djava.net.preferIPv4Stack=true", "-classpath", classpath,
		"RunKroxylicious", fmt.Sprintf(kroxyliciousConfig, r.Bootstrap, p.bootstrap))
	p.proxy, err = lab.LaunchProxy(ctx, &r.Cleanups, command, filepath.Join(r.Folder, "kroxylicious.log"), nil, ports[:1])
	return p, err
}
