package harness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/wire/records"
)

// Wire is one connection with no client library on it: requests go out at the version that they carry,
// and nothing is read until asked for. One goroutine may send while another receives.
type Wire struct {
	s    *Scenario
	conn net.Conn
}

// Dial opens a plain Wire, which closes when the test ends.
func (s *Scenario) Dial(addr string) *Wire {
	s.t.Helper()
	return s.DialWith(client.Conn{}, addr)
}

// DialWith is Dial with a client's TLS settings and host names. It does not log in.
func (s *Scenario) DialWith(settings client.Conn, addr string) *Wire {
	s.t.Helper()
	conn, err := settings.Dial(s.Context(), "tcp", addr)
	Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return &Wire{s, conn}
}

// Send writes a request.
func (w *Wire) Send(request kmsg.Request) error {
	_ = w.conn.SetWriteDeadline(time.Now().Add(client.Patience))
	_, err := w.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("wire")).AppendRequest(nil, request, 0))
	return err
}

// Stall sends a request and all but the last byte of the next, in one write. finish sends that byte.
func (w *Wire) Stall(first, second kmsg.Request) (finish func()) {
	w.s.t.Helper()
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID("wire"))
	frames := append(formatter.AppendRequest(nil, first, 0), formatter.AppendRequest(nil, second, 0)...)
	write := func(bytes []byte) {
		_ = w.conn.SetWriteDeadline(time.Now().Add(client.Patience))
		_, err := w.conn.Write(bytes)
		Must(w.s.t, err)
	}
	write(frames[:len(frames)-1])
	return func() { write(frames[len(frames)-1:]) }
}

// Receive reads the next reply into one that has its version set, and returns the frame as it came.
func (w *Wire) Receive(reply kmsg.Response) ([]byte, error) {
	const largest = 100 << 20
	_ = w.conn.SetReadDeadline(time.Now().Add(client.Patience))
	var size uint32
	if err := binary.Read(w.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > largest {
		return nil, fmt.Errorf("a reply claims %d bytes", size)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(w.conn, frame); err != nil {
		return nil, err
	}
	body := kbin.Reader{Src: frame}
	body.Int32()
	if reply.IsFlexible() && reply.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&body)
	}
	return frame, reply.ReadFrom(body.Src)
}

// Ask sends a request, and returns its reply both decoded and as it came.
func (w *Wire) Ask(request kmsg.Request) (kmsg.Response, []byte) {
	w.s.t.Helper()
	Must(w.s.t, w.Send(request))
	reply := request.ResponseKind()
	frame, err := w.Receive(reply)
	Must(w.s.t, err)
	return reply, frame
}

// Versions returns the versions of each API that the other side speaks.
func (w *Wire) Versions() map[kmsg.Key][]int16 {
	w.s.t.Helper()
	reply, _ := w.Ask(kmsg.NewPtrApiVersionsRequest())
	versions := map[kmsg.Key][]int16{}
	for _, api := range reply.(*kmsg.ApiVersionsResponse).ApiKeys {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			versions[kmsg.Key(api.ApiKey)] = append(versions[kmsg.Key(api.ApiKey)], version)
		}
	}
	return versions
}

// Batch encodes a batch of one record from a producer that is not idempotent.
func Batch(value []byte) []byte {
	header := kmsg.RecordBatch{ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	batch, _ := records.Append(nil, header, []*kgo.Record{{Value: value}}, 0)
	return batch
}

// TopicID returns a topic's id.
func (s *Scenario) TopicID(topic string) [16]byte {
	s.t.Helper()
	topics, err := s.Admin.ListTopics(s.Context(), topic)
	Must(s.t, errors.Join(err, topics.Error()))
	return topics[topic].ID
}
