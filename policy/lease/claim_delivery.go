package lease

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/claim"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
	"penstock/wire"
)

// claimRelays is the interceptor that follows the Manager.
type claimRelays struct{ claims *claims }

// Wants asks for whatever may have been readdressed.
func (c claimRelays) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce && c.claims.users.Load() > 0 {
		return proxy.Early
	}
	return proxy.Ignore
}

// Open returns the courier of one connection.
func (c claimRelays) Open(conn *proxy.Conn) proxy.Handler {
	return &courier{claimant: conn.Handler(c.claims).(*claimant)} // Chain has both
}

// delivery is a Produce request that was readdressed.
type delivery struct {
	// Of its parts, some are claimed, and those that reach the courier are lifted.
	parts, claimed, lifted []*part
	// results has one for each lifted part, up to the first that failed.
	results []claim.Result
	// seatless are the leased parts that passed with no seat, having landed before.
	seatless map[*part]bool
	// repeating says that a write with acks=0 has to be judged and stamped again, from repeatAt on.
	repeating bool
	repeatAt  time.Time
	// failedStamps counts those that the broker turned down.
	failedStamps int
}

// courier holds a request while its claimed batches are written. So, as on a
// broker, one connection's requests take effect one at a time and in order, an
// EndTxn included, and it has no more than one in memory.
type courier struct {
	*claimant
	relay *claim.Relay
	// cancel is set while batches are on their way.
	cancel context.CancelFunc
}

// Request writes the claimed batches first, and forwards the rest only if they
// landed. Forwarding a part of a request that failed would lose records.
func (c *courier) Request(r *proxy.Request) proxy.Verdict {
	d := c.delivery
	switch {
	case d == nil:
		return proxy.Forward
	case c.cancel != nil:
		return proxy.Park
	case d.repeating:
		return c.repeat(r, d)
	case d.results == nil:
		return c.send(r, d)
	case !r.ExpectsReply() && c.planRepeat(d):
		c.unstamp(r)
		return c.repeat(r, d)
	}
	rest, err := withoutClaimed(r, d)
	if err != nil {
		return r.Close(err)
	}
	addResults := func(response *kmsg.ProduceResponse) {
		for i, result := range d.results {
			addResult(response, d.lifted[i].to, result)
		}
	}
	last := d.results[len(d.results)-1]
	if !r.ExpectsReply() {
		c.endTurn(written(last))
	}
	if written(last) && (len(rest.Topics) > 0 && c.stillAdmitted(d) || len(rest.Topics) == 0 && !r.ExpectsReply()) {
		r.Replace(rest)
		r.OnReply(editReply(addResults))
		return proxy.Forward
	}
	response := gate.ProduceRefusal(rest, func(string, [16]byte, int32) gate.Refusal { return gate.Refusal{} })
	addResults(response)
	return c.answerUnwritten(r, response, slices.DeleteFunc(d.parts, func(p *part) bool {
		// After a broker's final error, the order of what follows is its affair.
		i := slices.Index(d.lifted, p)
		return i >= 0 && i < len(d.results) && !kerr.IsRetriable(kerr.ErrorForCode(d.results[i].ErrorCode))
	}))
}

// planRepeat reports whether a write with acks=0 failed in a way for which another client would
// be told to retry. The other batches of a larger request have their stamps already, so it cannot go round again.
func (c *courier) planRepeat(d *delivery) bool {
	p, code := d.parts[0], d.results[0].ErrorCode
	if rule := c.claims.find(p.Topic); len(d.parts) > 1 || p.ProducerID != ledger.NoID || rule == nil || string(rule.Topic) != p.target.Topic {
		return false
	}
	switch {
	case c.stampFailed(p.target, code) && d.failedStamps < maxBlindAttempts:
		d.failedStamps++
	case code == kerr.NotEnoughReplicas.Code:
		d.repeatAt = time.Now().Add(gate.RetryPause)
	default:
		return false
	}
	d.repeating, d.lifted, d.results = true, nil, nil
	return true
}

// repeat keeps to the partition that the write was addressed to.
func (c *courier) repeat(r *proxy.Request, d *delivery) proxy.Verdict {
	if pause := time.Until(d.repeatAt); pause > 0 {
		return r.Postpone(pause)
	}
	if verdict := c.decideProduce(r); verdict != proxy.Forward {
		return verdict
	}
	d.repeating = false
	return c.send(r, d)
}

// stillAdmitted reports whether the rest of a request may go on. It was judged
// before the wait, in which the proxy may have lapsed or a lease been lost.
func (c *courier) stillAdmitted(d *delivery) bool {
	v, ok := c.view()
	return ok && !slices.ContainsFunc(d.parts, func(p *part) bool {
		s, needed := c.seatUnder(p)
		return needed && !d.seatless[p] && (s == nil || !s.admits(v, p.ProducerID))
	})
}

