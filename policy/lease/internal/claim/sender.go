package claim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/admission"
	"penstock/policy/lease/internal/hold"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/relay"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

// sender holds a request while its claimed batches are written. So, as on a
// broker, one connection's requests take effect one at a time and in order, an
// EndTxn included, and it has no more than one in memory.
type sender struct {
	manager  *Manager
	conn     *proxy.Conn
	assigner *assigner
	leases   *leasing.Conn
	delivery *admission.Delivery
	relay    *relay.Relay
	// cancel stops the batches that are on their way.
	cancel context.CancelFunc

	// Of the request in hand, sent are the claimed parts. results has one for each, up to the first that failed.
	sent    []*part
	results []relay.Result
	// unleased are the leased parts that passed without their lease, having landed before.
	unleased map[*part]bool
}

// Request writes the claimed batches first, and forwards the rest only if they
// landed. Forwarding a part of a request that failed would lose records.
func (s *sender) Request(r *proxy.Request) proxy.Verdict {
	parts := s.assigner.parts
	if parts == nil {
		return proxy.Forward
	}
	if verdict, done := s.delivery.Advance(r, parts[0].target, s.repeatable(r, parts)); !done {
		return verdict
	}
	sent, results := s.sent[:len(s.results)], s.results
	rest, verdict := without(r, parts, sent)
	if rest == nil {
		return verdict
	}
	addResults := func(response *kmsg.ProduceResponse) (changed bool) {
		for i, result := range results {
			produce.AddResult(response, sent[i].to, result)
		}
		return true
	}
	landed := written(results[len(results)-1])
	if !r.ExpectsReply() {
		s.assigner.admission.Pool.EndTurn(landed)
	}
	if landed && (len(rest.Topics) > 0 && s.stillAdmitted(parts) || len(rest.Topics) == 0 && !r.ExpectsReply()) {
		r.Replace(rest)
		r.OnReply(proxy.EditReply(addResults))
		return proxy.Forward
	}
	response := gate.ProduceRefusal(rest, func(string, [16]byte, int32) gate.Refusal { return gate.Refusal{} })
	addResults(response)
	return s.assigner.answerUnwritten(r, response, slices.DeleteFunc(parts, func(p *part) bool {
		// After a broker's final error, the order of what follows is its affair.
		i := slices.Index(sent, p)
		return i >= 0 && !kerr.IsRetriable(kerr.ErrorForCode(results[i].ErrorCode))
	}))
}

func (s *sender) Idle() bool { return s.assigner.parts == nil }

// repeatable reports whether the request can go round again, to the partition that it was
// addressed to. A larger one cannot, since its other batches have their stamps already.
func (s *sender) repeatable(r *proxy.Request, parts []*part) bool {
	if r.ExpectsReply() || len(parts) > 1 || parts[0].Idempotent() {
		return false
	}
	rule := s.manager.rule(parts[0].Topic)
	return rule != nil && string(rule.Topic) == parts[0].target.Topic
}

// stillAdmitted reports whether the rest of a request may go on. It was judged
// before the wait, in which the proxy may have lapsed or a lease been lost.
func (s *sender) stillAdmitted(parts []*part) bool {
	_, ok := s.manager.leases.View()
	return ok && !slices.ContainsFunc(parts, func(p *part) bool {
		leased, needed := s.leaseUnder(p)
		return needed && !s.unleased[p] && !s.leases.Admits(leased, p.ProducerID)
	})
}

// leaseUnder returns the lease that a part needs, if it is a direct write under one.
func (s *sender) leaseUnder(p *part) (leased stored.Resource, needed bool) {
	rule := s.manager.leases.Rules().Enforced(p.Topic)
	if p.rule != nil || rule == nil || rule.Shared() {
		return leased, false
	}
	return rule.Leased(p.Resource), true
}

func written(result relay.Result) bool {
	return result.ErrorCode == 0 || result.ErrorCode == kerr.DuplicateSequenceNumber.Code
}

