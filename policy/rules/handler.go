package rules

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/ruleset"
	"penstock/policy/rules/internal/inspect"
	"penstock/proxy"
)

var _ proxy.IdleHandler = (*handler)(nil)

// handler belongs to its connection's loop.
type handler struct {
	interceptor *interceptor
	conn        *proxy.Conn
	access      *gate.Access
	// filter keeps a batch from overtaking one that was refused.
	filter  *gate.WriteFilter
	batches []inspect.Batch
	pending *pendingCheck
}

// pendingCheck is a request that a worker has. The connection is parked meanwhile, so its requests stay in order.
type pendingCheck struct {
	snapshot *snapshot
	batches  []inspect.Batch
	cancel   context.CancelCauseFunc
	// outcomes is set on the loop, when there is an answer.
	outcomes []inspect.Outcome
}

func (h *handler) Idle() bool { return h.pending == nil && h.filter.Idle() }

func (h *handler) Close() {
	if h.filter.Close(); h.pending != nil {
		h.pending.cancel(errors.New("the connection has ended"))
		h.interceptor.parked.Add(-1)
	}
}

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	in := h.interceptor
	if p := h.pending; p != nil {
		if p.outcomes == nil {
			return proxy.Park
		}
		h.pending = nil
		in.parked.Add(-1)
		return h.apply(r, p.snapshot, p.batches, p.outcomes)
	}
	current := in.current.Load()
	defer func() { clear(h.batches) }()
	verdict := h.listBatches(r, current)
	if verdict == proxy.Forward && !h.filter.Idle() {
		verdict = h.filter.Request(r)
	}
	if verdict != proxy.Forward || len(h.batches) == 0 {
		return verdict
	}
	if outcomes := in.checker.CheckInline(h.batches); outcomes != nil {
		return h.apply(r, current, h.batches, outcomes)
	}
	switch {
	case current.settings.catalog.Retain():
		h.startCheck(current)
	case in.current.Load() != current:
		h.conn.Resume(nil) // a reload has just replaced it
	default:
		return h.filter.Refuse(r, map[int]gate.Refusal{h.batches[0].Index: inspect.Retry(ruleset.ErrStopping)})
	}
	return proxy.Park
}

// listBatches finds those that are inspected. Unless the verdict is Forward, return it.
func (h *handler) listBatches(r *proxy.Request, current *snapshot) proxy.Verdict {
	h.batches = h.batches[:0]
	if verdict := h.access.NameTopics(r); verdict != proxy.Forward {
		return verdict
	}
	for at, p := range r.Produce().Partitions {
		target, i := current.inspectionOf(p.Topic)
		if i == nil {
			continue
		} else if !r.Complete() {
			return proxy.NeedWhole
		}
		// Neither the rules' work nor their reasons are for one whom the broker would refuse.
		switch answer := h.access.Topic(p.Topic, kmsg.ACLOperationWrite); {
		case answer == gate.Pending:
			return proxy.Park
		case answer == gate.Granted:
			h.batches = append(h.batches, inspect.Batch{Inspection: i, Index: at, Topic: target, Partition: p.Partition, Records: p.Records})
		case i.Enforce:
			return h.filter.Refuse(r, map[int]gate.Refusal{at: {Code: answer.Code()}})
		}
	}
	return r.ForwardIfScanned()
}

// startCheck releases the snapshot when the worker is done with it.
func (h *handler) startCheck(retained *snapshot) {
	ctx, cancel := context.WithCancelCause(context.Background())
	in, p := h.interceptor, &pendingCheck{snapshot: retained, batches: slices.Clone(h.batches), cancel: cancel}
	for i := range p.batches {
		p.batches[i].Records = slices.Clone(p.batches[i].Records)
	}
	h.pending = p
	in.parked.Add(1)
	go func() {
		defer in.release(retained)
		defer cancel(nil)
		in.checker.Check(ctx, p.batches, func(outcomes []inspect.Outcome) { h.conn.Resume(func() { p.outcomes = outcomes }) })
	}()
}

// apply refuses the whole request if any of it is refused, and otherwise forwards it with its new batches.
func (h *handler) apply(r *proxy.Request, under *snapshot, batches []inspect.Batch, outcomes []inspect.Outcome) proxy.Verdict {
	var refusals map[int]gate.Refusal
	var changed bool
	for at, b := range batches {
		o := &outcomes[at]
		under.counters[b.Inspection].count(o)
		if changed = changed || o.Records != nil; o.Refusal.Code == 0 {
			continue
		}
		message := "would refuse a batch"
		if b.Inspection.Enforce {
			if refusals == nil {
				refusals = map[int]gate.Refusal{}
			}
			message, refusals[b.Index] = "refused a batch", o.Refusal
		}
		h.conn.Logger().Warn(message, zap.String("topic", b.Topic), zap.String("principal", h.conn.Principal()),
			zap.ByteString("client_id", r.ClientID()), zap.String("reason", o.Refusal.Message))
	}
	if refusals != nil {
		return h.filter.Refuse(r, refusals)
	} else if changed {
		return replaceBatches(r, batches, outcomes)
	}
	return proxy.Forward
}

func replaceBatches(r *proxy.Request, batches []inspect.Batch, outcomes []inspect.Outcome) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return verdict
	}
	index, at := 0, 0
	for _, topic := range request.Topics {
		for i := range topic.Partitions {
			if at < len(batches) && batches[at].Index == index {
				if outcomes[at].Records != nil {
					topic.Partitions[i].Records = outcomes[at].Records
				}
				at++
			}
			index++
		}
	}
	r.Replace(request)
	return proxy.Forward
}
