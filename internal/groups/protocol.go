package groups

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/proxy"
	"penstock/wire"
)

// Named reads the group id of a request to join, stay in, leave or commit to a
// group. An OffsetFetch may name several, and needs ReadOffsetFetch.
func Named(r *proxy.Request) (string, error) {
	return groupIn(r.Key(), r.Version(), r.Body())
}

func groupIn(key kmsg.Key, version int16, body []byte) (string, error) {
	reader := kbin.Reader{Src: body}
	read := reader.String
	if wire.Flexible(key, version) {
		read = reader.CompactString
	}
	group := read()
	if key == kmsg.TxnOffsetCommit {
		group = read() // the first was the transactional id
	}
	if !reader.Ok() {
		return "", fmt.Errorf("malformed %s request: its group id is cut short", key.Name())
	}
	return group, nil
}

// OrEmpty reads a string that may be null.
func OrEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// OffsetFetch is a request for the offsets of groups that concern a feature.
type OffsetFetch struct {
	// Groups has those of them for which the request lists partitions, as
	// consumers do. Tools ask for all that a group has, and get Kafka's own answer.
	Groups  []string
	request *kmsg.OffsetFetchRequest
	cluster *kafka.Client
}

// ReadOffsetFetch resolves the topic ids that the reply will hold. If ok is
// false, return the verdict: the request must wait, or no group concerns the caller.
func ReadOffsetFetch(r *proxy.Request, c *kafka.Client, access *gate.Access, concerns func(group string) bool) (_ OffsetFetch, _ proxy.Verdict, ok bool) {
	decoded, err := r.Decode()
	if err != nil {
		return OffsetFetch{}, r.Close(err), false
	}
	request := decoded.(*kmsg.OffsetFetchRequest)
	fetch := OffsetFetch{request: request, cluster: c}
	if request.Version < 8 && len(request.Topics) > 0 && concerns(request.Group) {
		fetch.Groups = []string{request.Group}
	}
	for _, group := range request.Groups {
		if len(group.Topics) == 0 || !concerns(group.Group) {
			continue
		}
		fetch.Groups = append(fetch.Groups, group.Group)
		for _, topic := range group.Topics {
			if request.Version < 10 {
				break
			}
			if _, answer := access.TopicName(topic.TopicID); answer == gate.Pending {
				return fetch, proxy.Park, false
			}
		}
	}
	return fetch, proxy.Forward, fetch.Groups != nil
}

// Answered is one partition that the broker has answered without an error.
type Answered struct {
	Group, Topic string
	Partition    int32
	// Offset is -1 where nothing is committed.
	Offset int64
}

// Steer gives each answered partition the offset that steer returns.
func (f OffsetFetch) Steer(reply *kmsg.OffsetFetchResponse, steer func(Answered) int64) {
	f.each(reply, func(group, topic string, p *kmsg.OffsetFetchResponseGroupTopicPartition) {
		if p.ErrorCode != 0 {
			return
		}
		if offset := steer(Answered{group, topic, p.Partition, p.Offset}); offset != p.Offset {
			p.Offset, p.LeaderEpoch, p.Metadata = offset, -1, new("")
		}
	})
}

func (f OffsetFetch) each(reply *kmsg.OffsetFetchResponse, apply func(group, topic string, p *kmsg.OffsetFetchResponseGroupTopicPartition)) {
	for _, topic := range reply.Topics {
		for i := range topic.Partitions {
			apply(f.Groups[0], topic.Topic, (*kmsg.OffsetFetchResponseGroupTopicPartition)(&topic.Partitions[i]))
		}
	}
	for _, group := range reply.Groups {
		for _, topic := range group.Topics {
			if reply.Version >= 10 {
				topic.Topic, _ = f.cluster.TopicName(topic.TopicID)
			}
			for i := range topic.Partitions {
				apply(group.Group, topic.Topic, &topic.Partitions[i])
			}
		}
	}
}

// Defer makes a reply tell the client to ask again.
func (f OffsetFetch) Defer(reply *kmsg.OffsetFetchResponse) {
	*reply = *gate.OffsetFetchDeferral(f.request)
}
