package fetches

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	earliest = -2
	// Every broker from 0.11 on has this version.
	listOffsetsVersion = 2
)

// outOfRange lets a filtered reader go on from the log start. It may have had no record to commit for
// longer than the topic keeps them, and at most clients' defaults it would then jump to the end, past
// the records that it has been waiting for. The broker's error does not say where the log starts.
type outOfRange struct {
	// suspects await the answer, and beyond has the offsets that proved not to be below the start.
	suspects map[partitionRef]position
	beyond   map[partitionRef]int64
	asking   bool
}

// suspect reports whether to keep the error from the client, until its next fetch has asked.
func (o *outOfRange) suspect(ref partitionRef, at position) bool {
	if offset, asked := o.beyond[ref]; asked && offset == at.asked.FetchOffset {
		delete(o.beyond, ref)
		return false
	}
	if o.suspects == nil {
		o.suspects = map[partitionRef]position{}
	}
	o.suspects[ref] = at
	return true
}

// findLogStarts reports that the fetch in hand must be parked. It makes a gap of what lies before each start.
func (h *handler) findLogStarts() bool {
	o := &h.outOfRange
	if o.asking || o.suspects == nil {
		return o.asking
	}
	request, suspects := kmsg.NewPtrListOffsetsRequest(), o.suspects
	request.Version = listOffsetsVersion
	for ref, at := range suspects {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = ref.number, earliest
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: at.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}})
	}
	o.suspects, o.asking = nil, true
	h.conn.Ask(request, func(answer kmsg.Response) {
		starts := map[topicPartition]int64{}
		for _, t := range answer.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					starts[topicPartition{t.Topic, p.Partition}] = p.Offset
				}
			}
		}
		o.beyond, o.asking = map[partitionRef]int64{}, false
		for ref, at := range suspects {
			if offset, start := at.asked.FetchOffset, starts[topicPartition{at.topic, ref.number}]; offset >= 0 && offset < start {
				h.remember(ref, lastReply{Gap: Gap{offset, start}, highWatermark: -1, lastStable: -1, logStart: start})
				h.reader.LogSkip(at.topic, ref.number, offset, start)
			} else {
				o.beyond[ref] = offset
			}
		}
	})
	return true
}
