package stored

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	// Prefix begins every lease's key in the control log.
	Prefix = "lease/"
	// WholeTopic is the partition of a lease that covers them all.
	WholeTopic = -1

	trialSuffix = "/trial"
)

// Resource is what a lease is on.
type Resource struct {
	Topic     string
	Partition int32
	// Trial leases belong to rules that are not enforced. They are kept apart,
	// so that they never stand in a real one's way.
	Trial bool
}

// TopicPrefix begins the keys of one topic's leases. No topic name holds a slash.
func TopicPrefix(topic string) string { return Prefix + topic + "/" }

// TopicOf reads the key of a lease or of a stamp.
func TopicOf(key string) string {
	_, rest, _ := strings.Cut(key, "/")
	topic, _, _ := strings.Cut(rest, "/")
	return topic
}

// Key is the resource's key in the control log.
func (r Resource) Key() string {
	key := TopicPrefix(r.Topic) + "*"
	if r.Partition != WholeTopic {
		key = TopicPrefix(r.Topic) + strconv.Itoa(int(r.Partition))
	}
	if r.Trial {
		key += trialSuffix
	}
	return key
}

func (r Resource) String() string {
	if r.Partition == WholeTopic {
		return "topic " + r.Topic
	}
	return fmt.Sprintf("partition %d of %s", r.Partition, r.Topic)
}

// ParseKey is the inverse of Key.
func ParseKey(key string) (Resource, bool) {
	topic, number, _ := strings.Cut(strings.TrimPrefix(key, Prefix), "/")
	resource := Resource{Topic: topic, Partition: WholeTopic}
	number, resource.Trial = strings.CutSuffix(number, trialSuffix)
	if partition, err := strconv.ParseInt(number, 10, 32); err == nil {
		resource.Partition = int32(partition)
	}
	return resource, resource.Key() == key
}
