package brokers

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/wake"
	"penstock/proxy/internal/socket"
	"penstock/wire"
)

const (
	discoveryInterval = 5 * time.Second
	discoveryRetry    = 250 * time.Millisecond
	discoveryTimeout  = 10 * time.Second // for one question
	maxReplyBytes     = 8 << 20
	// A broker logs a failed authentication each time that it is asked without
	// credentials, so that is tried only now and then.
	anonymousRetry = 10 * time.Minute
)

var errStarting = errors.New("no broker has been reached yet")

// Discovery keeps a Directory up to date, and knows whether the cluster can be reached.
// Without it a restarted proxy would have no ports for the clients that still know them.
type Discovery struct {
	Directory *Directory
	// TLS and List are proxy.Config's DiscoveryTLS and Discover. Either may be nil.
	TLS  func() *tls.Config
	List func(context.Context) (map[int32]string, error)
	// OnSilent is called again and again while the broker at an address is silent.
	OnSilent func(address string)
	// Soon asks for a round ahead of time.
	Soon wake.Signal
	Log  *zap.Logger
	// SASLRequired is set by whoever sees a broker accept a SASL handshake, and
	// cleared when one lists the brokers without.
	SASLRequired atomic.Bool

	unreachable atomic.Pointer[error] // nil before the first round
	refusals    int                   // of the anonymous request, in a row
	refusedAt   time.Time
}

// Err returns nil if the last round reached a broker, and otherwise says why not.
func (d *Discovery) Err() error { return *cmp.Or(d.unreachable.Load(), &errStarting) }

// Run asks for the brokers, round after round, until ctx ends.
func (d *Discovery) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	for {
		err := d.round(ctx)
		if ctx.Err() != nil {
			return
		}
		d.report(err)
		for node, address := range d.Directory.beginWatches() {
			watching.Go(func() { d.watchDropped(ctx, node, address) })
		}
		interval := discoveryInterval
		if err != nil {
			interval = discoveryRetry
		}
		// Failed dials ask for a round, but never more often than the retry pace.
		if !wake.Pause(ctx, discoveryRetry) || !d.Soon.Wait(ctx, interval-discoveryRetry) {
			return
		}
	}
}

func (d *Discovery) report(err error) {
	if err != nil {
		err = fmt.Errorf("no broker can be reached: %w", err)
	}
	before := d.Err()
	d.unreachable.Store(&err)
	switch {
	case err == nil && before != nil:
		d.Log.Info("the cluster is reachable")
	case err != nil && (before == nil || errors.Is(before, errStarting)):
		d.Log.Warn("the cluster is not reachable; will keep trying", zap.Error(err))
	}
}

// round always dials as a forwarded connection would, as far as it can, since that is what
// readiness promises. It fails only if every address does: a broker that is
// unresponsive still accepts connections.
func (d *Discovery) round(ctx context.Context) error {
	var failures error
	for untried := d.Directory.bootstrapAddresses(); len(untried) > 0; {
		conn, err := socket.DialAny(ctx, untried, d.TLS)
		if err != nil {
			return errors.Join(failures, err)
		}
		if err = d.consult(ctx, conn); err == nil {
			return nil
		}
		failures = errors.Join(failures, err)
		untried = slices.DeleteFunc(untried, func(address string) bool { return address == conn.Dialled })
	}
	return failures
}

func (d *Discovery) consult(ctx context.Context, conn *socket.Conn) error {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err := Exchange(conn, kmsg.NewPtrApiVersionsRequest())
	if d.Directory.noteUnresponsive(conn.Dialled, err != nil); err != nil {
		return fmt.Errorf("the broker at %s: %w", conn.Dialled, err)
	}
	if d.List != nil {
		asking, cancel := context.WithTimeout(ctx, discoveryTimeout)
		defer cancel()
		addresses, err := d.List(asking)
		if err == nil {
			d.Directory.LearnAll(addresses)
			return nil
		}
		d.Log.Debug("cannot list the brokers with the proxy's own identity", zap.Error(err))
	}
	return d.listAnonymously(conn)
}

func (d *Discovery) listAnonymously(conn *socket.Conn) error {
	// One hang-up may be a broker that is stopping; two in a row mean SASL.
	const refusalsForSASL = 2
	if (d.refusals >= refusalsForSASL || d.SASLRequired.Load()) && time.Since(d.refusedAt) < anonymousRetry {
		return nil
	}
	reply, err := Exchange(conn, ListRequest())
	if err == nil {
		d.refusals = 0
		d.SASLRequired.Store(false)
		d.Directory.LearnAll(Listed(reply))
		return nil
	}
	if socket.IsHangUp(err) {
		d.refusals, d.refusedAt = d.refusals+1, time.Now()
	}
	if !socket.IsHangUp(err) || d.refusals < refusalsForSASL && !d.SASLRequired.Load() {
		return fmt.Errorf("the broker at %s would not list the brokers: %w", conn.Dialled, err)
	}
	if d.refusals == refusalsForSASL {
		d.Log.Info("the cluster needs SASL, so brokers are learnt from the replies to clients")
	}
	return nil
}

// Exchange sends a request and reads its reply, on a connection that is not on a loop.
func Exchange(conn *socket.Conn, request kmsg.Request) (kmsg.Response, error) {
	_ = conn.SetDeadline(time.Now().Add(discoveryTimeout))
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID("penstock"))
	if _, err := conn.Write(formatter.AppendRequest(nil, request, -1)); err != nil {
		return nil, err
	}
	start := make([]byte, wire.SizeBytes)
	if _, err := io.ReadFull(conn, start); err != nil {
		return nil, err
	}
	size, err := wire.FrameSize(start, maxReplyBytes)
	if err != nil {
		return nil, socket.BadInput("broker", cmp.Or(socket.OtherProtocol(start), err))
	}
	payload := make([]byte, size-wire.SizeBytes)
	if _, err := io.ReadFull(conn, payload); err != nil {
		return nil, err
	}
	_, length, err := wire.ParseReplyHeader(payload, kmsg.Key(request.Key()), request.GetVersion())
	if err != nil {
		return nil, err
	}
	reply := request.ResponseKind()
	return reply, reply.ReadFrom(payload[length:])
}

// ListRequest asks for no topics, at a version that Kafka 1 to 4 speak.
func ListRequest() kmsg.Request {
	return &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
}

// Listed returns the addresses in the reply to a ListRequest, by node id.
func Listed(reply kmsg.Response) map[int32]string {
	addresses := map[int32]string{}
	for _, b := range reply.(*kmsg.MetadataResponse).Brokers {
		addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	return addresses
}
