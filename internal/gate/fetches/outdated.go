package fetches

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

// outdate follows a change to what the connection's reader is shown. Its session and its gaps begin afresh.
func (h *handler) outdate() { h.topics, h.outdated = nil, h.awaited }

// dropOutdated applies a change of filters to a fetch that was already waiting at the broker, as one may
// for as long as its client likes. The client asks again for the records that are dropped.
func (h *handler) dropOutdated(r *proxy.Reply) proxy.Verdict {
	if h.reader.Refresh() {
		h.outdate()
	}
	if h.outdated > 0 {
		if !r.Complete() {
			return proxy.NeedWhole
		}
		reply, verdict := proxy.DecodeReply[*kmsg.FetchResponse](r)
		if reply == nil {
			return verdict
		}
		for _, t := range reply.Topics {
			for i := range t.Partitions {
				if !h.isPlain(topicRef{t.Topic, t.TopicID}) {
					t.Partitions[i].RecordBatches = []byte{}
				}
			}
		}
		h.outdated--
		r.Replace(reply)
	}
	h.awaited--
	return proxy.Forward
}

// isPlain reports that the reader has a topic whole. It is for a reply, which cannot wait for an id to be looked up.
func (h *handler) isPlain(topic topicRef) bool {
	name := h.editor.nameOf(topic.name, topic.id)
	return name != "" && h.reader.Decide(name).Plain()
}