// without returns the request less the parts that were sent.
func without(r *proxy.Request, parts, sent []*part) (*kmsg.ProduceRequest, proxy.Verdict) {
	if len(sent) == len(parts) {
		return &kmsg.ProduceRequest{Version: r.Version(), Acks: parts[0].terms.Acks}, proxy.Forward
	}
	removed := make(map[produce.Address]bool, len(sent))
	for _, p := range sent {
		removed[p.to] = true
	}
	return produce.Without(r, removed)
}

// send is an admission.Send.
func (s *sender) send(r *proxy.Request, done func(code int16)) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return verdict
	}
	if s.relay == nil || !s.relay.Suits(r.Version()) {
		s.Close()
		var err error
		if s.relay, err = relay.New(s.manager.cluster, r.Version()); err != nil {
			return r.Close(err)
		}
	}
	var batches []relay.Batch
	var kept []*part
	s.sent, s.unleased = nil, make(map[*part]bool)
	for _, p := range s.assigner.parts {
		if leased, needed := s.leaseUnder(p); needed && !s.leases.Admitted(leased, p.ProducerID) {
			s.unleased[p] = true
		}
		if p.rule != nil {
			records, found := recordsAt(request, p.to)
			if !found {
				continue // the admission answers for a batch that had landed
			}
			header, _ := wire.ParseBatchHeader(records)
			s.sent, batches = append(s.sent, p), append(batches, relay.Batch{
				Topic: p.target.Topic, Partition: p.target.Partition, Records: records, TransactionalID: p.terms.TransactionID,
				Repeatable: header.ProducerID >= 0, Check: s.leaseCheck(p),
			})
		}
		kept = append(kept, p)
	}
	if len(batches) == 0 {
		return proxy.Forward
	}
	ctx, cancel := context.WithTimeout(context.Background(), hold.Limit(request))
	s.cancel, s.assigner.parts = cancel, kept
	go func(through *relay.Relay) {
		defer cancel()
		results := s.manager.relayAll(ctx, through, batches)
		s.conn.Resume(func() {
			p, last := s.sent[len(results)-1], results[len(results)-1]
			if s.results = results; !written(last) && s.leases.MayLog(produce.ReasonUnavailable, time.Now()) {
				s.manager.report.writeFailed(p.target, p.producer(s.leases), last)
			}
			done(last.ErrorCode)
		})
	}(s.relay)
	return proxy.Park
}

func recordsAt(request *kmsg.ProduceRequest, at produce.Address) (records []byte, found bool) {
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			if produce.At(topic.Topic, topic.TopicID, partition.Partition) == at {
				return partition.Records, true
			}
		}
	}
	return nil, false
}

func (m *Manager) relayAll(ctx context.Context, through *relay.Relay, batches []relay.Batch) []relay.Result {
	var results []relay.Result
	for _, b := range batches {
		result := through.Send(ctx, b)
		if results = append(results, result); !written(result) {
			m.report.failed.Inc()
			break
		}
		m.report.written.Inc()
		m.report.bytes.Add(float64(len(b.Records)))
	}
	return results
}

// leaseCheck returns a check for the relay's goroutine. It stops a retry that
// could land after the client's own, on another connection.
func (s *sender) leaseCheck(p *part) func(retry bool) error {
	admits := s.leases.AdmitsFunc(p.target, p.ProducerID)
	return func(retry bool) error {
		if !admits() {
			return errors.New("the producer's lease could not be confirmed")
		}
		if retry && p.terms.Acks != 0 && (s.manager.leases.Draining() || s.conn.ClientHungUp()) {
			return errors.New("the connection is closing")
		}
		return nil
	}
}

// Close ends the connection's relay.
func (s *sender) Close() {
	if s.cancel != nil {
		s.cancel()
	}
	if s.relay != nil {
		go s.relay.Close() // it waits for its goroutines
	}
}
