package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/wake"
	"penstock/wire"
)

const (
	discoveryInterval = 5 * time.Second
	discoveryRetry    = 250 * time.Millisecond
	discoveryTimeout  = 10 * time.Second // for one question
	// A broker logs a failed authentication each time that it is asked without
	// credentials, so that is tried only now and then.
	anonymousRetry = 10 * time.Minute
)

// discovery keeps the directory and the server's readiness up to date. Without
// it a restarted proxy would have no ports for the clients that still know them.
type discovery struct {
	server    *Server
	refusals  int // of the anonymous request, in a row
	refusedAt time.Time
}

func (d *discovery) run(ctx context.Context) {
	s := d.server
	for {
		err := d.round(ctx)
		if ctx.Err() != nil {
			return
		}
		d.report(err)
		for node, address := range s.brokers.beginWatches() {
			s.background.Go(func() { d.watchDropped(ctx, node, address) })
		}
		interval := discoveryInterval
		if err != nil {
			interval = discoveryRetry
		}
		// Failed dials ask for a round, but never more often than the retry pace.
		if !wake.Pause(ctx, discoveryRetry) || !s.rediscover.Wait(ctx, interval-discoveryRetry) {
			return
		}
	}
}

func (d *discovery) report(err error) {
	s := d.server
	if err != nil {
		err = fmt.Errorf("no broker can be reached: %w", err)
	}
	before := *s.unreachable.Swap(&err)
	switch {
	case err == nil && before != nil:
		s.log.Info("the cluster is reachable")
	case err != nil && (before == nil || errors.Is(before, errStarting)):
		s.log.Warn("the cluster is not reachable; will keep trying", zap.Error(err))
	}
}

// round always dials as a forwarded connection would, since that is what
// readiness promises. It fails only if every address does: a broker that is
// stuck still accepts connections.
func (d *discovery) round(ctx context.Context) error {
	var failures error
	for untried := d.server.brokers.entrances(); len(untried) > 0; {
		u, err := connectToAny(ctx, untried, d.server.config.UpstreamTLS)
		if err != nil {
			return errors.Join(failures, err)
		}
		if err = d.consult(ctx, u); err == nil {
			return nil
		}
		failures = errors.Join(failures, err)
		untried = slices.DeleteFunc(untried, func(address string) bool { return address == u.address })
	}
	return failures
}

func (d *discovery) consult(ctx context.Context, u upstream) error {
	s := d.server
	defer func() { _ = u.tcp.Close() }()
	defer context.AfterFunc(ctx, func() { _ = u.tcp.Close() })()
	_, err := d.request(u, kmsg.NewPtrApiVersionsRequest())
	if s.brokers.noteStuck(u.address, err != nil); err != nil {
		return fmt.Errorf("the broker at %s: %w", u.address, err)
	}
	if s.config.Discover != nil {
		asking, cancel := context.WithTimeout(ctx, discoveryTimeout)
		defer cancel()
		addresses, err := s.config.Discover(asking)
		if err == nil {
			s.brokers.learnAll(addresses)
			return nil
		}
		s.log.Debug("cannot list the brokers with the proxy's own identity", zap.Error(err))
	}
	return d.listAnonymously(u)
}

func (d *discovery) listAnonymously(u upstream) error {
	s := d.server
	// One hang-up may be a broker that is stopping; two in a row mean SASL.
	const refusalsForSASL = 2
	if (d.refusals >= refusalsForSASL || s.saslRequired.Load()) && time.Since(d.refusedAt) < anonymousRetry {
		return nil
	}
	reply, err := d.request(u, brokerListRequest())
	if err == nil {
		d.refusals = 0
		s.saslRequired.Store(false)
		s.brokers.learnAll(brokerList(reply.(*kmsg.MetadataResponse)))
		return nil
	}
	if isHangUp(err) {
		d.refusals, d.refusedAt = d.refusals+1, time.Now()
	}
	if !isHangUp(err) || d.refusals < refusalsForSASL && !s.saslRequired.Load() {
		return fmt.Errorf("the broker at %s would not list the brokers: %w", u.address, err)
	}
	if d.refusals == refusalsForSASL {
		s.log.Info("the cluster needs SASL, so brokers are learnt from the replies to clients")
	}
	return nil
}

func (d *discovery) request(u upstream, request kmsg.Request) (kmsg.Response, error) {
	_ = u.tcp.SetDeadline(time.Now().Add(discoveryTimeout))
	stream := u.stream()
	if _, err := stream.Write(ownRequest(request)); err != nil {
		return nil, err
	}
	start := make([]byte, wire.SizeBytes)
	if _, err := io.ReadFull(stream, start); err != nil {
		return nil, err
	}
	size, err := wire.FrameSize(start, maxDecodedRequestBytes)
	if err != nil {
		reason, cause := explainSize(start, err)
		return nil, explainPeer("broker", reason, cause)
	}
	payload := make([]byte, size-wire.SizeBytes)
	if _, err := io.ReadFull(stream, payload); err != nil {
		return nil, err
	}
	_, length, err := wire.ParseReplyHeader(payload, kmsg.Key(request.Key()), request.GetVersion())
	if err != nil {
		return nil, err
	}
	reply := request.ResponseKind()
	return reply, reply.ReadFrom(payload[length:])
}

// brokerListRequest asks for no topics, at a version that Kafka 1 to 4 speak.
func brokerListRequest() kmsg.Request {
	return &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
}

func brokerList(reply *kmsg.MetadataResponse) map[int32]string {
	addresses := map[int32]string{}
	for _, b := range reply.Brokers {
		addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	return addresses
}
