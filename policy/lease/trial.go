package lease

import (
	"fmt"
	"strings"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
	"penstock/wire"
)

// trial is a handler that also follows the rules that are not enforced. For
// those it never holds, buffers or edits a request. It judges a write once the
// broker has accepted it, which also proves the client's right to make it.
type trial struct {
	*handler
	// asking are the trial leases for which a command is on its way.
	asking map[ledger.Resource]bool
}

// observation is a request that a trial has to judge.
type observation struct {
	producer ledger.Producer
	// writable are its partitions to judge if no reply will name them.
	writable []ledger.Resource
}

// Request decides a request under the enforced rules, and tries the others on it
// if it goes on.
func (t *trial) Request(r *proxy.Request) proxy.Verdict {
	if r.Key() == kmsg.InitProducerID {
		return t.watchRestart(r)
	}
	t.joinPool(r)
	index, verdict := t.rules.Load(), proxy.Forward
	var seen *observation
	if index.tries {
		seen = t.observe(index, r) // before a stamp hides the client's producer id
	}
	if index.enforces || t.counted || t.stampsMayRemain() {
		verdict = t.handler.Request(r)
	}
	switch {
	case seen == nil || verdict != proxy.Forward:
	case r.ExpectsReply():
		t.judgeReply(r, seen.producer)
	default:
		t.judge(seen.producer, 0, seen.writable)
	}
	return verdict
}

// observe returns nil if the request needs no closer look.
func (t *trial) observe(index *rules, r *proxy.Request) *observation {
	var batch wire.BatchHeader // the first that is doubtful, or else the last
	var writable []ledger.Resource
	scan, read, doubtful := wire.ScanProduce(r.Body(), r.Version()), false, false
	for scan.Next() {
		header, err := wire.ParseBatchHeader(scan.Records)
		if err != nil {
			continue
		}
		if !doubtful {
			batch, read = header, true
		}
		topic, answer := unsafe.String(unsafe.SliceData(scan.Topic), len(scan.Topic)), gate.Granted // only looked up, never kept
		if r.Version() >= firstVersionWithTopicIDs {
			topic, answer = t.access.TopicName(scan.TopicID)
		}
		if answer == gate.Granted && t.untroubled(index.match(topic), ledger.Resource{Topic: topic, Partition: scan.Partition}, header.ProducerID) {
			continue
		}
		doubtful = true
		// With no reply to go by, the broker is asked, and later writes are judged.
		if !r.ExpectsReply() && answer == gate.Granted && t.access.Partition(topic, scan.Partition) == gate.Granted {
			writable = append(writable, ledger.Resource{Topic: strings.Clone(topic), Partition: scan.Partition})
		}
	}
	if !read || !doubtful && scan.Err() == nil {
		return nil
	}
	producer := t.identify(string(r.ClientID()), max(batch.ProducerID, ledger.NoID))
	if batch.Transactional() {
		producer.TransactionalID = ledger.Clip(string(scan.TransactionalID))
	}
	return &observation{producer, writable}
}

// untroubled reports whether a write needs no closer look. It does not allocate.
func (t *trial) untroubled(rule *Rule, partition ledger.Resource, producerID int64) bool {
	if rule == nil || rule.enforced() {
		return true
	}
	v, ok := t.view()
	s := t.seats[rule.leased(partition)]
	return rule.admits(t.conn.Principal(), producerID) && (rule.shared() || ok && s != nil && s.admits(v, producerID))
}

func (t *trial) judgeReply(r *proxy.Request, producer ledger.Producer) {
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		decoded, _ := reply.Decode()
		response, ok := decoded.(*kmsg.ProduceResponse)
		if !ok {
			return proxy.Forward
		}
		var accepted []ledger.Resource
		for _, topic := range response.Topics {
			name := topic.Topic
			if response.Version >= firstVersionWithTopicIDs {
				name, _ = t.access.TopicName(topic.TopicID)
			}
			for _, partition := range topic.Partitions {
				if partition.ErrorCode == 0 && name != "" {
					accepted = append(accepted, ledger.Resource{Topic: name, Partition: partition.Partition})
				}
			}
		}
		t.judge(producer, -1, accepted)
		return proxy.Forward
	})
}

// judge counts a request that would have been stopped, and moves the trial
// leases as real ones would have moved.
func (t *trial) judge(producer ledger.Producer, acks int16, partitions []ledger.Resource) {
	index, now := t.rules.Load(), time.Now()
	var stopped bool
	var takes, joins []edit
	seen := make(map[ledger.Resource]bool)
	for _, partition := range partitions {
		rule := index.match(partition.Topic)
		if t.untroubled(rule, partition, producer.ID) || seen[rule.leased(partition)] {
			continue
		}
		w := &write{rule: rule, leased: rule.leased(partition)}
		seen[w.leased] = true
		o, refused := rule.objectionTo(partition.Topic, t.conn.Principal(), producer.ID)
		if !refused {
			if !t.decide(w, producer, t.neverDisplaced(producer.ID, acks)) {
				continue
			}
			o, refused = trialObjection(w)
		}
		switch {
		case !refused:
			takes = append(takes, w.edit)
			continue
		case w.outcome != ledger.Queue && w.outcome != ledger.Barred:
		case t.standFor(w):
			joins = append(joins, w.edit)
		}
		if !stopped {
			stopped = true
			t.report.trials.WithLabelValues(string(o.reason)).Inc()
			t.logRefusal(w.leased, producer, w.lease, o, now)
		}
	}
	if stopped {
		t.ask(joins)
		return
	}
	for i := range takes {
		takes[i].record.Number(t.seatOn(takes[i].resource, producer).ticket.id)
	}
	t.ask(takes)
}

// decide fills in w's outcome. It returns false if that cannot be known now.
func (t *trial) decide(w *write, producer ledger.Producer, newcomer bool) bool {
	v, ok := t.view()
	if !ok || t.asking[w.leased] || len(t.seats) >= maxSeatsPerConnection || t.leaving.Load() {
		return false
	}
	w.claim = w.rule.claim(producer, ledger.Seat{Proxy: v.self, Broker: t.conn.NodeID()})
	// The broker has accepted the batch under its transactional id.
	w.claim.Vouched, w.claim.Since, w.claim.Newcomer = true, v.state.Next(), newcomer
	if s := t.liveSeat(w.leased, producer); s != nil {
		w.claim.Seat.Ticket = s.ticket.id
	}
	return v.decide(w, t.occupied(v)) == nil
}

func trialObjection(w *write) (objection, bool) {
	switch w.outcome {
	case ledger.Refuse:
		return final(reasonHeld, fmt.Sprintf("%s is leased to %s", w.leased, w.lease.Holder)), true
	case ledger.Wait:
		return keptFor(w), true
	case ledger.Queue:
		return inLine(w), true
	case ledger.Barred:
		return barredFrom(w), true
	default:
		return objection{}, false
	}
}

// ask submits edits and does not wait. If they lose, the next write tries again.
func (t *trial) ask(edits []edit) {
	if len(edits) == 0 {
		return
	}
	command, count := pack(edits)
	edits = edits[:count]
	for _, e := range edits {
		t.asking[e.resource] = true
	}
	t.log.Submit(command, func(result control.Result, err error) {
		if err == nil && result.Won {
			t.report.granted(edits, result.Generation)
		}
		t.conn.Resume(func() {
			for _, e := range edits {
				delete(t.asking, e.resource)
			}
		})
	})
}