// seatUnder reports whether a part is a direct write under a lease, and returns
// the connection's seat there, if it has one.
func (c *courier) seatUnder(p *part) (s *seat, needed bool) {
	rule := c.rules.Load().find(p.Topic)
	if p.rule != nil || rule == nil || rule.shared() {
		return nil, false
	}
	return c.seats[rule.leased(p.Resource)], true
}

// seatlessParts goes by what the seats said to the Manager, and not by the log,
// which may have moved on already.
func (c *courier) seatlessParts(d *delivery) map[*part]bool {
	seatless := make(map[*part]bool)
	for _, p := range d.parts {
		if s, needed := c.seatUnder(p); needed && (s == nil || !s.listed || s.producerID != p.ProducerID) {
			seatless[p] = true
		}
	}
	return seatless
}

func written(result claim.Result) bool {
	return result.ErrorCode == 0 || result.ErrorCode == kerr.DuplicateSequenceNumber.Code
}

// withoutClaimed returns the request less the batches that have a result.
func withoutClaimed(r *proxy.Request, d *delivery) (*kmsg.ProduceRequest, error) {
	if len(d.results) == len(d.parts) {
		return &kmsg.ProduceRequest{Version: r.Version(), Acks: d.parts[0].acks}, nil
	}
	lifted := make(map[replyKey]bool, len(d.results))
	for _, p := range d.lifted[:len(d.results)] {
		lifted[p.to] = true
	}
	return without(r, lifted)
}

func (c *courier) send(r *proxy.Request, d *delivery) proxy.Verdict {
	request, err := decodeAs[*kmsg.ProduceRequest](r)
	if err == nil && (c.relay == nil || !c.relay.Suits(r.Version())) {
		c.Close()
		c.relay, err = claim.NewRelay(c.cluster, r.Version())
	}
	if err != nil {
		return r.Close(err)
	}
	var batches []claim.Batch
	for _, p := range d.claimed {
		records, found := recordsAt(request, p.to)
		if !found { // the Manager answers for a batch that had landed
			d.parts = slices.DeleteFunc(d.parts, func(other *part) bool { return other == p })
			continue
		}
		header, _ := wire.ParseBatchHeader(records)
		d.lifted, batches = append(d.lifted, p), append(batches, claim.Batch{
			Topic: p.target.Topic, Partition: p.target.Partition, Records: records, TransactionalID: p.transactionalID,
			Repeatable: header.ProducerID >= 0, Check: c.leaseCheck(p),
		})
	}
	if len(batches) == 0 {
		return proxy.Forward
	}
	ctx, cancel := context.WithTimeout(context.Background(), holdFor(request))
	c.cancel, d.seatless = cancel, c.seatlessParts(d)
	go func(relay *claim.Relay) {
		defer cancel()
		results := c.claims.relayAll(ctx, relay, batches)
		c.conn.Resume(func() {
			c.cancel, d.results = nil, results
			c.reportFailure(d.lifted[len(results)-1], results[len(results)-1])
		})
	}(c.relay)
	return proxy.Park
}

func (c *claims) relayAll(ctx context.Context, relay *claim.Relay, batches []claim.Batch) []claim.Result {
	var results []claim.Result
	for _, b := range batches {
		result := relay.Send(ctx, b)
		if results = append(results, result); !written(result) {
			c.report.failed.Inc()
			break
		}
		c.report.written.Inc()
		c.report.bytes.Add(float64(len(b.Records)))
	}
	return results
}

// leaseCheck returns a check that any goroutine may run. It stops a retry that
// could land after the client's own, on another connection.
func (c *courier) leaseCheck(p *part) func(retry bool) error {
	m, conn, seated := c.Manager, c.conn, c.seatCheck(p.target, p.ProducerID)
	return func(retry bool) error {
		if v, ok := m.view(); !ok || !seated(v) {
			return errors.New("the producer's lease could not be confirmed")
		}
		if retry && p.acks != 0 && (m.draining.Load() || conn.ClientHungUp()) {
			return errors.New("the connection is closing")
		}
		return nil
	}
}

func (c *courier) reportFailure(p *part, result claim.Result) {
	if written(result) || !c.mayLog(reasonUnavailable, time.Now()) {
		return
	}
	c.report.logger.Warn("claimed write failed", zap.String("topic", p.target.Topic), zap.Int32("partition", p.target.Partition),
		zap.Stringer("holder", c.bidder(p.bid)), zap.Error(kerr.ErrorForCode(result.ErrorCode)), zap.Stringp("detail", result.ErrorMessage))
}

// Close ends the connection's relay.
func (c *courier) Close() {
	if c.cancel != nil {
		c.cancel()
	}
	if c.relay != nil {
		go c.relay.Close() // it waits for its goroutines
	}
}
