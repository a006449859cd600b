package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/internal/kraft"
)

// BeginAlone starts a scenario on a real cluster of the test's own, whose nodes it may stop and add.
// The test is not parallel, so that only one such cluster runs at a time.
func (s *Suite) BeginAlone(t *testing.T, config kraft.Config) (*Scenario, *kraft.Cluster) {
	t.Helper()
	cluster, err := kraft.Start(s.installer, config)
	Must(t, err)
	closeAfter(t, cluster)
	return s.On(t, strings.Join(cluster.Addrs(kraft.Plain), ",")), cluster
}

func closeAfter(t *testing.T, cluster *kraft.Cluster) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(cluster.Logs())
		}
		cluster.Close()
	})
}

// Place gives a partition exactly these replicas, and waits until every broker knows that the first leads it.
func (s *Scenario) Place(topic string, partition int32, replicas ...int32) {
	s.t.Helper()
	ctx := s.Context()
	var request kadm.AlterPartitionAssignmentsReq
	request.Assign(topic, partition, replicas)
	s.Eventually("the reassignment to be accepted", func() error {
		replies, err := s.Admin.AlterPartitionAssignments(ctx, request)
		return errors.Join(err, replies.Error())
	})
	s.Eventually(fmt.Sprintf("%s/%d to move to %v", topic, partition, replicas), func() error {
		return s.onEveryBroker(func(broker int32) error {
			described, err := s.describeAt(ctx, broker, topic)
			if err != nil {
				return err
			}
			for _, p := range described.Partitions {
				if p.Partition != partition || p.Leader == replicas[0] && slices.Equal(p.Replicas, replicas) {
					continue
				}
				_, err := s.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {partition: {}}})
				return errors.Join(err, fmt.Errorf("%d leads %v", p.Leader, p.Replicas))
			}
			return nil
		})
	})
	s.AwaitTopic(topic)
}

// ConfigureGroup sets one of a group's own settings, and waits until every broker has it.
func (s *Scenario) ConfigureGroup(group, name, value string) {
	s.t.Helper()
	ctx := s.Context()
	alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
	alter.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}
	altered, err := alter.RequestWith(ctx, s.franz)
	Must(s.t, err)
	Must(s.t, kerr.ErrorForCode(altered.Resources[0].ErrorCode))

	describe := kmsg.NewPtrDescribeConfigsRequest()
	describe.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{name},
	}}
	s.Eventually("the group's setting", func() error {
		return s.onEveryBroker(func(broker int32) error {
			described, err := describe.RequestWith(ctx, s.franz.Broker(int(broker)))
			if err == nil && !slices.ContainsFunc(described.Resources[0].Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
				return c.Value != nil && *c.Value == value
			}) {
				err = errors.New("it has another value")
			}
			return err
		})
	})
}

// awaitReplication waits until all that the leaders hold now can be read, which with acks=1 comes after the reply.
func (s *Scenario) awaitReplication(topic string) {
	s.t.Helper()
	const debugger, latest = -2, -1 // A debugger is told the log's end, and a client the high watermark.
	ctx := s.Context()
	var written *kmsg.ListOffsetsResponse
	s.Eventually("the replicas of "+topic, func() error {
		readable, err := s.Admin.ListEndOffsets(ctx, topic)
		if err := errors.Join(err, readable.Error()); err != nil {
			return err
		}
		if written == nil {
			asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
			for partition := range readable[topic] {
				asked.Partitions = append(asked.Partitions,
					kmsg.ListOffsetsRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: latest})
			}
			request := &kmsg.ListOffsetsRequest{ReplicaID: debugger, Topics: []kmsg.ListOffsetsRequestTopic{asked}}
			if written, err = request.RequestWith(ctx, s.franz); err != nil {
				written = nil
				return err
			}
		}
		for _, t := range written.Topics {
			for _, p := range t.Partitions {
				if end := readable[topic][p.Partition].Offset; end < p.Offset {
					return fmt.Errorf("partition %d is readable up to %d of %d", p.Partition, end, p.Offset)
				}
			}
		}
		return nil
	})
}

// onEveryBroker is for changes that reach each broker in its own time.
func (s *Scenario) onEveryBroker(check func(broker int32) error) error {
	noTopics := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	metadata, err := noTopics.RequestWith(s.Context(), s.franz)
	if err != nil {
		return err
	}
	for _, broker := range metadata.Brokers {
		if err := check(broker.NodeID); err != nil {
			return fmt.Errorf("broker %d: %w", broker.NodeID, err)
		}
	}
	return nil
}

func (s *Scenario) describeAt(ctx context.Context, broker int32, topic string) (kmsg.MetadataResponseTopic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	reply, err := request.RequestWith(ctx, s.franz.Broker(int(broker)))
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	return reply.Topics[0], kerr.ErrorForCode(reply.Topics[0].ErrorCode)
}
