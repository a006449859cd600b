package proxy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/proxy/internal/buffer"
	"penstock/wire"
)

// rig drives a Conn with bytes, as a link does with sockets.
type rig struct {
	*Conn
	t                  testing.TB
	toBroker, toClient []byte
	waiting            map[*stream][][]byte // input that a paused stream has yet to read
}

func frontedHost(node int32) string { return fmt.Sprintf("proxy-%d", node) }

// frontAll gives every broker but 666 an address on the proxy.
func frontAll(node int32, host *string, port *int32) bool {
	if node == 666 {
		return false
	}
	*host, *port = frontedHost(node), 19093
	return true
}

func newRig(t testing.TB, interceptors ...Interceptor) *rig {
	builtIn := []Interceptor{versionCap{}, &addressRewriter{frontAll}, saslObserver{new(atomic.Bool)}}
	shared := &loopState{
		interceptors: append(builtIn, interceptors...), log: zap.NewNop(),
		budget: &buffer.Budget{Limit: 1 << 40}, maxFrame: 4 << 20,
	}
	r := &rig{t: t, waiting: map[*stream][][]byte{}}
	r.Conn = newConn(shared, func(fn func()) { fn(); r.run() })
	t.Cleanup(func() {
		if r.release(); shared.budget.Used() != 0 {
			t.Errorf("%d bytes are still accounted for", shared.budget.Used())
		}
	})
	return r
}

func (r *rig) clientSends(pieces ...[]byte) { r.deliver(&r.requests.stream, pieces) }

func (r *rig) brokerSends(pieces ...[]byte) { r.deliver(&r.replies.stream, pieces) }

func (r *rig) deliver(to *stream, pieces [][]byte) {
	r.waiting[to] = append(r.waiting[to], pieces...)
	r.run()
}

func (r *rig) run() {
	r.flush()
	for more := true; more; {
		more = r.read(&r.requests.stream) || r.read(&r.replies.stream)
	}
}

func (r *rig) read(into *stream) bool {
	queue := r.waiting[into]
	if len(queue) == 0 || !into.wantsInput() {
		return false
	}
	r.waiting[into] = queue[1:]
	piece := slices.Clone(queue[0])
	if space := into.space(); space != nil && len(piece) <= len(space) {
		into.filled(copy(space, piece))
	} else {
		into.receive(piece)
	}
	r.flush()
	clear(piece) // as the loop's next read would
	return true
}

func (r *rig) flush() {
	for more := true; more; {
		r.toBroker, r.toClient = drainOutbox(r.toBroker, &r.requests.out), drainOutbox(r.toClient, &r.replies.out)
		more = r.advance()
	}
}

func drainOutbox(into []byte, out *buffer.Outbox) []byte {
	for !out.Empty() {
		into = append(into, out.Front()...)
		out.Sent(len(out.Front()))
	}
	return into
}

func (r *rig) expectBrokerGot(frames ...[]byte) {
	r.t.Helper()
	expectBytes(r.t, "the broker", r.toBroker, frames)
	r.toBroker = nil
}

func (r *rig) expectClientGot(frames ...[]byte) {
	r.t.Helper()
	expectBytes(r.t, "the client", r.toClient, frames)
	r.toClient = nil
}

func expectBytes(t testing.TB, who string, got []byte, frames [][]byte) {
	t.Helper()
	if want := slices.Concat(frames...); !bytes.Equal(got, want) {
		t.Fatalf("%s got %d bytes, want %d:\n got %.200q\nwant %.200q", who, len(got), len(want), got, want)
	}
}

// roundTrip sends a request and the broker's reply, and decodes what the client gets.
func (r *rig) roundTrip(reply kmsg.Response, cut func([]byte) [][]byte) kmsg.Response {
	r.t.Helper()
	request := reply.RequestKind()
	if produce, ok := request.(*kmsg.ProduceRequest); ok {
		produce.Acks = -1
	}
	r.clientSends(requestFrame(1, request))
	r.brokerSends(cut(replyFrame(1, reply))...)
	got := decodeReply(r.t, r.toClient, request)
	r.toBroker, r.toClient = nil, nil
	return got
}

