package fetches

import (
	"encoding/binary"
	"iter"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
	"penstock/wire"
)

// A Fetch with either epoch names all its partitions. The first also asks for a session (KIP-227),
// whose later requests name only what has changed. In a ShareFetch they open and close the session.
const (
	OpeningEpoch = 0
	FinalEpoch   = -1
)

// IsFull reports whether a Fetch with that session epoch names all its partitions.
func IsFull(epoch int32) bool { return epoch == OpeningEpoch || epoch == FinalEpoch }

// Topics yields the name or the id of each topic once for all its partitions, and does not
// allocate. The name shares the request's memory, so clone it to keep it. Check scan.Err afterwards.
func Topics(scan *wire.FetchScanner) iter.Seq2[string, [16]byte] {
	return func(yield func(string, [16]byte) bool) {
		var last topicRef
		for first := true; scan.Next(); first = false {
			topic := topicRef{unsafe.String(unsafe.SliceData(scan.Topic), len(scan.Topic)), scan.TopicID}
			if (first || topic != last) && !yield(topic.name, topic.id) {
				return
			}
			last = topic
		}
	}
}

// OnSessionID tells the session id in the reply to a Fetch, which still streams. It is 0 if no session was opened.
func OnSessionID(r *proxy.Request, learn func(id int32)) {
	r.OnReplyStart(func(reply *proxy.Reply) proxy.Verdict {
		const idAt, idEnd = 6, 10 // after the throttle time and the error code
		if len(reply.Body()) < idEnd {
			return proxy.NeedWhole
		}
		learn(int32(binary.BigEndian.Uint32(reply.Body()[idAt:])))
		return proxy.Forward
	})
}

// EndSession has the client send a full request, as a broker does after it has evicted a session.
func EndSession(r *proxy.Request) proxy.Verdict {
	return r.Answer(&kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code})
}
