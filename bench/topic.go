package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/link"
	"penstock/internal/backoff"
)

const (
	earliestOffset = -2
	latestOffset   = -1
	retryPause     = 50 * time.Millisecond
)

// partition is what one connection works on.
type partition struct {
	topicID    [16]byte
	index      int32
	leader     string
	start, end int64
}

// findPartitions returns the partitions that the run can use, in order, once all their leaders serve them.
func findPartitions(ctx context.Context, config *Config) ([]partition, error) {
	conn, bootstrap, err := dialAny(ctx, config)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()

	if config.CreateTopic {
		if err := createIfMissing(ctx, conn, config); err != nil {
			return nil, fmt.Errorf("create topic %q: %w", config.Topic, err)
		}
	}
	var partitions []partition
	err = retry(ctx, config.Timeout, func() error {
		if partitions, err = describe(conn, config); err != nil {
			return err
		}
		if config.BootstrapOnly {
			for i := range partitions {
				partitions[i].leader = bootstrap
			}
		}
		return readOffsets(ctx, config, partitions)
	})
	if err != nil {
		return nil, fmt.Errorf("topic %q: %w", config.Topic, err)
	}
	if config.Mode == Fetch {
		partitions = slices.DeleteFunc(partitions, func(p partition) bool { return p.start >= p.end })
	}
	if len(partitions) == 0 {
		return nil, fmt.Errorf("topic %q has no records to fetch: produce some first", config.Topic)
	}
	return partitions, nil
}

func dialAny(ctx context.Context, config *Config) (*link.Conn, string, error) {
	var failures []error
	for _, address := range config.Brokers {
		conn, err := link.Dial(ctx, address, config.linkOptions())
		if err == nil {
			return conn, address, nil
		}
		failures = append(failures, err)
	}
	return nil, "", errors.Join(failures...)
}

// retry repeats a step of the set-up while the broker calls its error retriable, as it does just after a topic is made.
func retry(ctx context.Context, limit time.Duration, step func() error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := backoff.Constant(retryPause).Retry(limited, kerr.IsRetriable, step)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// createIfMissing looks first, so that a principal who may not create topics can still use one that exists.
func createIfMissing(ctx context.Context, conn *link.Conn, config *Config) error {
	metadata, addresses, err := lookUp(conn, config.Topic)
	if err != nil || metadata.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
		return err
	}
	if controller, known := addresses[metadata.ControllerID]; known && !config.BootstrapOnly {
		if conn, err = link.Dial(ctx, controller, config.linkOptions()); err != nil {
			return err
		}
		defer conn.Close()
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.TimeoutMillis = int32(config.Timeout.Milliseconds())
	request.Topics = []kmsg.CreateTopicsRequestTopic{
		{Topic: config.Topic, NumPartitions: int32(config.Connections), ReplicationFactor: -1},
	}
	var reply kmsg.CreateTopicsResponse
	if err := conn.Call(request, 4, &reply); err != nil {
		return err
	}
	for _, topic := range reply.Topics {
		if topic.ErrorCode != kerr.TopicAlreadyExists.Code && topic.ErrorCode != 0 {
			return kerr.ErrorForCode(topic.ErrorCode)
		}
	}
	return nil
}

// lookUp returns metadata with exactly one topic, and the brokers' addresses by node id.
func lookUp(conn *link.Conn, topic string) (*kmsg.MetadataResponse, map[int32]string, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	var reply kmsg.MetadataResponse
	if err := conn.Call(request, 4, &reply); err != nil { // older versions would create the topic
		return nil, nil, err
	}
	if len(reply.Topics) != 1 {
		return nil, nil, fmt.Errorf("the broker described %d topics when asked for one", len(reply.Topics))
	}
	addresses := make(map[int32]string)
	for _, broker := range reply.Brokers {
		addresses[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	return &reply, addresses, nil
}

func describe(conn *link.Conn, config *Config) ([]partition, error) {
	reply, addresses, err := lookUp(conn, config.Topic)
	if err != nil {
		return nil, err
	}
	topic := reply.Topics[0]
	if topic.ErrorCode == kerr.UnknownTopicOrPartition.Code && !config.CreateTopic {
		return nil, errors.New("it does not exist: create it, or add --create-topic")
	}
	if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
		return nil, err
	}
	var partitions []partition
	for _, p := range topic.Partitions {
		leader, known := addresses[p.Leader]
		if !known {
			return nil, fmt.Errorf("partition %d: %w", p.Partition, kerr.LeaderNotAvailable)
		}
		partitions = append(partitions, partition{topicID: topic.TopicID, index: p.Partition, leader: leader})
	}
	slices.SortFunc(partitions, func(a, b partition) int { return cmp.Compare(a.index, b.index) })
	return partitions, nil
}

// readOffsets fills in where each partition starts and ends. An answer also shows that the leader has taken it up.
func readOffsets(ctx context.Context, config *Config, partitions []partition) error {
	byLeader := make(map[string]map[int32]*partition)
	for i := range partitions {
		p := &partitions[i]
		if byLeader[p.leader] == nil {
			byLeader[p.leader] = make(map[int32]*partition)
		}
		byLeader[p.leader][p.index] = p
	}
	for leader, led := range byLeader {
		conn, err := link.Dial(ctx, leader, config.linkOptions())
		if err != nil {
			return err
		}
		err = listOffsets(conn, config.Topic, led, earliestOffset)
		if err == nil {
			err = listOffsets(conn, config.Topic, led, latestOffset)
		}
		conn.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func listOffsets(conn *link.Conn, topic string, partitions map[int32]*partition, which int64) error {
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
	for index := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: which})
	}
	var reply kmsg.ListOffsetsResponse
	if err := conn.Call(request, 1, &reply); err != nil {
		return err
	}
	for _, answered := range reply.Topics {
		for _, answer := range answered.Partitions {
			p, asked := partitions[answer.Partition]
			switch {
			case !asked:
				return fmt.Errorf("the broker listed partition %d, which was not asked for", answer.Partition)
			case answer.ErrorCode != 0:
				return fmt.Errorf("partition %d at %s: %w", p.index, p.leader, kerr.ErrorForCode(answer.ErrorCode))
			case which == earliestOffset:
				p.start = answer.Offset
			default:
				p.end = answer.Offset
			}
		}
	}
	return nil
}
