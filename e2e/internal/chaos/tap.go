package chaos

import (
	"errors"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/internal/audit"
)

// tap is a producer's connection. It reads along, since clients do not tell of the attempts that they repeat.
type tap struct {
	net.Conn
	producer          *Producer
	requests, replies splitter
	attempts          sync.Map // attempt by correlation id
}

type attempt struct {
	version int16
	serials []int
}

func newTap(conn net.Conn, p *Producer) *tap {
	t := &tap{Conn: conn, producer: p}
	t.requests.each, t.replies.each = t.noteRequest, t.noteReply
	return t
}

func (t *tap) Write(p []byte) (int, error) {
	if _, err := t.requests.Write(p); err != nil {
		return 0, err
	}
	return t.Conn.Write(p)
}

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	if _, failure := t.replies.Write(p[:n]); failure != nil {
		return 0, failure
	}
	return n, err
}

func (t *tap) noteRequest(frame []byte) error {
	h := parseRequestHeader(frame)
	if h.key != kmsg.Produce {
		return nil
	}
	request := kmsg.ProduceRequest{Version: h.version}
	if request.IsFlexible() {
		kmsg.SkipTags(&h.rest)
	}
	if err := request.ReadFrom(h.rest.Src); err != nil {
		return err
	}
	sent := attempt{version: h.version}
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			serials, err := serialsIn(partition.Records)
			if err != nil {
				return err
			}
			sent.serials = append(sent.serials, serials...)
		}
	}
	t.attempts.Store(h.correlation, sent)
	t.producer.note(func(f *audit.Outcome) { f.Attempts++ }, sent.serials...)
	return nil
}

// serialsIn reads a batch that is not compressed.
func serialsIn(encoded []byte) ([]int, error) {
	var batch kmsg.RecordBatch
	if err := batch.ReadFrom(encoded); err != nil {
		return nil, err
	}
	var serials []int
	for rest := batch.Records; len(rest) > 0; {
		var record kmsg.Record
		if err := record.ReadFrom(rest); err != nil {
			return nil, err
		}
		serials = append(serials, ParseEntry(0, string(record.Value)).Serial)
		rest = rest[kbin.VarintLen(record.Length)+int(record.Length):]
	}
	return serials, nil
}

func (t *tap) noteReply(frame []byte) error {
	correlation, rest := parseReplyHeader(frame)
	stored, found := t.attempts.LoadAndDelete(correlation)
	if !found {
		return nil
	}
	sent := stored.(attempt)
	reply := kmsg.ProduceResponse{Version: sent.version}
	if reply.IsFlexible() {
		kmsg.SkipTags(&rest)
	}
	if err := reply.ReadFrom(rest.Src); err != nil {
		return err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return errors.New("a Produce reply does not answer for exactly one partition")
	}
	code := reply.Topics[0].Partitions[0].ErrorCode
	t.producer.noteCode(code)
	// After other errors, such as a timeout or a change of leader, the write may have landed.
	if code == kerr.PolicyViolation.Code || code == kerr.NotEnoughReplicas.Code {
		t.producer.note(func(f *audit.Outcome) { f.Refusals++ }, sent.serials...)
	}
	return nil
}
