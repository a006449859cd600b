package groups

import (
	"encoding/binary"
	"encoding/json"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file says what is known of the assignors of the classic protocol.

// FaustAssignor is the name of Faust's own.
const FaustAssignor = "faust"

// Cooperative reports whether members keep their partitions through a rebalance
// under a classic assignor. Some eager clients claim to own what they have let go.
func Cooperative(assignor string) bool {
	return !slices.Contains([]string{"range", "roundrobin", "sticky", "RoundRobinAssigner"}, assignor)
}

// Opaque reports whether an assignment has data of its assignor's own that may
// have to agree with the partitions, as Faust's must, in a format that is not known.
func Opaque(assignor string, userData []byte) bool {
	stock := !Cooperative(assignor) || assignor == "cooperative-sticky"
	return !stock && len(userData) > 0 && StreamsVersion(assignor, userData) == 0
}

// StreamsVersion gives the version that begins the data in a subscription or an
// assignment of Kafka Streams, if it is one of those of Kafka 2.6 to 4.4, or else 0.
func StreamsVersion(assignor string, userData []byte) uint32 {
	const oldest, newest, shortest = 7, 11, 24
	if assignor != "stream" || len(userData) < shortest {
		return 0
	}
	if version := binary.BigEndian.Uint32(userData); version >= oldest && version <= newest {
		return version
	}
	return 0
}

// Process names the instance of Kafka Streams that a member is a thread of. It is
// empty for any other member.
func (s Subscription) Process(assignor string) string {
	if StreamsVersion(assignor, s.UserData) == 0 {
		return ""
	}
	return string(s.UserData[8:24]) // a UUID, after the version in use and the latest known
}

// AssignedFaust reports whether a member is a Faust worker that has had an assignment.
func (s Subscription) AssignedFaust(assignor string) bool {
	var data struct {
		TopicGroups map[string]int `json:"topic_groups"`
	}
	return assignor == FaustAssignor && json.Unmarshal(s.UserData, &data) == nil && len(data.TopicGroups) > 0
}

// Subscription is what a classic member says when it joins.
type Subscription struct {
	Topics   []string
	Owned    map[string][]int32
	UserData []byte
}

// ReadSubscription takes what it can from a classic member's metadata. Some
// clients state a version whose later fields they do not write.
func ReadSubscription(metadata []byte) Subscription {
	var read kmsg.ConsumerMemberMetadata
	_ = read.ReadFrom(metadata)
	subscription := Subscription{Topics: read.Topics, Owned: map[string][]int32{}, UserData: read.UserData}
	for _, topic := range read.OwnedPartitions {
		if len(topic.Partitions) > 0 {
			subscription.Owned[topic.Topic] = topic.Partitions
		}
	}
	return subscription
}
