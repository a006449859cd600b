package brokers

import (
	"context"
	"errors"
	"net"

	"go.uber.org/zap"

	"penstock/internal/probe"
	"penstock/proxy/internal/socket"
)

// ErrSilent is why the clients of a silent broker are sent away.
var ErrSilent = errors.New("the cluster has dropped the broker, and it does not answer")

// watchDropped makes a frozen or cut-off broker look like a dead one, for as long as it is both dropped and silent.
// Clients leave a dead broker at once, but wait out several timeouts in a row for one that still accepts connections.
// The list alone is no proof, since the broker that gave it may be behind.
func (d *Discovery) watchDropped(ctx context.Context, node int32, address string) {
	defer d.Directory.endWatch(node)
	dial := func(ctx context.Context) (net.Conn, error) { return socket.Dial(ctx, address, d.TLS) }
	for first := true; probe.IsSilent(ctx, probe.SilentAfter, dial) && d.Directory.markSilent(node, address); first = false {
		if first {
			d.Log.Warn("a broker is silent, so its clients are sent away", zap.Int32("node", node), zap.String("address", address))
		}
		d.OnSilent(address)
	}
}

// beginWatches returns the addresses of the dropped brokers that nobody watches yet.
func (d *Directory) beginWatches() map[int32]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	dropped := map[int32]string{}
	for node, b := range d.brokers {
		if b.unlisted && !b.watched && b.address != "" {
			b.watched, dropped[node] = true, b.address
		}
	}
	return dropped
}

// markSilent fails if the broker is listed again, or has moved.
func (d *Directory) markSilent(node int32, address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.brokers[node]
	if b == nil || b.address != address || !b.unlisted {
		return false
	}
	b.silent = true
	return true
}

func (d *Directory) endWatch(node int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := d.brokers[node]; b != nil {
		b.watched, b.silent = false, false
	}
}

// IsSilent reports that the cluster has dropped the broker, and that it does not answer.
func (d *Directory) IsSilent(node int32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.brokers[node]
	return b != nil && b.silent
}
