package proxy

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// A decoded list can take fifty times the bytes of its encoding. Only Produce
// has a reason to be larger than this, and its lists are counted instead.
const maxDecodedRequestBytes = 8 << 20

// message is the frame that a stream is judging, seen as a header and a body.
type message struct {
	conn     *Conn
	stream   *stream
	exchange *exchange
	bodyAt   int
}

// Key returns the API.
func (m *message) Key() kmsg.Key { return m.exchange.key }

// Version returns the version of the API.
func (m *message) Version() int16 { return m.exchange.version }

// Body returns what follows the header. It is valid only during the handler's
// call, and may be edited in place.
func (m *message) Body() []byte { return slices.Clip(m.stream.frame[m.bodyAt:]) }

// Close drops the frame and ends the connection, once the replies before it
// have been sent. err goes to the log.
func (m *message) Close(err error) Verdict { return m.stream.fail(reasonInterceptor, err) }

// replaceBody gives the frame a new body, which appendBody adds to the header.
func (m *message) replaceBody(appendBody func([]byte) []byte, expectedBytes int) {
	frame := appendBody(append(make([]byte, 0, m.bodyAt+cmp.Or(expectedBytes, len(m.stream.frame)-m.bodyAt)), m.stream.frame[:m.bodyAt]...))
	if frame == nil {
		panic("proxy: the replacement has a field too long to encode")
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-wire.SizeBytes))
	m.stream.replace(frame)
}

// A Request is a client's request on its way to the broker.
type Request struct {
	message
	clientID []byte
	exposed  bool // the handler in turn has had Body, and may have edited it
}

// Body returns what follows the header. It is valid only during the handler's
// call, and may be edited in place.
func (r *Request) Body() []byte {
	r.exposed = true
	return r.message.Body()
}

// rescan follows a change to the body.
func (r *Request) rescan() {
	if r.exposed = false; r.Key() == kmsg.Produce {
		r.conn.shared.produce.begin(r.message.Body(), r.Version())
	}
}

// ClientID returns the id in the header. It is valid only during the call.
func (r *Request) ClientID() []byte { return r.clientID }

// Complete reports whether Body is all there, as it always is for the Whole interest and for OnReply.
func (m *message) Complete() bool { return m.stream.complete() }

// ExpectsReply is false for a Produce with acks=0.
func (r *Request) ExpectsReply() bool { return r.exchange.expectsReply }

// Decode parses a copy of a complete request, which the caller may keep.
func (r *Request) Decode() (kmsg.Request, error) {
	request := r.Key().Request()
	request.SetVersion(r.Version())
	err := r.checkDecodable()
	if err == nil {
		err = request.ReadFrom(slices.Clone(r.message.Body()))
	}
	if err != nil {
		return nil, fmt.Errorf("decoding a %s v%d request: %w", r.Key().Name(), r.Version(), err)
	}
	return request, nil
}

// DecodeRequest is Decode for a handler that knows the type, or for one that
// gives kmsg.Request. If the request is nil, return the verdict: it asks for the
// rest of an incomplete request, or has closed the connection of a malformed one.
func DecodeRequest[T kmsg.Request](r *Request) (T, Verdict) { return decode[T](&r.message, r.Decode) }

// DecodeReply is DecodeRequest for a reply.
func DecodeReply[T kmsg.Response](r *Reply) (T, Verdict) { return decode[T](&r.message, r.Decode) }

func decode[T, Any any](m *message, parse func() (Any, error)) (none T, _ Verdict) {
	if !m.stream.complete() {
		return none, NeedWhole
	}
	decoded, err := parse()
	if err != nil {
		return none, m.Close(err)
	}
	return any(decoded).(T), Forward
}

func (r *Request) checkDecodable() error {
	switch {
	case !r.Complete():
		return errors.New("it has not all arrived")
	case r.Key() == kmsg.Produce:
		return r.Produce().Err
	case len(r.Body()) > maxDecodedRequestBytes:
		return fmt.Errorf("it has %d bytes, and at most %d are decoded", len(r.Body()), maxDecodedRequestBytes)
	}
	return nil
}

