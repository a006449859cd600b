package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// fullReplication is what a topic gets on a cluster that is large enough.
	fullReplication = 3
	shortageRemedy  = "start the missing brokers, or set owned_topics.replication_factor if the cluster is meant to be this small"
)

// replicasForNew gives the replication factor of a new owned topic, or says why none can be made yet.
// missing is the name of a topic that the proxy may create.
func (c *Client) replicasForNew(ctx context.Context, defaults TopicDefaults, missing string) (int, error) {
	replicas, live, err := c.wantedReplicas(ctx, defaults)
	if err != nil {
		return 0, err
	}
	fits := func(replicas int) error {
		return c.validateTopic(ctx, kmsg.CreateTopicsRequestTopic{Topic: missing, NumPartitions: 1, ReplicationFactor: int16(replicas)})
	}
	// A KRaft controller places replicas on brokers that are registered and down, which may hold none yet.
	// It does so before it consults a policy, so a refusal by one counts as room.
	for defaults.ReplicationFactor == 0 && replicas < fullReplication {
		err := fits(replicas + 1)
		if errors.Is(err, kerr.InvalidReplicationFactor) {
			if errors.Is(fits(-1), kerr.InvalidReplicationFactor) {
				return 0, errors.New("waiting for as many brokers as default.replication.factor names; " + shortageRemedy)
			}
			break
		}
		if errors.Is(err, kerr.TopicAlreadyExists) {
			// Another proxy has just made it, and its replicas tell the size as well.
			err = WhileSettling(ctx, func() error { _, err := c.Describe(ctx, missing); return err })
			if err == nil {
				replicas, live, err = c.wantedReplicas(ctx, defaults)
			}
			if err == nil {
				break
			}
		}
		if err != nil && !refusesSettings(err) {
			return 0, err
		}
		replicas++
	}
	if need := defaults.inSync(replicas); need > replicas {
		return 0, fmt.Errorf("it would have %d replicas, and owned_topics sets %s to %d; lower that", replicas, minInSync, need)
	} else if live < need {
		return 0, fmt.Errorf("waiting for brokers: it gets %d replicas, a write needs %d of them, and the count of live brokers is %d; %s",
			replicas, need, live, shortageRemedy)
	}
	return replicas, nil
}

// wantedReplicas gives the replication factor that owned topics should have, and counts the live brokers.
// Metadata lists no broker that is down, so a small cluster is searched for signs of more.
func (c *Client) wantedReplicas(ctx context.Context, defaults TopicDefaults) (replicas, live int, _ error) {
	brokers, err := c.Discover(ctx)
	switch {
	case err != nil:
		return 0, 0, err
	case defaults.ReplicationFactor > 0:
		return defaults.ReplicationFactor, len(brokers), nil
	case len(brokers) >= fullReplication:
		return fullReplication, len(brokers), nil
	}
	all, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.kafka)
	if err != nil {
		return 0, 0, fmt.Errorf("find the cluster's size: %w", err)
	}
	known, hasOffsets := map[int32]bool{}, false
	for id := range brokers {
		known[id] = true
	}
	for _, topic := range all.Topics {
		hasOffsets = hasOffsets || topic.Topic != nil && *topic.Topic == "__consumer_offsets"
		for _, partition := range topic.Partitions {
			for _, id := range partition.Replicas {
				known[id] = true
			}
		}
	}
	size := len(known)
	if size < fullReplication && !hasOffsets && len(all.Brokers) > 0 {
		// A new cluster's brokers may not all have started. Kafka itself waits for so many before it serves groups.
		offsetsReplicas, _ := strconv.Atoi(c.BrokerConfig(ctx, all.Brokers[0].NodeID, "offsets.topic.replication.factor"))
		size = max(size, offsetsReplicas)
	}
	return min(size, fullReplication), len(brokers), nil
}
