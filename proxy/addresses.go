package proxy

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/tail"
	"penstock/wire"
)

// A reply up to this size is buffered if it comes in pieces, so that its
// addresses can be rewritten. A larger one streams, and they are hidden.
const rewrittenReplyBytes = 64 << 10

// advertiseFunc is brokers.Directory.Advertise, or what stands in for it.
type advertiseFunc func(node int32, host *string, port *int32) bool

// addressRewriter keeps the brokers' addresses from clients, who would use them
// to go around every policy.
type addressRewriter struct{ advertise advertiseFunc }

func (*addressRewriter) Wants(key kmsg.Key) Interest {
	switch key {
	case kmsg.Produce, kmsg.Fetch, kmsg.ShareFetch, kmsg.ShareAcknowledge,
		kmsg.Metadata, kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.DescribeConfigs:
		return Early
	default:
		return Ignore
	}
}

func (a *addressRewriter) Open(c *Conn) Handler {
	h := &addressHandler{advertise: a.advertise}
	if c.local != nil {
		h.advertise = c.local.advertise
	}
	h.onTail = h.rewriteTail
	return h
}

type addressHandler struct {
	advertise advertiseFunc
	walker    tail.Walker
	onTail    func(*Reply) Verdict // made once, since it is used for every Produce and Fetch
}

func (*addressHandler) Close() {}

func (h *addressHandler) Request(r *Request) Verdict {
	switch r.Key() {
	case kmsg.Metadata:
		r.OnReply(h.rewriteMetadata)
	case kmsg.FindCoordinator:
		r.OnReply(func(r *Reply) Verdict { return edit(r, h.advertiseCoordinators) })
	case kmsg.DescribeCluster:
		r.OnReply(func(r *Reply) Verdict { return edit(r, h.advertiseCluster) })
	case kmsg.DescribeConfigs:
		r.OnReply(func(r *Reply) Verdict { return edit(r, withholdListeners) })
	default:
		if tail.LayoutOf(r.Key(), r.Version()) != nil {
			r.watch(h.onTail, Early)
		}
	}
	return Forward
}

// rewriteTail handles the replies that name a partition's new leader at their end.
func (h *addressHandler) rewriteTail(r *Reply) Verdict {
	if !r.stream.complete() && r.stream.size <= rewrittenReplyBytes {
		return NeedWhole
	}
	h.walker.Start(tail.LayoutOf(r.Key(), r.Version()), r.stream.size-r.bodyAt)
	switch {
	case !r.stream.complete():
		h.walker.Hide(r.Body())
		r.conn.replies.hiding = &h.walker
	case h.walker.HasAddresses(r.Body()) || !h.walker.Found():
		return edit(r, h.advertiseLeaders)
	}
	return Forward
}

func (h *addressHandler) advertiseLeaders(reply kmsg.Response) bool {
	switch reply := reply.(type) {
	case *kmsg.ProduceResponse:
		retain(&reply.Brokers, func(b *kmsg.ProduceResponseBroker) bool { return h.advertise(b.NodeID, &b.Host, &b.Port) })
	case *kmsg.FetchResponse:
		retain(&reply.Brokers, func(b *kmsg.FetchResponseBroker) bool { return h.advertise(b.NodeID, &b.Host, &b.Port) })
	case *kmsg.ShareFetchResponse:
		retain(&reply.NodeEndpoints, func(b *kmsg.ShareFetchResponseNodeEndpoint) bool {
			return h.advertise(b.NodeID, &b.Host, &b.Port)
		})
	case *kmsg.ShareAcknowledgeResponse:
		retain(&reply.NodeEndpoints, func(b *kmsg.ShareAcknowledgeResponseNodeEndpoint) bool {
			return h.advertise(b.NodeID, &b.Host, &b.Port)
		})
	}
	return true
}

func (h *addressHandler) advertiseCluster(reply *kmsg.DescribeClusterResponse) bool {
	const controllerEndpoints = 2
	if reply.EndpointType == controllerEndpoints {
		return false
	}
	retain(&reply.Brokers, func(b *kmsg.DescribeClusterResponseBroker) bool { return h.advertise(b.NodeID, &b.Host, &b.Port) })
	return true
}

func (h *addressHandler) advertiseCoordinators(reply *kmsg.FindCoordinatorResponse) bool {
	if reply.Version < 4 {
		h.advertiseCoordinator(&reply.ErrorCode, &reply.NodeID, &reply.Host, &reply.Port)
	}
	for i := range reply.Coordinators {
		c := &reply.Coordinators[i]
		h.advertiseCoordinator(&c.ErrorCode, &c.NodeID, &c.Host, &c.Port)
	}
	return true
}

func (h *addressHandler) advertiseCoordinator(code *int16, node *int32, host *string, port *int32) {
	if *host == "" || h.advertise(*node, host, port) {
		return
	}
	*node, *host, *port = -1, "", -1
	if *code == 0 {
		*code = kerr.CoordinatorNotAvailable.Code
	}
}

// rewriteMetadata re-encodes only the brokers, which come first. The topics
// after them can run to megabytes, and decoding those would stall the loop.
func (h *addressHandler) rewriteMetadata(r *Reply) Verdict {
	version, flexible := r.Version(), wire.Flexible(kmsg.Metadata, r.Version())
	in := kbin.Reader{Src: r.Body()}
	var throttle, brokers []byte
	if version >= 3 {
		throttle = in.Span(4)
	}
	readLength, readText, readRack := in.ArrayLen, in.String, in.NullableString
	appendLength, appendText := kbin.AppendArrayLen, kbin.AppendString
	if flexible {
		readLength, readText, readRack = in.CompactArrayLen, in.CompactString, in.CompactNullableString
		appendLength, appendText = kbin.AppendCompactArrayLen, kbin.AppendCompactString
	}
	kept := 0
	for n := readLength(); n > 0 && in.Ok(); n-- {
		node, host, port := in.Int32(), readText(), in.Int32()
		rackAndTags := in.Src
		if version >= 1 {
			readRack()
		}
		if flexible {
			kmsg.SkipTags(&in)
		}
		if in.Ok() && h.advertise(node, &host, &port) {
			brokers = kbin.AppendInt32(appendText(kbin.AppendInt32(brokers, node), host), port)
			brokers = append(brokers, rackAndTags[:len(rackAndTags)-len(in.Src)]...)
			kept++
		}
	}
	if !in.Ok() {
		return r.stream.fail(reasonMalformed, fmt.Errorf("a Metadata reply: %w", wire.ErrShort))
	}
	r.replaceBody(func(frame []byte) []byte {
		return append(append(appendLength(append(frame, throttle...), kept), brokers...), in.Src...)
	}, 0)
	return Forward
}

// withholdListeners has a broker's own addresses read as its passwords do. A
// rewritten value could be written back to the broker by a tool; a sensitive
// one cannot.
func withholdListeners(reply *kmsg.DescribeConfigsResponse) (changed bool) {
	for _, resource := range reply.Resources {
		for i := range resource.Configs {
			config := &resource.Configs[i]
			if config.Name != "listeners" && config.Name != "advertised.listeners" {
				continue
			}
			config.Value, config.IsSensitive, changed = nil, true, true
			for j := range config.ConfigSynonyms {
				config.ConfigSynonyms[j].Value = nil
			}
		}
	}
	return changed
}

// retain keeps the elements that keep accepts, which it may also change.
func retain[T any](list *[]T, keep func(*T) bool) {
	kept := (*list)[:0]
	for i := range *list {
		if keep(&(*list)[i]) {
			kept = append(kept, (*list)[i])
		}
	}
	*list = kept
}