// Replace has request go on in place of this complete one, at the same version.
// It must be of the same API and must not change whether a reply is expected.
func (r *Request) Replace(request kmsg.Request) {
	if !r.Complete() || kmsg.Key(request.Key()) != r.Key() {
		panic("proxy: Replace needs a complete request and a replacement of the same API")
	}
	request.SetVersion(r.Version())
	r.replaceBody(request.AppendTo, 0)
	r.rescan()
}

// Answer has the proxy reply in the broker's stead, in its turn among the other
// replies. A request that expects no reply has its connection closed instead,
// which is how a broker refuses one.
func (r *Request) Answer(reply kmsg.Response) Verdict {
	reply.SetVersion(r.Version())
	return r.answer(reply)
}

func (r *Request) answer(reply kmsg.Response) Verdict {
	if !r.ExpectsReply() {
		return r.stream.fail(reasonRefused, errors.New("a Produce with acks=0 was refused, and only a close can say so"))
	}
	r.exchange.answer = wire.AppendReply(nil, r.exchange.correlationID, reply)
	return consumed
}

// OnReply has fn decide the whole reply to this request, whether the broker or
// a later interceptor makes it. fn returns Forward, Park or the result of Close;
// anything else closes the connection.
// The call counts only if the handler then returns Forward. Interceptors see a
// reply in the reverse of the order in which they saw the request.
func (r *Request) OnReply(fn func(*Reply) Verdict) { r.watch(fn, Whole) }

// OnReplyStart is OnReply for a reply that may have only begun, so that a large
// one can be read by its first bytes and then streamed. fn may return NeedWhole,
// and must not decode or replace the reply until it is Complete.
func (r *Request) OnReplyStart(fn func(*Reply) Verdict) { r.watch(fn, Early) }

func (r *Request) watch(fn func(*Reply) Verdict, interest Interest) {
	r.exchange.watchers = append(r.exchange.watchers, watcher{fn, interest})
}

// A Reply is a reply on its way to the client.
type Reply struct{ message }

// Decode parses a copy of the reply, which the caller may keep.
func (r *Reply) Decode() (kmsg.Response, error) {
	reply := r.Key().Response()
	reply.SetVersion(r.Version())
	if err := reply.ReadFrom(slices.Clone(r.Body())); err != nil {
		return nil, fmt.Errorf("decoding a %s v%d reply: %w", r.Key().Name(), r.Version(), err)
	}
	return reply, nil
}

// LastingBody is Body for a complete reply that is to be parked while another goroutine reads it. It is valid until
// the handler lets the reply go, which it must do with Replace, and for ever if the connection ends first.
func (r *Reply) LastingBody() []byte {
	if r.stream.held == nil || r.stream.replaced {
		return slices.Clone(r.Body())
	}
	r.stream.shared = true
	return r.Body()
}

// Replace has reply go on in place of this one, at the same version.
func (r *Reply) Replace(reply kmsg.Response) {
	if kmsg.Key(reply.Key()) != r.Key() {
		panic("proxy: Replace needs a replacement of the same API")
	}
	reply.SetVersion(r.Version())
	r.replaceBody(reply.AppendTo, fetchBytes(reply))
}

// fetchBytes is about the size of a Fetch reply, which may have gained or lost megabytes, and 0 for any other.
func fetchBytes(reply kmsg.Response) (bytes int) {
	const fieldBytes = 64
	if fetch, ok := reply.(*kmsg.FetchResponse); ok {
		for _, topic := range fetch.Topics {
			bytes += fieldBytes + len(topic.Topic)
			for i := range topic.Partitions {
				bytes += fieldBytes + len(topic.Partitions[i].RecordBatches)
			}
		}
	}
	return bytes
}

// EditReply returns a function for OnReply that decodes the reply, and replaces
// it if change reports that it changed it.
func EditReply[T kmsg.Response](change func(T) (changed bool)) func(*Reply) Verdict {
	return func(r *Reply) Verdict {
		reply, verdict := DecodeReply[T](r)
		if verdict == Forward && change(reply) {
			r.Replace(reply)
		}
		return verdict
	}
}

// edit is EditReply for the proxy's own changes, whose failure is no interceptor's.
func edit[T kmsg.Response](r *Reply, change func(T) bool) Verdict {
	reply, err := r.Decode()
	if err != nil {
		return r.stream.fail(reasonMalformed, err)
	}
	if change(reply.(T)) {
		r.Replace(reply)
	}
	return Forward
}
