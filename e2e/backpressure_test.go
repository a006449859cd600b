//go:build kafka && long

package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

// A gibibyte moves as one connection for each partition, and one record for each request.
const (
	floodPartitions  = 16
	floodRecords     = 64
	floodRecordBytes = 1 << 20
	floodMemoryLimit = 100 << 20
)

type flood struct {
	s     *harness.Scenario
	proxy *harness.Proxy
	topic string
	noise []byte
	peak  int64
}

func TestAGibibyteWaitsOutsideTheProxyAndArrivesWhole(t *testing.T) {
	s, cluster := suite.BeginAlone(t, kraft.Config{})
	broker := cluster.Nodes()[0]
	f := &flood{
		s: s, proxy: s.StartProxy(""), noise: make([]byte, floodRecordBytes),
		topic: s.Topic("flood", floodPartitions, "max.message.bytes=2000000"),
	}
	_, _ = rand.NewChaCha8([32]byte{}).Read(f.noise)

	writes := f.connect()
	broker.Signal(syscall.SIGSTOP)
	var sent atomic.Int64
	var producing errgroup.Group
	for partition, wire := range writes {
		producing.Go(func() error { return f.produce(wire, int32(partition), &sent) })
		producing.Go(func() error { return acknowledgements(wire) })
	}
	f.awaitStandstill("broker_full", func() float64 { return float64(sent.Load()) })
	t.Logf("the broker stalled after %d MiB were written, with the proxy at %d MiB", sent.Load(), f.peak>>20)
	broker.Signal(syscall.SIGCONT)
	harness.Must(t, f.watch(&producing))

	reads := f.connect()
	for partition, wire := range reads {
		for offset := range int64(floodRecords) {
			harness.Must(t, wire.Send(fetchFrom(f.topic, [16]byte{}, int32(partition), offset, 1)))
		}
	}
	f.awaitStandstill("client_full", func() float64 { return f.proxy.Metric("penstock_reply_bytes_total", `api="Fetch"`) })
	var reading errgroup.Group
	for partition, wire := range reads {
		reading.Go(func() error { return f.verify(wire, int32(partition)) })
	}
	harness.Must(t, f.watch(&reading))

	t.Logf("the proxy's resident memory peaked at %d MiB", f.peak>>20)
	if f.peak >= floodMemoryLimit {
		t.Errorf("the proxy grew to %d MiB", f.peak>>20)
	}
}

func (f *flood) connect() []*harness.Wire {
	wires := make([]*harness.Wire, floodPartitions)
	for i := range wires {
		wires[i] = f.s.Dial(f.proxy.BrokerAddr(1))
		wires[i].Versions() // The proxy dials the broker at a connection's first request.
	}
	return wires
}

func (f *flood) value(partition int32, offset int64) []byte {
	value := bytes.Clone(f.noise)
	binary.BigEndian.PutUint64(value, uint64(partition)<<32|uint64(offset))
	return value
}

func (f *flood) produce(wire *harness.Wire, partition int32, sent *atomic.Int64) error {
	for offset := range int64(floodRecords) {
		err := wire.Send(&kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
			Topic:      f.topic,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: harness.Batch(f.value(partition, offset))}},
		}}})
		if err != nil {
			return err
		}
		sent.Add(1)
	}
	return nil
}

func acknowledgements(wire *harness.Wire) error {
	for offset := range int64(floodRecords) {
		reply := &kmsg.ProduceResponse{Version: 9}
		if _, err := wire.Receive(reply); err != nil {
			return err
		}
		if p := reply.Topics[0].Partitions[0]; p.ErrorCode != 0 || p.BaseOffset != offset {
			return fmt.Errorf("write %d was answered with offset %d: %w", offset, p.BaseOffset, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return nil
}

func (f *flood) verify(wire *harness.Wire, partition int32) error {
	for offset := range int64(floodRecords) {
		reply := &kmsg.FetchResponse{Version: 12}
		if _, err := wire.Receive(reply); err != nil {
			return err
		}
		read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset}, &reply.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if len(read.Records) != 1 || !bytes.Equal(read.Records[0].Value, f.value(partition, offset)) {
			return fmt.Errorf("partition %d, offset %d: not the one record that was written: %w", partition, offset, read.Err)
		}
	}
	return nil
}

// awaitStandstill waits until every connection has been paused, and progress has not changed for several polls.
func (f *flood) awaitStandstill(cause string, progress func() float64) {
	const stillPolls = 8
	last, still := -1.0, 0
	f.s.Until("traffic to stop with "+cause, func() bool {
		f.peak = max(f.peak, f.proxy.RSS())
		if now := progress(); now != last {
			last, still = now, 0
		}
		still++
		return still > stillPolls && f.proxy.Metric("penstock_pauses_total", `cause="`+cause+`"`) >= floodPartitions
	})
}

// watch samples the proxy's memory until the work ends.
func (f *flood) watch(work *errgroup.Group) error {
	done := make(chan error, 1)
	go func() { done <- work.Wait() }()
	for {
		f.peak = max(f.peak, f.proxy.RSS())
		select {
		case err := <-done:
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}
