package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/proxy"
	"penstock/wire"
)

// loopBytes is the most that is judged on the event loop, without compression.
// That takes less time than the hand-over to a goroutine and back is worth.
const loopBytes = 256 << 10

type handler struct {
	*Inspector
	conn   *proxy.Conn
	access *gate.Access
	// filter keeps a batch from overtaking one that was refused.
	filter *gate.WriteFilter
	parts  []part
	// away is the parked request's judging, while that goes on off the loop.
	away *errand
}

func (h *handler) Close() {
	if h.filter.Close(); h.away != nil {
		h.away.cancel(errors.New("the connection has ended"))
		h.errands.Add(-1)
	}
}

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	if e := h.away; e != nil {
		if e.findings == nil {
			return proxy.Park
		}
		h.away = nil
		h.errands.Add(-1)
		return h.conclude(r, e.shelf, e.parts, e.findings)
	}
	current := h.shelf.Load()
	defer func() { clear(h.parts) }()
	if verdict, ok := h.survey(r, current); !ok {
		return verdict
	}
	if h.gate.Holding() {
		if verdict := h.filter.Request(r); verdict != proxy.Forward {
			return verdict
		}
	}
	if len(h.parts) == 0 {
		return proxy.Forward
	}
	if findings := h.examineHere(); findings != nil {
		return h.conclude(r, current, h.parts, findings)
	}
	if !current.Borrow() {
		if h.shelf.Load() == current {
			return h.filter.Refuse(r, map[int]gate.Refusal{h.parts[0].place: retry(errStopping)})
		}
		h.conn.Resume(nil) // a reload has just replaced it
		return proxy.Park
	}
	h.errands.Add(1)
	h.away = h.sendAway(current, h.parts)
	return proxy.Park
}

// survey lists the inspected parts of a request. For one that has none, it reads
// only as far as the last batch header, and does not allocate.
func (h *handler) survey(r *proxy.Request, current *shelf) (_ proxy.Verdict, ok bool) {
	h.parts = h.parts[:0]
	scan := wire.ScanProduce(r.Body(), r.Version())
	for place := 0; scan.Next(); place++ {
		name, verdict, named := h.access.ProduceTopic(r, scan.Topic, scan.TopicID)
		if !named {
			return verdict, false
		}
		target, i := current.governing(name)
		if i == nil {
			continue
		} else if !r.Complete() {
			return proxy.NeedWhole, false
		}
		// Neither the rules' work nor their reasons are for one whom the broker would refuse.
		switch answer := h.access.Topic(name, kmsg.ACLOperationWrite); {
		case answer == gate.Pending:
			return proxy.Park, false
		case answer == gate.Granted:
			h.parts = append(h.parts, part{i, place, target, scan.Partition, scan.Records})
		case *i.Enforce:
			return h.filter.Refuse(r, map[int]gate.Refusal{place: {Code: answer.Code()}}), false
		}
	}
	if err := scan.Err(); errors.Is(err, wire.ErrShort) && !r.Complete() {
		return proxy.NeedWhole, false
	} else if err != nil {
		return r.Close(fmt.Errorf("malformed Produce request: %w", err)), false
	}
	return proxy.Forward, true
}

// examineHere gives nil for a request that is too much for the loop.
func (h *handler) examineHere() []finding {
	if slices.ContainsFunc(h.parts, func(p part) bool { return !p.light }) {
		return nil
	}
	x := h.examiners.Get().(*examiner)
	defer h.examiners.Put(x)
	findings, room := make([]finding, len(h.parts)), loopBytes
	for _, p := range h.parts {
		if room -= len(p.records); room < 0 {
			return nil
		}
	}
	for at, p := range h.parts {
		room += len(p.records)
		if findings[at] = x.examine(context.Background(), p, nil, min(room, int(p.book.limits.MaxBatchBytes)), nil); findings[at].tooLarge {
			return nil
		}
		room -= findings[at].size
	}
	return findings
}

// conclude refuses the whole request if any of it is refused, and otherwise
// forwards it with its new batches.
func (h *handler) conclude(r *proxy.Request, from *shelf, parts []part, findings []finding) proxy.Verdict {
	var refusals map[int]gate.Refusal
	var changed bool
	for at, f := range findings {
		p := parts[at]
		for result, count := range f.counts {
			if count > 0 {
				from.counters[p.inspection][result].Add(float64(count))
			}
		}
		if changed = changed || f.records != nil; f.refusal.Code == 0 {
			continue
		}
		outcome := refusalOutcome(p.inspection)
		h.batches.WithLabelValues(string(p.Topic), outcome).Inc()
		h.conn.Logger().Warn(strings.ReplaceAll(outcome, "_", " ")+" a batch", zap.String("topic", p.topic), zap.String("principal", h.conn.Principal()),
			zap.ByteString("client_id", r.ClientID()), zap.String("reason", f.refusal.Message))
		if *p.Enforce {
			if refusals == nil {
				refusals = map[int]gate.Refusal{}
			}
			refusals[p.place] = f.refusal
		}
	}
	if refusals != nil {
		return h.filter.Refuse(r, refusals)
	} else if changed {
		return replaceBatches(r, parts, findings)
	}
	return proxy.Forward
}

func replaceBatches(r *proxy.Request, parts []part, findings []finding) proxy.Verdict {
	decoded, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	request, place, at := decoded.(*kmsg.ProduceRequest), 0, 0
	for _, topic := range request.Topics {
		for i := range topic.Partitions {
			if at < len(parts) && parts[at].place == place {
				if findings[at].records != nil {
					topic.Partitions[i].Records = findings[at].records
				}
				at++
			}
			place++
		}
	}
	r.Replace(request)
	return proxy.Forward
}
