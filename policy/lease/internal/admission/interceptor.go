// Package admission is the interceptor that puts Produce requests through leasing and
// fencing. A Handler passes a holder's writes. Every other write gets an admission,
// whose states and transitions are in machine.go.
//
// A Handler belongs to its connection's loop. Any goroutine may use the Interceptor.
package admission

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/pool"
	"penstock/policy/lease/internal/rules"
	"penstock/proxy"
)

var (
	_ proxy.Selective   = (*Interceptor)(nil)
	_ proxy.IdleHandler = (*Handler)(nil)
)

// Interceptor enforces one proxy's lease rules.
type Interceptor struct {
	cluster *kafka.Client
	leases  *leasing.Manager
	fencing *fencing.Manager
	pools   pool.Set
	topics  atomic.Pointer[topicSet]
	// unfinished counts the connections with a held request, an outstanding refusal
	// or a PartitionWriter. They have to be seen through even if the last rule goes.
	unfinished atomic.Int64
}

// New does no I/O.
func New(cluster *kafka.Client, leases *leasing.Manager, stamps *fencing.Manager) *Interceptor {
	return &Interceptor{cluster: cluster, leases: leases, fencing: stamps}
}

// Wants asks for Produce requests as soon as they begin, and for producers' starts.
func (i *Interceptor) Wants(key kmsg.Key) proxy.Interest {
	switch {
	case key == kmsg.Produce && (len(i.leases.Rules().All) > 0 || i.unfinished.Load() > 0 || i.fencing.MayResume()):
		return proxy.Early
	case key == kmsg.InitProducerID && len(i.leases.Rules().All) > 0:
		return proxy.Whole
	}
	return proxy.Ignore
}

// topicSet has the topics that have a rule, or whose producers may have been stamped under one.
type topicSet struct {
	rules   *rules.Set
	stamped *fencing.Topics
}

func (s *topicSet) HasTopic(name string) bool {
	return s.rules.Match(name) != nil || s.stamped.Has(name)
}

// ProduceTopics asks for all topics until the stamps are known.
func (i *Interceptor) ProduceTopics([]byte) proxy.TopicSet {
	now := topicSet{i.leases.Rules(), i.fencing.Stamped()}
	if now.stamped == nil {
		return nil
	}
	set := i.topics.Load()
	if set == nil || *set != now {
		set = new(now)
		i.topics.Store(set)
	}
	return set
}

// Open returns a *Handler.
func (i *Interceptor) Open(conn *proxy.Conn) proxy.Handler {
	access := gate.AccessOf(i.cluster, conn)
	leases := i.leases.Open(conn, access)
	return &Handler{access: access, Leases: leases, interceptor: i, conn: conn, stamps: i.fencing.Open(conn), trial: leasing.NewTrial(leases)}
}
