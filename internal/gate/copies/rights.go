package copies

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/proxy"
)

const (
	allowedLifetime = 10 * time.Second
	refusedLifetime = time.Second
	// maxCopies bounds the copies that one connection may use at a time.
	maxCopies = 16_384
)

// decision is what the proxy refuses a client on one copy. The broker judges the rest.
type decision struct {
	noRead, noDescribe bool
	expires            time.Time
}

// rights decides for one connection. A pass over a request notes the copies that lack a decision,
// and finish then asks about them all together.
type rights struct {
	guard    *Guard
	conn     *proxy.Conn
	access   *gate.Access
	revision *revision

	decisions map[string]decision
	// began is when the request in hand first met a copy, or zero. No
	// decision expires while a request waits for others.
	began      time.Time
	undecided  map[string]bool
	resolving  bool // the pass met a topic id whose name is being asked for
	asking     bool
	failure    error
	stopWaking func() bool
}

// begin starts a pass. It reports whether the copies have changed since the last.
func (r *rights) begin() (changed bool) {
	current := r.guard.revision.Load()
	if changed = current != r.revision; changed {
		r.revision, r.decisions = current, map[string]decision{}
	}
	r.undecided, r.resolving = nil, false
	return changed
}

// name takes a topic as a request spells it, by name or else by id. An id that the
// broker does not name is refused, since it may turn out to be a copy's.
func (r *rights) name(topic string, id [16]byte) (string, gate.Refusal) {
	if topic != "" || id == [16]byte{} {
		return topic, gate.Refusal{}
	}
	topic, answer := r.access.TopicName(id)
	if answer == gate.Pending {
		r.resolving = true
		return "", gate.Refusal{}
	}
	return topic, gate.Refusal{Code: answer.Code()}
}

// check gives a refusal that counts only if finish then says so. It does not keep topic.
func (r *rights) check(topic string, id [16]byte, operation kmsg.ACLOperation) gate.Refusal {
	topic, refusal := r.name(topic, id)
	if topic == "" || len(topic) > setting.MaxTopicLength || !r.revision.isCopy(topic) {
		return refusal
	}
	if r.began.IsZero() {
		if r.began = time.Now(); len(r.decisions) > maxCopies {
			clear(r.decisions)
		}
	}
	switch d := r.decisions[topic]; {
	case r.began.After(d.expires):
		if r.undecided == nil {
			r.undecided = map[string]bool{}
		}
		if len(r.undecided) <= maxCopies {
			r.undecided[strings.Clone(topic)] = true
		}
	case d.noDescribe, d.noRead && operation == kmsg.ACLOperationRead:
		refusal.Code = kerr.TopicAuthorizationFailed.Code
	}
	return refusal
}

// finish ends a pass. If it is not ok, return the verdict.
func (r *rights) finish(request *proxy.Request) (_ proxy.Verdict, ok bool) {
	switch {
	case len(r.undecided) > maxCopies:
		return request.Close(fmt.Errorf("a request names more than %d topics that are copies of others", maxCopies)), false
	case r.resolving:
		return proxy.Park, false
	case len(r.undecided) == 0:
		return proxy.Forward, true
	}
	copies := slices.Collect(maps.Keys(r.undecided))
	for _, topic := range copies {
		if _, listed := r.revision.sources(topic, everyStep); !listed {
			r.close()
			r.stopWaking = context.AfterFunc(r.revision.current, func() { r.conn.Resume(nil) })
			return proxy.Park, false
		}
	}
	r.asking = true
	r.ask(newKnownRights(r.revision.lineage), copies)
	return proxy.Park, false
}

// ask goes on until it has decided. It ends off the present call, so the parked request is offered again.
func (r *rights) ask(e *knownRights, copies []string) {
	if names := e.unasked(copies); len(names) > 0 {
		r.conn.Ask(kafka.TopicRightsRequest(names...), func(reply kmsg.Response) {
			e.learn(names, reply)
			r.ask(e, copies)
		})
		return
	}
	if !slices.ContainsFunc(copies, func(topic string) bool { return len(e.closedSources(topic, kmsg.ACLOperationRead)) > 0 }) {
		r.conn.Resume(func() { r.decide(e, copies) })
		return
	}
	r.guard.cluster.Go(func(life context.Context) {
		acls, err := r.guard.acls.list(life)
		r.conn.Resume(func() {
			e.acls, r.failure = acls, err
			r.decide(e, copies)
		})
	})
}

func (r *rights) decide(e *knownRights, copies []string) {
	r.asking = false
	now := time.Now()
	for _, topic := range copies {
		closed := e.closedSources(topic, kmsg.ACLOperationRead)
		if len(closed) == 0 {
			r.decisions[topic] = decision{expires: now.Add(allowedLifetime)}
			continue
		}
		if !r.decisions[topic].noRead {
			r.conn.Logger().Warn("refused a copy to a client that may not read its source; to let it in, give the copy an ACL of its own",
				zap.String("principal", r.conn.Principal()), zap.String("topic", topic), zap.String("source", closed[0]))
		}
		r.decisions[topic] = decision{true, len(e.closedSources(topic, kmsg.ACLOperationDescribe)) > 0, now.Add(refusedLifetime)}
	}
}

func (r *rights) close() {
	if r.stopWaking != nil {
		r.stopWaking()
	}
}
