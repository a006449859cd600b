package lease

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
)

// producer is a client that does only what a test tells it to.
type producer struct {
	t               testing.TB
	name            string
	id              int64
	epoch           int16
	transactionalID *string
	version, acks   int16
	timeout         time.Duration

	conn     net.Conn
	topicIDs map[string][16]byte
}

type batch struct {
	topic     string
	partition int32
	sequence  int32
	value     string
}

// at is a batch for partition 0 of the leased topic.
func at(sequence int32, value string) batch { return batch{ledger, 0, sequence, value} }

func (n *node) plain(name string) *producer {
	n.t.Helper()
	p := &producer{t: n.t, name: name, id: -1, epoch: -1, version: 9, acks: -1, timeout: testkit.Patience}
	return p.through(n, 0)
}

func (n *node) idempotent(name string) *producer {
	n.t.Helper()
	p := n.plain(name)
	response := kmsg.NewPtrInitProducerIDResponse()
	p.exchange(&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}, response)
	p.id, p.epoch = response.ProducerID, response.ProducerEpoch
	return p
}

// through returns the same producer on a further connection.
func (p *producer) through(n *node, broker int32) *producer {
	p.t.Helper()
	next := *p
	next.dial(n.address)
	metadata := &kmsg.MetadataResponse{Version: 12}
	next.exchange(&kmsg.MetadataRequest{Version: 12}, metadata)
	next.close()
	next.topicIDs = make(map[string][16]byte)
	for _, topic := range metadata.Topics {
		next.topicIDs[*topic.Topic] = topic.TopicID
	}
	target := metadata.Brokers[slices.IndexFunc(metadata.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == broker })]
	next.dial(net.JoinHostPort(target.Host, strconv.Itoa(int(target.Port))))
	return &next
}

func (p *producer) dial(address string) {
	p.t.Helper()
	conn, err := new(net.Dialer).DialContext(p.t.Context(), "tcp", address)
	p.check(err)
	p.t.Cleanup(func() { _ = conn.Close() })
	p.conn = conn
}

func (p *producer) close() { p.check(p.conn.Close()) }

func (p *producer) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("%s: %v", p.name, err)
	}
}

func (p *producer) frame(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(p.name)).AppendRequest(nil, request, 1)
}

func (p *producer) transmit(bytes []byte) {
	p.t.Helper()
	p.check(p.conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err := p.conn.Write(bytes)
	p.check(err)
}

func (p *producer) read(response kmsg.Response) {
	p.t.Helper()
	var size uint32
	p.check(binary.Read(p.conn, binary.BigEndian, &size))
	frame := make([]byte, size)
	_, err := io.ReadFull(p.conn, frame)
	p.check(err)
	header := 4
	if response.IsFlexible() {
		header++
	}
	p.check(response.ReadFrom(frame[header:]))
}

func (p *producer) exchange(request kmsg.Request, response kmsg.Response) {
	p.t.Helper()
	p.transmit(p.frame(request))
	p.read(response)
}

func (p *producer) encode(b batch) []byte {
	record := kmsg.Record{Value: []byte(b.value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // less the length itself, one byte while zero
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: time.Now().UnixMilli(), MaxTimestamp: time.Now().UnixMilli(),
		ProducerID: p.id, ProducerEpoch: p.epoch, FirstSequence: b.sequence, NumRecords: 1, Records: record.AppendTo(nil),
	}
	if p.id < 0 {
		header.FirstSequence = -1
	}
	if p.transactionalID != nil {
		header.Attributes = 1 << 4
	}
	header.Length = int32(len(header.AppendTo(nil)) - 12)
	header.CRC = int32(crc32.Checksum(header.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	return header.AppendTo(nil)
}

func (p *producer) request(batches ...batch) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: p.version, TransactionID: p.transactionalID, Acks: p.acks, TimeoutMillis: int32(p.timeout.Milliseconds())}
	for i, b := range batches {
		if i == 0 || batches[i-1].topic != b.topic {
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: b.topic, TopicID: p.topicIDs[b.topic]})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: b.partition, Records: p.encode(b)})
	}
	return request
}

func (p *producer) send(batches ...batch) {
	p.t.Helper()
	p.transmit(p.frame(p.request(batches...)))
}

// receive returns the next reply's codes in its own order, and its first message.
func (p *producer) receive() (codes []int16, message string) {
	p.t.Helper()
	response := &kmsg.ProduceResponse{Version: p.version}
	p.read(response)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if codes = append(codes, partition.ErrorCode); message == "" && partition.ErrorMessage != nil {
				message = *partition.ErrorMessage
			}
		}
	}
	return codes, message
}

func (p *producer) expect(want ...int16) (message string) {
	p.t.Helper()
	codes, message := p.receive()
	if !slices.Equal(codes, want) {
		p.t.Fatalf("%s got codes %v (%s), want %v", p.name, codes, message, want)
	}
	return message
}

func (p *producer) write(b batch, want int16) (message string) {
	p.t.Helper()
	p.send(b)
	return p.expect(want)
}
