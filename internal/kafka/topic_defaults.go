package kafka

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"penstock/internal/setting"
)

const (
	minInSync       = "min.insync.replicas"
	maxMessageBytes = "max.message.bytes"
	// LeastBatchBytes is what every owned topic that holds records must take. It fits a chunk of the control log's snapshot.
	LeastBatchBytes = 512 << 10
)

// TopicDefaults is the config's owned_topics, which applies to every topic that the proxy creates.
type TopicDefaults struct {
	// ReplicationFactor follows the cluster's size if it is 0.
	ReplicationFactor int               `yaml:"replication_factor"`
	Configs           map[string]string `yaml:"configs"`
}

// Validate reports the first mistake.
func (d TopicDefaults) Validate() error {
	if d.ReplicationFactor < 0 || d.ReplicationFactor > math.MaxInt16 {
		return setting.Invalid("replication_factor", "use a number from 1 to the count of brokers, or leave it out to follow the cluster's size")
	}
	for _, name := range slices.Sorted(maps.Keys(d.Configs)) {
		if err := d.checkConfig(name, d.Configs[name]); err != nil {
			return setting.Under(err, "configs")
		}
	}
	return nil
}

func (d TopicDefaults) checkConfig(name, value string) error {
	number, _ := strconv.ParseInt(value, 10, 32)
	switch {
	case name == "cleanup.policy", name == "message.timestamp.type", name == uncleanElection && value != "false":
		return setting.Invalid(name, "the proxy depends on its own choice of this setting; remove it")
	case name == maxMessageBytes && number < LeastBatchBytes:
		return setting.Invalid(name, "use a number of bytes from %d to %d", LeastBatchBytes, math.MaxInt32)
	case name == minInSync && number < 1:
		return setting.Invalid(name, "use a number of at least 1")
	case name == minInSync && d.ReplicationFactor > 0 && int(number) > d.ReplicationFactor:
		return setting.Invalid(name, "with %d replicas, no write could reach %d; lower this, or raise replication_factor", d.ReplicationFactor, number)
	}
	return nil
}

// inSync is the minimum ISR for so many replicas: half of them, rounded up, so that one of two may be down.
func (d TopicDefaults) inSync(replicas int) int {
	if given, err := strconv.Atoi(d.Configs[minInSync]); err == nil {
		return given
	}
	return (replicas + 1) / 2
}

// SetTopicDefaults applies to the topics that are created from now on.
func (c *Client) SetTopicDefaults(defaults TopicDefaults) { c.creator.defaults.Store(&defaults) }

func (c *Client) topicDefaults() TopicDefaults {
	if defaults := c.creator.defaults.Load(); defaults != nil {
		return *defaults
	}
	return TopicDefaults{}
}
