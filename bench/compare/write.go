//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/batch"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/link"
	"penstock/bench/internal/sink"
)

// describe returns a topic, and the address of each of its partitions' leaders.
func describe(conn *link.Conn, name string) (topic kmsg.MetadataResponseTopic, leaders map[int32]string, err error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	var reply kmsg.MetadataResponse
	if err := conn.Call(request, 10, &reply); err != nil { // the first version with topic ids
		return topic, nil, err
	}
	if len(reply.Topics) != 1 {
		return topic, nil, errors.New("the Metadata reply does not describe exactly one topic")
	}
	brokers := make(map[int32]string)
	for _, broker := range reply.Brokers {
		brokers[broker.NodeID] = fmt.Sprintf("%s:%d", broker.Host, broker.Port)
	}
	topic, leaders = reply.Topics[0], make(map[int32]string)
	for _, p := range topic.Partitions {
		leaders[p.Partition] = brokers[p.Leader]
	}
	return topic, leaders, kerr.ErrorForCode(topic.ErrorCode)
}

// write sends one request with acks=all, which has the same batch for so many partitions in a row.
func write(conn *link.Conn, topic kmsg.MetadataResponseTopic, records []byte, first, count int32) error {
	written := kmsg.ProduceRequestTopic{Topic: *topic.Topic, TopicID: topic.TopicID}
	for i := range count {
		written.Partitions = append(written.Partitions, kmsg.ProduceRequestTopicPartition{Partition: first + i, Records: records})
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(lab.Patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{written}}
	var reply kmsg.ProduceResponse
	err := conn.Call(request, 3, &reply)
	if err == nil && (len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != int(count)) {
		err = errors.New("the Produce reply does not answer for each partition")
	}
	if err != nil {
		return err
	}
	for _, p := range reply.Topics[0].Partitions {
		err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
	}
	return err
}

// takeSideLeases writes once to each partition of the side topic. The leases last until the connection is closed.
func (s *testbed) takeSideLeases(ctx context.Context) (*link.Conn, error) {
	const atOnce = 250
	conn, err := link.Dial(ctx, s.address, link.Options{Timeout: lab.Patience})
	if err != nil {
		return nil, err
	}
	topic, _, err := describe(conn, sink.SideTopic)
	records := batch.New(1, 1).Bytes()
	for first, total := int32(0), int32(len(topic.Partitions)); err == nil && first < total; first += atOnce {
		err = write(conn, topic, records, first, min(atOnce, total-first))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
