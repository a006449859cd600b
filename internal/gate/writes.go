package gate

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/setting"
	"penstock/proxy"
	"penstock/wire"
)

// RefuseProduce answers a Produce request with a ProduceRefusal, once it is whole.
func RefuseProduce(r *proxy.Request, refuse PartitionJudge) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return verdict
	}
	return AnswerProduce(r, ProduceRefusal(request, refuse))
}

// RetryPause is how long a write with acks=0 waits to be judged again.
const RetryPause = 250 * time.Millisecond

// AnswerProduce gives a ProduceRefusal. A write with acks=0 that is only told to retry
// is parked and offered afresh instead, since its client would neither hear nor repeat it.
func AnswerProduce(r *proxy.Request, refusal *kmsg.ProduceResponse) proxy.Verdict {
	final := r.ExpectsReply()
	for _, topic := range refusal.Topics {
		for _, partition := range topic.Partitions {
			final = final || partition.ErrorCode != kerr.NotEnoughReplicas.Code
		}
	}
	if final {
		return r.Answer(refusal)
	}
	return r.Postpone(RetryPause)
}

const (
	// holdLifetime outlasts any request that was already on its way at the
	// refusal, and frees a partition whose retry went to another leader.
	holdLifetime = 30 * time.Second
	maxHolds     = 4096
)

// WriteGate refuses writes by topic, for an interceptor.
//
// A broker takes any sequence as a producer's first, so admitting the batch that
// was pipelined behind a refused one would lose the refused one silently. The
// gate therefore goes on refusing a partition until the batch that it told to
// retry comes back.
type WriteGate struct {
	// Judge gives the zero Refusal for a topic that may be written. It runs on the loops.
	Judge func(topic string) Refusal
	// Refused, if set, is called for each refused request.
	Refused func()
	holding atomic.Int64
}

// Holding reports whether some connection still owes a retry. While one does,
// the interceptor must want Produce even if Judge would refuse nothing.
func (g *WriteGate) Holding() bool { return g.holding.Load() > 0 }

// Open gives the gate's state for one connection.
func (g *WriteGate) Open(access *Access) *WriteFilter { return &WriteFilter{gate: g, access: access} }

// WriteFilter is a handler of Produce requests.
type WriteFilter struct {
	gate   *WriteGate
	access *Access
	holds  map[heldPartition]hold
	swept  time.Time
	parked bool // the last verdict was Park
}

type heldPartition struct {
	topic     string
	id        [16]byte
	partition int32
}

// heldAt names a partition as its request does: by name or by id.
func heldAt(p *proxy.ProducePartition) heldPartition {
	if p.TopicID != [16]byte{} {
		return heldPartition{id: p.TopicID, partition: p.Partition}
	}
	return heldPartition{topic: p.Topic, partition: p.Partition}
}

type hold struct {
	producer int64
	epoch    int16
	sequence int32
	expires  time.Time
}

// Request judges a Produce request that may have only begun. It does not
// allocate unless it refuses.
func (f *WriteFilter) Request(r *proxy.Request) proxy.Verdict { return f.whenAnswered(r, f.judge) }

// whenAnswered leaves a request that decide has parked alone until the broker has answered
// every question. Reading a large request again at each answer would hold up the loop.
func (f *WriteFilter) whenAnswered(r *proxy.Request, decide func(*proxy.Request) proxy.Verdict) proxy.Verdict {
	if f.parked && f.access.asking {
		return proxy.Park
	}
	verdict := decide(r)
	f.parked = verdict == proxy.Park
	return verdict
}

func (f *WriteFilter) judge(r *proxy.Request) proxy.Verdict {
	if len(f.holds) > 0 {
		f.sweep(time.Now())
	}
	for _, p := range r.Produce().Partitions {
		answer := f.access.NameTopic(r, &p)
		if answer == Pending {
			return proxy.Park
		}
		if answer != Granted || f.gate.Judge(p.Topic).Code != 0 || len(f.holds) > 0 && f.overtakes(heldAt(&p), p.Records) {
			return f.refuse(r)
		}
	}
	return r.ForwardIfScanned()
}

