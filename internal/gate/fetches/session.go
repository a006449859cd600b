package fetches

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxSessionPartitions = 1 << 16

// topicRef is a topic as a request spells it: by name or by id.
type topicRef struct {
	name string
	id   [16]byte
}

type partitionRef struct {
	topicRef
	number int32
}

// session follows a connection's fetch session (KIP-227).
//
// The broker must never remember an offset that a snapshot has moved: the client
// could take the session to another connection, and skip its snapshot. So while
// a snapshot is served, the proxy keeps the session itself, under a made-up id,
// and fetches without one. To change between the two kinds, or if it has not
// seen a session open, it tells the client that the session is gone.
type session struct {
	state   sessionState
	id      int32
	version int16
	// edited lists the partitions of a broker's session that are of registered
	// topics, and mixed is set once it has had others.
	edited map[partitionRef]position
	mixed  bool
	// filtered is set once it has had a filtered topic. That stays so, since the
	// broker may have refused the request that told it to forget the topic.
	filtered bool
	// opening stands for the request whose reply will have the id.
	opening *opening
	// topics is the whole of the proxy's own session.
	topics []kmsg.FetchRequestTopic
	// orphan is a broker's session that the client was made to give up.
	orphan int32
}

// opening has a size, so that pointers to two of them differ.
type opening struct{ _ byte }

type sessionState int8

const (
	noSession sessionState = iota
	brokerSession
	proxySession
)

// admits reports whether an incremental request belongs to the session.
func (s *session) admits(id int32, version int16) bool {
	return s.state != noSession && s.id == id && s.version == version
}

// abandon forgets the session that the client calls id.
func (s *session) abandon(id int32) {
	if s.state == proxySession && s.id == id {
		id = s.orphan
	}
	*s = session{orphan: id}
}

// toClose is the broker's session that a full request should end, if any. A
// broker has few slots, and keeps an unused session for minutes.
func (s *session) toClose(id int32) int32 {
	if id == 0 || s.state == proxySession && s.id == id {
		return s.orphan
	}
	return id
}

// takeOver opens the proxy's own session with a full request.
func (s *session) takeOver(request *kmsg.FetchRequest) {
	*s = session{state: proxySession, id: rand.Int32N(math.MaxInt32) + 1, version: request.Version} // it guards nothing
	s.merge(request)
}

// merge applies a request to the proxy's own session, and gives its size.
func (s *session) merge(request *kmsg.FetchRequest) (partitions int) {
	topicAt, partitionAt := map[topicRef]int{}, map[partitionRef]int{}
	forgotten := forgottenBy(request)
	var merged []kmsg.FetchRequestTopic
	for _, topic := range slices.Concat(s.topics, request.Topics) {
		for _, p := range topic.Partitions {
			ref := partitionRef{topicRef{topic.Topic, topic.TopicID}, p.Partition}
			if _, gone := forgotten[ref]; gone {
				continue
			}
			t, known := topicAt[ref.topicRef]
			if !known {
				t, topicAt[ref.topicRef] = len(merged), len(merged)
				merged = append(merged, kmsg.FetchRequestTopic{Topic: topic.Topic, TopicID: topic.TopicID})
			}
			if at, known := partitionAt[ref]; known {
				merged[t].Partitions[at] = p
				continue
			}
			partitionAt[ref] = len(merged[t].Partitions)
			merged[t].Partitions = append(merged[t].Partitions, p)
		}
	}
	s.topics = merged
	return len(partitionAt)
}

func forgottenBy(request *kmsg.FetchRequest) map[partitionRef]struct{} {
	forgotten := map[partitionRef]struct{}{}
	for _, topic := range request.ForgottenTopics {
		for _, number := range topic.Partitions {
			forgotten[partitionRef{topicRef{topic.Topic, topic.TopicID}, number}] = struct{}{}
		}
	}
	return forgotten
}

// whole is a copy of the proxy's own session, for a request that may be edited.
func (s *session) whole() []kmsg.FetchRequestTopic {
	topics := slices.Clone(s.topics)
	for i := range topics {
		topics[i].Partitions = slices.Clone(topics[i].Partitions)
	}
	return topics
}

// rotate sends what was just served to the back, as a broker does, so that a
// byte limit starves no partition.
func (s *session) rotate(served map[partitionRef]bool) {
	servedTopics := map[topicRef]bool{}
	for ref := range served {
		servedTopics[ref.topicRef] = true
	}
	toBack(s.topics, func(t kmsg.FetchRequestTopic) bool { return servedTopics[topicRef{t.Topic, t.TopicID}] })
	for _, t := range s.topics {
		toBack(t.Partitions, func(p kmsg.FetchRequestTopicPartition) bool {
			return served[partitionRef{topicRef{t.Topic, t.TopicID}, p.Partition}]
		})
	}
}

func toBack[T any](items []T, moves func(T) bool) {
	var back []T
	front := items[:0]
	for _, item := range items {
		if moves(item) {
			back = append(back, item)
		} else {
			front = append(front, item)
		}
	}
	copy(items[len(front):], back)
}
