package fetches

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
	"penstock/wire"
	"penstock/wire/records"
)

const (
	// maxShareWait is how long a reply waits for open transactions. It is well within
	// the shortest lock on acquired records, 15 s, and the clients' timeouts.
	maxShareWait   = 5 * time.Second
	shareCheckWait = 500 * time.Millisecond
)

// shareFetch is a share fetch (KIP-932) that may involve a registered topic. Its
// reply does not say which records were aborted, so a read_committed Fetch of the same
// offsets must. No reply can wait for that, so the request does, and the proxy relays it.
type shareFetch struct {
	reply    *kmsg.ShareFetchResponse
	asking   bool
	deadline time.Time
	checks   map[partitionRef]*shareCheck
}

// shareCheck is the search for aborted batches in one partition of the reply.
type shareCheck struct {
	*kmsg.ShareFetchResponseTopicPartition
	// decided is the offset below which no aborted batch is left.
	decided int64
	failed  bool
}

func (h *handler) fetchShared(r *proxy.Request) proxy.Verdict {
	if h.share == nil {
		request, verdict := proxy.DecodeRequest[*kmsg.ShareFetchRequest](r)
		if request == nil {
			return verdict
		}
		switch h.classifyShared(request) {
		case passOn:
			return proxy.Forward
		case awaitTopic:
			return proxy.Park
		default:
		}
		x := &shareFetch{asking: true}
		h.share = x
		r.Ask(request, func(reply kmsg.Response) {
			x.reply, x.asking, x.deadline = reply.(*kmsg.ShareFetchResponse), false, time.Now().Add(maxShareWait)
		})
	}
	x := h.share
	if x.asking || x.checks == nil && !h.findChecks(x) {
		return proxy.Park
	}
	if check := x.nextCheck(); len(check.Topics) > 0 && time.Now().Before(x.deadline) {
		x.asking = true
		h.conn.Ask(check, x.learn)
		return proxy.Park
	}
	for _, c := range x.checks {
		c.withhold()
	}
	h.share = nil
	return r.Answer(x.reply)
}

// classifyShared passes a request on only if every topic that its session has named is known to be unregistered.
func (h *handler) classifyShared(request *kmsg.ShareFetchRequest) handling {
	current := h.editor.topics.Load()
	plain := request.ShareSessionEpoch == OpeningEpoch || h.plainShare == current
	for _, t := range request.Topics {
		name, answer := h.access.TopicName(t.TopicID)
		if answer == gate.Pending {
			return awaitTopic
		}
		plain = plain && answer == gate.Granted && !current.has(name)
	}
	if h.plainShare = nil; !plain {
		return needsEdit
	}
	h.plainShare = current
	return passOn
}

// findChecks reports false while a topic's id is being resolved.
func (h *handler) findChecks(x *shareFetch) bool {
	checks := map[partitionRef]*shareCheck{}
	for _, t := range x.reply.Topics {
		switch name, answer := h.access.TopicName(t.TopicID); {
		case answer == gate.Pending:
			return false
		case answer == gate.Granted && !h.editor.topics.Load().has(name):
			continue
		}
		for i := range t.Partitions {
			checks[partitionRef{topicRef{id: t.TopicID}, t.Partitions[i].Partition}] = &shareCheck{ShareFetchResponseTopicPartition: &t.Partitions[i]}
		}
	}
	x.checks = checks
	return true
}

func (x *shareFetch) nextCheck() *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.IsolationLevel = wire.FirstTopicIDVersion, readCommitted
	request.MinBytes, request.MaxWaitMillis = 1, int32(shareCheckWait.Milliseconds())
	for ref, c := range x.checks {
		if offset, bytes := c.undecided(); bytes > 0 && !c.failed {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = ref.number, offset, int32(bytes)
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{TopicID: ref.id, Partitions: []kmsg.FetchRequestTopicPartition{p}})
		}
	}
	return request
}

func (x *shareFetch) learn(answer kmsg.Response) {
	reply := answer.(*kmsg.FetchResponse)
	if x.asking = false; reply.ErrorCode != 0 {
		x.deadline = time.Time{}
	}
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if c := x.checks[partitionRef{topicRef{id: t.TopicID}, p.Partition}]; c != nil {
				c.dropAborted(p)
			}
		}
	}
}

// undecided gives the first batch of a transaction whose end is not known, and the bytes from there on, or 0.
func (c *shareCheck) undecided() (offset int64, bytes int) {
	bytes = len(c.Records)
	for header, batch := range records.Batches(c.Records) {
		if header.Transactional() && !header.Control() && header.BaseOffset >= c.decided {
			return header.BaseOffset, bytes
		}
		bytes -= len(batch)
	}
	return 0, 0
}

// dropAborted leaves their offsets acquired. A client acknowledges those as gaps, as it does after compaction.
func (c *shareCheck) dropAborted(committed *kmsg.FetchResponseTopicPartition) {
	if c.failed = committed.ErrorCode != 0 || committed.PreferredReadReplica >= 0; c.failed {
		return
	}
	from, _ := c.undecided()
	f, kept := keepCommitted(committed, from, true), map[int64]bool{}
	for header := range records.Batches(f.batches) {
		kept[header.BaseOffset] = true
	}
	left := c.Records[:0]
	for header, batch := range records.Batches(c.Records) {
		if at := header.BaseOffset; at < from || at >= f.gap.To || kept[at] || !header.Transactional() || header.Control() {
			left = append(left, batch...)
		}
	}
	c.Records, c.decided = left, f.gap.To
}

// withhold keeps from the client what is still undecided, and the broker delivers that again
// when its lock runs out. Only a first delivery is spent so, or a long transaction
// would use up the group's attempts, and lose its records.
func (c *shareCheck) withhold() {
	from, bytes := c.undecided()
	if bytes == 0 {
		return
	}
	for i := range c.AcquiredRecords {
		if acquired := &c.AcquiredRecords[i]; acquired.DeliveryCount == 1 {
			acquired.LastOffset = min(acquired.LastOffset, from-1)
		}
	}
	c.AcquiredRecords = slices.DeleteFunc(c.AcquiredRecords, func(acquired kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) bool {
		return acquired.LastOffset < acquired.FirstOffset
	})
}
