package groups

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/proxy"
)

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
	request, verdict := proxy.DecodeRequest[*kmsg.OffsetFetchRequest](r)
	if request == nil {
		return OffsetFetch{}, verdict, false
	}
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

// An OffsetFinder is given the broker's offsets by group, with -1 where nothing is committed.
// It calls done, on the loop, with those that the client is to get instead. After an
// error the client is told to ask again.
type OffsetFinder func(committed map[string]Offsets, done func(map[string]Offsets, error))

// Amend holds the reply until find has dealt with the partitions that wanted picks.
func (f OffsetFetch) Amend(r *proxy.Request, wanted func(group, topic string, offset int64) bool, find OffsetFinder) {
	var asked, answered bool
	var found map[string]Offsets
	var failure error
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if asked && !answered {
			return proxy.Park
		}
		response, verdict := proxy.DecodeReply[*kmsg.OffsetFetchResponse](reply)
		if response == nil {
			return verdict
		}
		if !asked {
			committed := map[string]Offsets{}
			f.each(response, wanted, func(group, topic string, p *fetchedPartition) {
				if committed[group] == nil {
					committed[group] = Offsets{}
				}
				committed[group].Set(topic, p.Partition, p.Offset)
			})
			if asked = len(committed) > 0; !asked {
				return proxy.Forward
			}
			if find(committed, func(offsets map[string]Offsets, err error) { answered, found, failure = true, offsets, err }); !answered {
				return proxy.Park
			}
		}
		f.each(response, wanted, func(group, topic string, p *fetchedPartition) {
			if offset, known := found[group][topic][p.Partition]; known && offset != p.Offset {
				p.Offset, p.LeaderEpoch, p.Metadata = offset, -1, new("")
			}
		})
		if failure != nil {
			*response = *gate.OffsetFetchDeferral(f.request)
		}
		reply.Replace(response)
		return proxy.Forward
	})
}

type fetchedPartition = kmsg.OffsetFetchResponseGroupTopicPartition

// each visits the wanted partitions that the broker has answered without an error.
func (f OffsetFetch) each(reply *kmsg.OffsetFetchResponse, wanted func(group, topic string, offset int64) bool, visit func(group, topic string, p *fetchedPartition)) {
	apply := func(group, topic string, p *fetchedPartition) {
		if p.ErrorCode == 0 && wanted(group, topic, p.Offset) {
			visit(group, topic, p)
		}
	}
	for _, topic := range reply.Topics {
		for i := range topic.Partitions {
			apply(f.Groups[0], topic.Topic, (*fetchedPartition)(&topic.Partitions[i]))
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
