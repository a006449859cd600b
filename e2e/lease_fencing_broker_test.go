//go:build kafka

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/harness"
	"penstock/wire/records"
)

// fencingWire writes batches with chosen stamps to partition 0, on one connection.
type fencingWire struct {
	*leaseRig
	wire            *harness.Wire
	acks            int16
	transactionalID *string
}

// fencingLeader finds the partition's leader, as the given bootstrap address names it.
func (r *leaseRig) fencingLeader(bootstrap string) *fencingWire {
	r.t.Helper()
	reply, _ := r.Dial(bootstrap).Ask(&kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &r.topic}}})
	metadata := reply.(*kmsg.MetadataResponse)
	for _, broker := range metadata.Brokers {
		if broker.NodeID == metadata.Topics[0].Partitions[0].Leader {
			return &fencingWire{leaseRig: r, wire: r.Dial(fmt.Sprintf("%s:%d", broker.Host, broker.Port)), acks: -1}
		}
	}
	r.t.Fatal("the partition has no leader")
	return nil
}

func (r *leaseRig) fencingDirect() *fencingWire {
	r.t.Helper()
	brokers, err := r.Admin.ListBrokers(r.Context())
	harness.Must(r.t, err)
	return r.fencingLeader(fmt.Sprintf("%s:%d", brokers[0].Host, brokers[0].Port))
}

func (w *fencingWire) request(id int64, epoch int16, sequence int32, value string) *kmsg.ProduceRequest {
	batch := harness.Batch([]byte(value))
	if w.transactionalID != nil {
		batch[22] |= 1 << 4
		binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	}
	records.NewStamper().Stamp(batch, records.Stamp{ProducerID: id, ProducerEpoch: epoch, BaseSequence: sequence})
	return &kmsg.ProduceRequest{Version: 9, TransactionID: w.transactionalID, Acks: w.acks, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: w.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}}
}

func (w *fencingWire) write(id int64, epoch int16, sequence int32, value string, want error) (offset int64) {
	w.t.Helper()
	harness.Must(w.t, w.wire.Send(w.request(id, epoch, sequence, value)))
	return w.expect(value, want)
}

func (w *fencingWire) expect(value string, want error) (offset int64) {
	w.t.Helper()
	reply := &kmsg.ProduceResponse{Version: 9}
	_, err := w.wire.Receive(reply)
	harness.Must(w.t, err)
	result := reply.Topics[0].Partitions[0]
	if got := kerr.ErrorForCode(result.ErrorCode); !errors.Is(got, want) {
		w.t.Fatalf("%s: got %v, want %v", value, got, want)
	}
	return result.BaseOffset
}

// These are the facts that stamping rests on, with no proxy in the way.
func TestLeaseFencingMethodHoldsOnTheBroker(t *testing.T) {
	s := suite.Begin(t)
	r := &leaseRig{Scenario: s, t: t, topic: s.Topic("ledger", 1)}
	id, old, next := r.sequencer().id, r.fencingDirect(), r.fencingDirect()

	old.write(id, 0, 0, "a0", nil)
	first := old.write(id, 0, 1, "a1", nil)
	if again := next.write(id, 0, 1, "a1", nil); again != first {
		t.Errorf("a retry on another connection got offset %d, want %d", again, first)
	}
	old.write(id, 0, 1, "acknowledged and dropped, since only sequences are compared", nil)
	old.write(id, 0, 3, "gap", kerr.OutOfOrderSequenceNumber)

	// An epoch needs no word with a coordinator, may skip, and starts at sequence 0.
	next.write(id, 5, 2, "not from zero", kerr.OutOfOrderSequenceNumber)
	next.write(id, 5, 0, "b0", nil)
	old.write(id, 0, 2, "late", kerr.InvalidProducerEpoch)
	old.write(id, 0, 1, "a retry is no longer recognized", kerr.InvalidProducerEpoch)

	next.acks = 0
	harness.Must(t, next.wire.Send(next.request(id, 6, 0, "c0")))
	next.acks = 1
	next.write(id, 6, 1, "c1", nil)
	old.write(id, 5, 1, "late", kerr.InvalidProducerEpoch)

	// An abort marker raises the epoch with no record that a consumer would see.
	marker, _ := next.wire.Ask(&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: id, ProducerEpoch: 7, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: r.topic, Partitions: []int32{0}}},
	}}})
	harness.Must(t, kerr.ErrorForCode(marker.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics[0].Partitions[0].ErrorCode))
	old.write(id, 6, 2, "late", kerr.InvalidProducerEpoch)
	next.write(id, 7, 0, "d0", nil)
	next.write(id, 32767, 0, "e0", nil)
	r.expectLog(r.topic, "a0", "a1", "b0", "c0", "c1", "d0", "e0")
}
