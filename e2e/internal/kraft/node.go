package kraft

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"penstock/e2e/internal/child"
	"penstock/e2e/internal/ports"
)

const (
	clusterID  = "cGVuc3RvY2stdGVzdGluZw"
	controller = "CONTROLLER"
)

// Node is one Kafka process.
type Node struct {
	ID int32

	cluster *Cluster
	addrs   map[string]string // by listener
	process *child.Process
	log     child.Output
}

// Addr returns the address to which a listener is bound.
func (n *Node) Addr(listener string) string { return n.addrs[listener] }

// Move gives the node new ports, from its next start on. The quorum is static, so a controller cannot move.
func (n *Node) Move() error {
	r, err := ports.Reserve()
	if err != nil {
		return err
	}
	n.cluster.reserved = append(n.cluster.reserved, r)
	n.addrs = map[string]string{Plain: ports.Addr(r.First), controller: ports.Addr(r.First + 1)}
	for i, name := range slices.Sorted(maps.Keys(n.cluster.config.Listeners)) {
		n.addrs[name] = ports.Addr(r.First + 2 + i)
	}
	return nil
}

// Start starts the node, with the data that it had, and waits until it serves clients.
func (n *Node) Start() error {
	if err := n.launch(); err != nil {
		return err
	}
	return n.await()
}

// Stop shuts the node down in order, which hands its partitions to others.
func (n *Node) Stop() error {
	n.Signal(syscall.SIGTERM)
	_, err := n.process.ExitCode(startLimit)
	return err
}

// Kill ends the node at once.
func (n *Node) Kill() {
	if n.process != nil {
		n.process.Kill()
	}
}

// Signal sends sig to the node.
func (n *Node) Signal(sig os.Signal) { n.process.Signal(sig) }

func (n *Node) dir() string { return filepath.Join(n.cluster.dir, strconv.Itoa(int(n.ID))) }

func (n *Node) launch() error {
	file := n.dir() + ".properties"
	if err := os.WriteFile(file, n.properties(), 0o600); err != nil {
		return err
	}
	cmd, err := n.cluster.installer.JavaBroker(file, "--cluster-id", clusterID)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Environ(), n.cluster.config.Env...)
	cmd.Stdout, cmd.Stderr = &n.log, &n.log
	// The node halts when its input ends, which it does when this process is gone.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	n.process, err = child.Start(cmd)
	return err
}

// await relies on a broker opening its ports last, after the controller has unfenced it.
func (n *Node) await() error {
	deadline := time.After(startLimit)
	for !accepts(n.Addr(Plain)) {
		select {
		case <-n.process.Exited():
			return fmt.Errorf("node %d exited while starting:\n%s", n.ID, n.log.Tail(40))
		case <-deadline:
			return fmt.Errorf("node %d did not start within %v:\n%s", n.ID, startLimit, n.log.Tail(40))
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}
