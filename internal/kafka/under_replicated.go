package kafka

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// UnderReplicatedTopic is an owned topic that is under-replicated by design: even with every broker up, it has
// fewer replicas, or a lower minimum ISR, than the proxy would give it now.
type UnderReplicatedTopic struct {
	Topic        string `json:"topic"`
	Replicas     int    `json:"replicas"`
	WantReplicas int    `json:"want_replicas"`
	InSync       int    `json:"min_insync_replicas"`
	WantInSync   int    `json:"want_min_insync_replicas"`
}

func (w UnderReplicatedTopic) String() string {
	var remedies []string
	if w.Replicas < w.WantReplicas {
		remedies = append(remedies, fmt.Sprintf("raise its replicas from %d to %d with kafka-reassign-partitions", w.Replicas, w.WantReplicas))
	}
	if w.InSync < w.WantInSync {
		remedies = append(remedies, fmt.Sprintf("raise its %s from %d to %d with kafka-configs", minInSync, w.InSync, w.WantInSync))
	}
	return fmt.Sprintf("topic %s is under-replicated by design; on the brokers, %s", w.Topic, strings.Join(remedies, ", then "))
}

// UnderReplicatedTopics looks at those of the named topics that exist.
func (c *Client) UnderReplicatedTopics(ctx context.Context, names []string) (found []UnderReplicatedTopic, _ error) {
	if len(names) == 0 {
		return nil, nil
	}
	defaults := c.topicDefaults()
	due, _, err := c.wantedReplicas(ctx, defaults)
	if err != nil {
		return nil, err
	}
	replicas, err := c.replicaCounts(ctx, names)
	if err != nil || len(replicas) == 0 {
		return nil, err
	}
	// Configs would bring every setting of thousands of topics.
	request := kmsg.NewPtrDescribeConfigsRequest()
	for name := range replicas {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{minInSync},
		})
	}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, fmt.Errorf("read the owned topics' %s: %w", minInSync, err)
	}
	for _, resource := range reply.Resources {
		want := defaults.inSync(due)
		w := UnderReplicatedTopic{Topic: resource.ResourceName, Replicas: replicas[resource.ResourceName], WantReplicas: due, InSync: want, WantInSync: want}
		for _, config := range resource.Configs {
			if config.Name == minInSync && config.Value != nil {
				w.InSync, _ = strconv.Atoi(*config.Value)
			}
		}
		if w.Replicas < w.WantReplicas || w.InSync < w.WantInSync {
			found = append(found, w)
		}
	}
	slices.SortFunc(found, func(a, b UnderReplicatedTopic) int { return strings.Compare(a.Topic, b.Topic) })
	return found, nil
}

// replicaCounts gives, for each topic that exists, the fewest replicas that a partition of it has.
func (c *Client) replicaCounts(ctx context.Context, names []string) (map[string]int, error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, fmt.Errorf("describe the owned topics: %w", err)
	}
	counts := map[string]int{}
	for _, topic := range reply.Topics {
		if topic.Topic == nil || len(topic.Partitions) == 0 {
			continue
		}
		fewest := math.MaxInt
		for _, partition := range topic.Partitions {
			fewest = min(fewest, len(partition.Replicas))
		}
		counts[*topic.Topic] = fewest
	}
	return counts, nil
}
