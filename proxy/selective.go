package proxy

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/setting"
)

// A Selective interceptor is spared the Produce requests that name none of its
// topics. It is still offered one whose topics cannot all be named yet, one that
// it has parked, and all while its handler is open and not Idle.
type Selective interface {
	Interceptor
	// ProduceTopics may be asked about every Produce that is wanted, so it must be
	// cheap. nil stands for all topics. transactionalID is the request's, if it has one.
	ProduceTopics(transactionalID []byte) TopicSet
}

// A TopicSet is comparable and never changes, such as a pointer to compiled
// rules. The proxy remembers its answers for as long as ProduceTopics returns the
// same value, so a change takes effect with the next request, and nobody has to announce it.
type TopicSet interface {
	// HasTopic must depend on nothing but the set and the name.
	HasTopic(name string) bool
}

// An IdleHandler is the handler of a Selective interceptor. One without this
// method is offered every Produce, once it has been opened.
type IdleHandler interface {
	Handler
	// Idle reports that the handler would forward, unchanged and unwatched, a Produce to topics
	// outside the TopicSet. It is false while the connection has state that such a request concerns.
	Idle() bool
}

// A burst is Produce requests that follow each other in one read. All had arrived when the
// first was judged, so what an interceptor with no handler yet said of that one holds for the rest.
type burst struct {
	// ignored and spared have a bit for each stage, and spared is about topic alone.
	ignored, spared uint64
	topic           *knownTopic
}

// skipped gives the stages that need not be asked about the request in hand.
func (b *burst) skipped(c *Conn) uint64 {
	if b.spared != 0 && c.soleTopic() == b.topic {
		return b.ignored | b.spared
	}
	return b.ignored
}

// soleTopic is nil unless the Produce in hand has one topic, and no transactional id.
func (c *Conn) soleTopic() *knownTopic {
	if scan := &c.shared.produce; scan.TransactionalID == nil && c.requests.current.Produce().Err == nil && len(scan.topics) == 1 {
		return scan.topics[0]
	}
	return nil
}

// interestOf is a stage's interest in the request in hand.
func (c *Conn) interestOf(stage int, key kmsg.Key) Interest {
	interest, b := c.shared.interceptors[stage].Wants(key), &c.shared.burst
	switch {
	case key != kmsg.Produce:
	case interest == Ignore:
		b.ignored |= 1 << stage
	case c.spares(stage):
		if topic := c.soleTopic(); topic != nil && (b.spared == 0 || topic == b.topic) {
			b.topic, b.spared = topic, b.spared|1<<stage
		}
		return Ignore
	}
	return interest
}

// spares reports whether the Produce in hand is of no concern to a stage.
func (c *Conn) spares(stage int) bool {
	selective, ok := c.shared.interceptors[stage].(Selective)
	if !ok {
		return false
	}
	scan := &c.shared.produce
	set := selective.ProduceTopics(scan.TransactionalID)
	if set == nil || c.requests.current.Produce().Err != nil || c.shared.topics.anyIn(scan.topics, stage, set) {
		return false
	}
	if c.handlers == nil || c.handlers[stage] == nil {
		return true
	}
	handler, ok := c.handlers[stage].(IdleHandler)
	return ok && handler.Idle()
}

// maxKnownTopics bounds a topicCache, which starts afresh when it is full.
const maxKnownTopics = 1 << 14

// topicCache remembers which stages care about a topic. That is the same for
// every connection, so those of a loop share one, and an idle one holds nothing.
type topicCache struct {
	nameOf func(id [16]byte) (string, bool) // Config.TopicName
	known  map[string]*knownTopic
	sets   []TopicSet // by stage, as last seen
	// generation counts the changes to sets.
	generation uint64
	// last is the topic of lastID, which saves the lookups within a burst.
	last   *knownTopic
	lastID [16]byte
}

type knownTopic struct {
	name       string
	generation uint64 // in which the answers were given
	// asked and member have a bit for each stage. A stage beyond them is asked every time.
	asked, member uint64
}

func (t *topicCache) byName(name []byte) (string, *knownTopic) {
	if topic := t.known[string(name)]; topic != nil {
		return topic.name, topic
	}
	return t.add(string(name))
}

func (t *topicCache) byID(id [16]byte) (string, *knownTopic) {
	if t.last != nil && id == t.lastID {
		return t.last.name, t.last
	}
	if t.nameOf == nil {
		return "", nil
	}
	name, named := t.nameOf(id)
	if !named {
		return "", nil
	}
	topic := t.known[name]
	if topic == nil {
		name, topic = t.add(name)
	}
	t.last, t.lastID = topic, id
	return name, topic
}

func (t *topicCache) add(name string) (string, *knownTopic) {
	if len(name) > setting.MaxTopicLength {
		return name, nil
	}
	if t.known == nil || len(t.known) == maxKnownTopics {
		t.known = map[string]*knownTopic{}
	}
	topic := &knownTopic{name: name}
	t.known[name] = topic
	return name, topic
}

// anyIn reports whether any of the topics is, or may be, in a stage's set.
func (t *topicCache) anyIn(topics []*knownTopic, stage int, set TopicSet) bool {
	if stage >= len(t.sets) {
		t.sets = append(t.sets, make([]TopicSet, stage+1-len(t.sets))...)
	}
	if t.sets[stage] != set {
		t.sets[stage] = set
		t.generation++
	}
	bit := uint64(1) << stage
	for _, topic := range topics {
		if topic == nil {
			return true
		}
		if topic.generation != t.generation {
			topic.generation, topic.asked, topic.member = t.generation, 0, 0
		}
		if topic.asked&bit == 0 && set.HasTopic(topic.name) {
			topic.asked, topic.member = topic.asked|bit, topic.member|bit
			return true
		}
		if topic.asked |= bit; topic.member&bit != 0 {
			return true
		}
	}
	return false
}
