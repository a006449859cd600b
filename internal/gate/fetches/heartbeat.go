package fetches

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

const (
	// commitInterval is how often the proxy commits for a member, as clients do by default.
	commitInterval = 5 * time.Second
	// From these versions on, a pending transaction's offsets give an error (KIP-447), and a commit
	// can name a static member (KIP-345) or one of the consumer protocol (KIP-848).
	stableOffsetsVersion, classicCommitVersion, consumerCommitVersion = 7, 7, 9
)

// member is the group member whose heartbeats come on a connection. Most clients commit only past
// records that they were given. So the proxy moves a filtered reader's commit past what is hidden from
// it, in its name. Its lag would otherwise grow for ever, and a restart judge all of that again.
type member struct {
	group      string
	generation int32
	// since is when the generation was first heard of.
	since, nextCommit time.Time
	asking            bool
}

// steady reports that the member has had time to fetch what it is assigned.
func (m *member) steady(now time.Time) bool {
	return m.group != "" && now.Sub(m.since) >= commitInterval
}

func (h *handler) heartbeat(r *proxy.Request) proxy.Verdict {
	m, now := &h.member, time.Now()
	if m.asking {
		return proxy.Park
	} else if !h.reader.Bound() {
		return proxy.Forward
	}
	request, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if request == nil {
		return verdict
	}
	commit := commitOf(request)
	if commit.Group != m.group || commit.Generation != m.generation {
		*m = member{group: commit.Group, generation: commit.Generation, since: now}
	}
	if commit.Generation <= 0 || !m.steady(now) || now.Before(m.nextCommit) {
		return proxy.Forward
	}
	m.nextCommit = now.Add(commitInterval)
	offsets := h.offsetsAtGaps(commit.Group, now)
	if len(offsets.Topics) == 0 {
		return proxy.Forward
	}
	// Parked, so that no commit of the member's own comes between the two.
	m.asking = true
	r.Ask(offsets, func(answer kmsg.Response) {
		if m.asking = false; h.addMoved(commit, answer.(*kmsg.OffsetFetchResponse)) {
			h.conn.Ask(commit, func(kmsg.Response) {}) // if it is refused, the next is soon due
		}
	})
	return proxy.Park
}

// commitOf gives one of no offsets, by the member whose heartbeat it is.
func commitOf(heartbeat kmsg.Request) *kmsg.OffsetCommitRequest {
	commit := kmsg.NewPtrOffsetCommitRequest()
	switch b := heartbeat.(type) {
	case *kmsg.HeartbeatRequest:
		commit.Version, commit.Group, commit.Generation, commit.MemberID, commit.InstanceID = classicCommitVersion, b.Group, b.Generation, b.MemberID, b.InstanceID
	case *kmsg.ConsumerGroupHeartbeatRequest:
		commit.Version, commit.Group, commit.Generation, commit.MemberID, commit.InstanceID = consumerCommitVersion, b.Group, b.MemberEpoch, b.MemberID, b.InstanceID
	}
	return commit
}

func (h *handler) offsetsAtGaps(group string, now time.Time) *kmsg.OffsetFetchRequest {
	request, byTopic := &kmsg.OffsetFetchRequest{Version: stableOffsetsVersion, Group: group, RequireStable: true}, map[string][]int32{}
	for _, at := range h.editor.hidden.partitionsOf(h.reader.Reader()) {
		if !h.hiddenGap(at, now).empty() {
			byTopic[at.topic] = append(byTopic[at.topic], at.number)
		}
	}
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: partitions})
	}
	return request
}

// addMoved adds the offsets that lie in a gap, and reports whether there are any. A partition with no commit gets none.
func (h *handler) addMoved(commit *kmsg.OffsetCommitRequest, committed *kmsg.OffsetFetchResponse) bool {
	now := time.Now()
	for _, t := range committed.Topics {
		moved := kmsg.OffsetCommitRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			if passed := h.hiddenGap(topicPartition{t.Topic, p.Partition}, now).pass(p.Offset); p.ErrorCode == 0 && passed != p.Offset {
				moved.Partitions = append(moved.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: passed, LeaderEpoch: -1, Metadata: p.Metadata})
			}
		}
		if moved.Partitions != nil {
			commit.Topics = append(commit.Topics, moved)
		}
	}
	return commit.Topics != nil
}