// sweep drops the holds whose retries went to other leaders.
func (f *WriteFilter) sweep(now time.Time) {
	if now.Sub(f.swept) < time.Second {
		return
	}
	before := len(f.holds)
	maps.DeleteFunc(f.holds, func(_ heldPartition, held hold) bool { return now.After(held.expires) })
	f.gate.holding.Add(int64(len(f.holds) - before))
	f.swept = now
}

// overtakes reports whether a batch follows one that is yet to be retried. If it
// does not, the hold has served its purpose.
func (f *WriteFilter) overtakes(at heldPartition, records []byte) bool {
	held, found := f.holds[at]
	if !found {
		return false
	}
	batch, err := wire.ParseBatchHeader(records)
	// Sequences wrap at 2^31, hence the shift.
	if err == nil && batch.ProducerID == held.producer && batch.ProducerEpoch == held.epoch &&
		(batch.BaseSequence-held.sequence)<<1 > 0 && time.Now().Before(held.expires) {
		return true
	}
	delete(f.holds, at)
	f.gate.holding.Add(-1)
	return false
}

func (f *WriteFilter) refuse(r *proxy.Request) proxy.Verdict {
	if !r.Complete() {
		return proxy.NeedWhole
	}
	defer f.access.stopClock()()
	refusals, pending := map[heldPartition]Refusal{}, false
	for _, p := range r.Produce().Partitions {
		var refusal Refusal
		if answer := f.access.NameTopic(r, &p); answer == Granted {
			refusal = f.access.hideFromUnauthorized(f.gate.Judge(p.Topic), p.Topic, kmsg.ACLOperationWrite)
		} else if answer != Pending {
			refusal.Code = answer.Code()
		}
		pending = pending || refusal.Code == rightsPending
		refusals[heldAt(&p)] = refusal
	}
	if pending {
		return proxy.Park
	}
	return f.hold(r, refusals, false)
}

// Refuse refuses a whole request for the sake of some of its partitions, which
// are given by their places in it. Until each batch's sequence comes again, or its
// producer's epoch changes, the batches behind it are told to retry.
func (f *WriteFilter) Refuse(r *proxy.Request, byPlace map[int]Refusal) proxy.Verdict {
	refusals := map[heldPartition]Refusal{}
	for place, p := range r.Produce().Partitions {
		if refusal, found := byPlace[place]; found {
			refusals[heldAt(&p)] = refusal
		}
	}
	return f.hold(r, refusals, true)
}

// hold answers a request. A batch that is refused for good needs a hold only if
// the one behind it might be admitted.
func (f *WriteFilter) hold(r *proxy.Request, refusals map[heldPartition]Refusal, nextMayPass bool) proxy.Verdict {
	for _, p := range r.Produce().Partitions {
		at := heldAt(&p)
		refusal := refusals[at]
		batch, err := wire.ParseBatchHeader(p.Records)
		retried := nextMayPass || refusal.Code == 0 || kerr.IsRetriable(kerr.ErrorForCode(refusal.Code))
		if err != nil || batch.ProducerID < 0 || !retried || len(at.topic) > setting.MaxTopicLength || f.overtakes(at, p.Records) {
			continue
		}
		if len(f.holds) >= maxHolds {
			return r.Close(fmt.Errorf("writes to more than %d partitions were refused and not retried", maxHolds))
		}
		if f.holds == nil {
			f.holds = map[heldPartition]hold{}
		}
		f.holds[at] = hold{batch.ProducerID, batch.ProducerEpoch, batch.BaseSequence, time.Now().Add(holdLifetime)}
		f.gate.holding.Add(1)
	}
	if f.gate.Refused != nil {
		f.gate.Refused()
	}
	return RefuseProduce(r, func(topic string, id [16]byte, partition int32) Refusal {
		return refusals[heldPartition{topic, id, partition}]
	})
}

// Idle reports that the connection owes no retry. See proxy.IdleHandler.
func (f *WriteFilter) Idle() bool { return len(f.holds) == 0 }

// Close forgets the connection's holds.
func (f *WriteFilter) Close() {
	f.gate.holding.Add(-int64(len(f.holds)))
	f.holds = nil
}

// view reads b as a string without copying. The string must not be kept.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
