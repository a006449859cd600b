package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
)

// silentAfter is how long a broker that the cluster has dropped may take to answer.
const silentAfter = 3 * time.Second

var errSilent = errors.New("the cluster has dropped the broker, and it does not answer")

// watchDropped makes a frozen or cut-off broker look like a dead one, for as long as it is both dropped and silent.
// Clients leave a dead broker at once, but wait out several timeouts in a row for one that still accepts connections.
// The list alone is no proof, since the broker that gave it may be behind.
func (d *discovery) watchDropped(ctx context.Context, node int32, address string) {
	s := d.server
	defer s.brokers.endWatch(node)
	for first := true; d.isSilent(ctx, address) && s.brokers.markSilent(node, address); first = false {
		if first {
			s.log.Warn("a broker is silent, so its clients are sent away", zap.Int32("node", node), zap.String("address", address))
		}
		for _, l := range s.loops {
			l.post(func() { l.leave(address) })
		}
	}
}

// isSilent is false for a broker that refuses connections, which needs no help to be avoided.
func (d *discovery) isSilent(running context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(running, silentAfter)
	defer cancel()
	began := time.Now()
	u, err := connectTo(ctx, address, d.server.config.UpstreamTLS)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = u.tcp.Close() })
		_, err = d.request(u, kmsg.NewPtrApiVersionsRequest())
	}
	// A dial can meet the deadline a moment before the context does.
	return err != nil && running.Err() == nil && time.Since(began) > silentAfter*9/10
}

// leave ends the connections that depend on a silent broker. An idle one stays, since it may hold a lease.
func (l *loop) leave(address string) {
	for k := range l.links {
		if c := k.conn; c.upstream == address && (c.owesReplies() || c.writesBlind || !c.requests.out.empty()) {
			k.loseBroker(reasonBrokerUnreachable, errSilent)
			k.pump()
		}
	}
}

// beginWatches returns the addresses of the dropped brokers that nobody watches yet.
func (d *directory) beginWatches() map[int32]string {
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
func (d *directory) markSilent(node int32, address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.brokers[node]
	if b == nil || b.address != address || !b.unlisted {
		return false
	}
	b.silent = true
	return true
}

func (d *directory) endWatch(node int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := d.brokers[node]; b != nil {
		b.watched, b.silent = false, false
	}
}

func (d *directory) isSilent(node int32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.brokers[node]
	return b != nil && b.silent
}
