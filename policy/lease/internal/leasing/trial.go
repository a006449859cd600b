package leasing

import (
	"time"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

// Trial follows the rules that are not enforced, for one connection. It never holds,
// buffers or edits a request. It judges a write once the broker has accepted it,
// which also proves the client's right to make it.
type Trial struct {
	leases *Conn
	// submitted are the trial leases for which a command is on its way.
	submitted map[stored.Resource]bool
}

// NewTrial shares a connection's registrations.
func NewTrial(leases *Conn) *Trial {
	return &Trial{leases: leases, submitted: make(map[stored.Resource]bool)}
}

// Observe reads a request before a stamp hides its producer id. If the request needs a
// closer look, it returns a function to call should that be forwarded, and otherwise nil.
func (t *Trial) Observe(set *rules.Set, r *proxy.Request) (forwarded func()) {
	var batch wire.BatchHeader // the first that needs a look, or else the last
	var writable []stored.Resource
	access := t.leases.access
	scanned, read, needsLook := r.Produce(), false, false
	for i := range scanned.Partitions {
		p := &scanned.Partitions[i]
		header, err := wire.ParseBatchHeader(p.Records)
		if err != nil {
			continue
		}
		if !needsLook {
			batch, read = header, true
		}
		named := access.NameTopic(r, p) == gate.Granted
		partition := stored.Resource{Topic: p.Topic, Partition: p.Partition}
		if named && t.passes(set.Match(p.Topic), partition, header.ProducerID) {
			continue
		}
		needsLook = true
		// With no reply to go by, the broker is asked, and later writes are judged.
		if !r.ExpectsReply() && named && access.Partition(p.Topic, p.Partition) == gate.Granted {
			writable = append(writable, partition)
		}
	}
	if !read || !needsLook && scanned.Err == nil {
		return nil
	}
	producer := t.leases.Identify(string(r.ClientID()), max(batch.ProducerID, stored.NoID))
	if batch.Transactional() {
		producer.TransactionalID = stored.Clip(string(scanned.TransactionalID))
	}
	return t.follow(r, producer, writable)
}

// follow is apart from Observe so that only a request which needs a look allocates.
func (t *Trial) follow(r *proxy.Request, producer stored.Producer, writable []stored.Resource) func() {
	if !r.ExpectsReply() {
		return func() { t.judge(producer, 0, writable) }
	}
	return func() {
		r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
			t.judge(producer, -1, t.accepted(reply))
			return proxy.Forward
		})
	}
}

// passes reports whether a write needs no closer look. It does not allocate.
func (t *Trial) passes(rule *rules.Rule, partition stored.Resource, producerID int64) bool {
	return rule == nil || rule.Enforced ||
		rule.Allows(t.leases.conn.Principal(), producerID) && (rule.Shared() || t.leases.Admits(rule.Leased(partition), producerID))
}

// accepted lists the partitions to which the broker has written.
func (t *Trial) accepted(reply *proxy.Reply) (partitions []stored.Resource) {
	for at, code := range produce.Codes(reply) {
		if reply.Version() >= wire.FirstTopicIDVersion {
			at.Topic, _ = t.leases.access.TopicName(at.ID)
		}
		if code == 0 && at.Topic != "" {
			partitions = append(partitions, stored.Resource{Topic: at.Topic, Partition: at.Partition})
		}
	}
	return partitions
}

// judge counts a request that would have been stopped, and moves the trial
// leases as real ones would have moved.
func (t *Trial) judge(producer stored.Producer, acks int16, partitions []stored.Resource) {
	c, set := t.leases, t.leases.manager.Rules()
	var stopped bool
	var taken, enlisted []edit
	seen := make(map[stored.Resource]bool)
	for _, partition := range partitions {
		rule := set.Match(partition.Topic)
		if t.passes(rule, partition, producer.ID) || seen[rule.Leased(partition)] {
			continue
		}
		w := &Write{Rule: rule, Leased: rule.Leased(partition)}
		seen[w.Leased], w.Transactional = true, producer.TransactionalID != ""
		if w.Refusal = c.disallowed(w, producer.ID, producer.TransactionalID); w.Refusal == nil {
			if !t.decide(w, producer, acks) {
				continue
			}
			w.Refusal = w.Explain()
		}
		if w.Refusal == nil {
			taken = append(taken, w.edit)
			continue
		}
		if (w.Outcome == stored.Queue || w.Outcome == stored.LockedOut) && c.renew(w) {
			enlisted = append(enlisted, w.edit)
		}
		if !stopped {
			stopped = true
			c.manager.report.trials.WithLabelValues(string(w.Refusal.Reason)).Inc()
			c.logRefusal(w.Leased, producer, w, time.Now())
		}
	}
	if stopped {
		t.submit(enlisted)
		return
	}
	for i := range taken {
		taken[i].lease.SetConnectionID(c.register(taken[i].resource, producer).entry.id)
	}
	t.submit(taken)
}

// decide fills in w's outcome. It returns false if that cannot be known now.
func (t *Trial) decide(w *Write, producer stored.Producer, acks int16) bool {
	c := t.leases
	v, ok := c.manager.View()
	if !ok || t.submitted[w.Leased] || len(c.registrations) >= maxLeasesPerConnection || c.manager.leaving.Load() {
		return false
	}
	c.attempt(v, w, producer)
	// The broker has accepted the batch under its transactional id.
	w.Attempt.Confirmed, w.Attempt.Newcomer = true, c.neverDisplaced(producer.ID, acks)
	return c.manager.decide(v, w) == nil
}

// submit does not wait. If the edits lose, the next write tries again.
func (t *Trial) submit(edits []edit) {
	if len(edits) == 0 {
		return
	}
	change := newChange(edits)
	for _, e := range change.edits {
		t.submitted[e.resource] = true
	}
	t.leases.manager.submit(change, func(control.Result, error) {
		t.leases.conn.Resume(func() {
			for _, e := range change.edits {
				delete(t.submitted, e.resource)
			}
		})
	})
}