func uncut(frame []byte) [][]byte { return [][]byte{frame} }

func decodeReply(t testing.TB, frame []byte, request kmsg.Request) kmsg.Response {
	t.Helper()
	if size, err := wire.FrameSize(frame, 1<<30); err != nil || size != len(frame) {
		t.Fatalf("got %d bytes of a frame of %d: %v", len(frame), size, err)
	}
	_, length, err := wire.ParseReplyHeader(frame[wire.SizeBytes:], kmsg.Key(request.Key()), request.GetVersion())
	must(t, err)
	reply := request.ResponseKind()
	must(t, reply.ReadFrom(frame[wire.SizeBytes+length:]))
	return reply
}

func requestFrame(id int32, request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, id)
}

func replyFrame(id int32, reply kmsg.Response) []byte { return wire.AppendReply(nil, id, reply) }

func bareFrame(payload string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...)
}

func heartbeat(id int32, group string) []byte {
	return requestFrame(id, &kmsg.HeartbeatRequest{Version: 4, Group: group})
}

func heartbeatReply(id int32, code int16) []byte {
	return replyFrame(id, &kmsg.HeartbeatResponse{Version: 4, ErrorCode: code})
}

func produce(id int32, acks int16, size int) []byte {
	records := bytes.Repeat([]byte{byte(id), 1, 2}, size/3+1)[:size]
	return requestFrame(id, &kmsg.ProduceRequest{Version: 13, Acks: acks, Topics: []kmsg.ProduceRequestTopic{
		{Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}})
}

func produceReply(id int32) []byte {
	return replyFrame(id, &kmsg.ProduceResponse{Version: 13, Topics: []kmsg.ProduceResponseTopic{
		{Partitions: []kmsg.ProduceResponseTopicPartition{kmsg.NewProduceResponseTopicPartition()}},
	}})
}

func fetch(id int32) []byte {
	request := kmsg.NewPtrFetchRequest()
	request.Version = 18
	return requestFrame(id, request)
}

func fetchResponse(size int) *kmsg.FetchResponse {
	partition := kmsg.NewFetchResponseTopicPartition()
	partition.RecordBatches = bytes.Repeat([]byte("abcde"), size/5+1)[:size]
	return &kmsg.FetchResponse{Version: 18, Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{partition}}}}
}

// script is an interceptor made of functions.
type script struct {
	key      kmsg.Key
	interest Interest
	request  func(*Conn, *Request) Verdict
	closed   atomic.Int64
}

func on(key kmsg.Key, interest Interest, request func(*Conn, *Request) Verdict) *script {
	return &script{key: key, interest: interest, request: request}
}

func (s *script) Wants(key kmsg.Key) Interest {
	if key == s.key {
		return s.interest
	}
	return Ignore
}

func (s *script) Open(c *Conn) Handler { return scriptHandler{s, c} }

type scriptHandler struct {
	script *script
	conn   *Conn
}

func (h scriptHandler) Request(r *Request) Verdict { return h.script.request(h.conn, r) }

func (h scriptHandler) Close() { h.script.closed.Add(1) }

func groupOf(r *Request) string {
	request, err := r.Decode()
	if err != nil {
		return ""
	}
	return request.(*kmsg.HeartbeatRequest).Group
}

// answering answers the heartbeats of the group "local" with error 99.
func answering() *script {
	return on(kmsg.Heartbeat, Whole, func(_ *Conn, r *Request) Verdict {
		if groupOf(r) == "local" {
			return r.Answer(&kmsg.HeartbeatResponse{ErrorCode: 99})
		}
		return Forward
	})
}

func ownRequest(request kmsg.Request) []byte { return encodeRequest(request, ownClientID) }
