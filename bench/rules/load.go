//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/batch"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/link"
	"penstock/bench/internal/sink"
)

// inFlight is how many requests go in one write, as many as an idempotent producer may have out.
const inFlight = 5

// shape is that of the one batch in each request.
type shape struct {
	codec   kgo.CompressionCodec
	records int
}

// load is one connection that writes the same batches over and over, through a proxy to a sink of its own.
type load struct {
	*lab.Proxy
	conn  *link.Conn
	reply kmsg.ProduceResponse
	// writes has the frames of inFlight requests each, with perWrite records in them.
	writes   [][]byte
	perWrite int
	sent     int
}

func (s *testbed) startLoad(ctx context.Context, name, policies string, batches []kmsg.RecordBatch) (*load, error) {
	broker, err := sink.Start(sink.Config{Partitions: 1, Records: 1, RecordBytes: 1})
	if err != nil {
		return nil, err
	}
	s.AtClose(broker.Close)
	l := &load{perWrite: inFlight * int(batches[0].NumRecords)}
	if l.Proxy, err = s.StartProxy(ctx, &s.Cleanups, s.id+name, broker.Addr(), policies); err != nil {
		return nil, err
	}
	if l.conn, err = link.Dial(ctx, l.Bootstrap, link.Options{Timeout: lab.Patience}); err != nil {
		return nil, err
	}
	s.AtClose(l.conn.Close)
	var metadata kmsg.MetadataResponse
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(lab.Patience.Milliseconds())}
	err = l.conn.Call(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(sink.Topic)}}}, 10, &metadata)
	if err = errors.Join(err, l.conn.Negotiate(request, 9)); err != nil {
		return nil, err
	}
	l.reply.Version = request.Version
	for ; len(batches) >= inFlight; batches = batches[inFlight:] {
		var frames []byte
		for i, b := range batches[:inFlight] {
			request.Topics = []kmsg.ProduceRequestTopic{{
				Topic: sink.Topic, TopicID: metadata.Topics[0].TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Seal(&b)}},
			}}
			frames = append(frames, link.AppendRequest(nil, request, int32(i))...)
		}
		l.writes = append(l.writes, frames)
	}
	return l, nil
}

func (l *load) write() (records int, _ error) {
	if err := l.conn.Send(l.writes[l.sent/l.perWrite%len(l.writes)]); err != nil {
		return 0, err
	}
	for i := range int32(inFlight) {
		if err := l.conn.Receive(i, &l.reply); err != nil {
			return 0, err
		}
		if err := kerr.ErrorForCode(l.reply.Topics[0].Partitions[0].ErrorCode); err != nil {
			return 0, fmt.Errorf("a write was refused: %w", err)
		}
	}
	l.sent += l.perWrite
	return l.perWrite, nil
}

// turns is how many each inline trial takes in a round.
const turns = 20

// repeating makes a trial of a step, which is charged with a process's CPU.
func (s *testbed) repeating(process interface{ CPU() (time.Duration, error) }, step func() (records int, _ error)) trial {
	return func(ctx context.Context) (used usage, err error) {
		used.cpu, err = lab.CPUDuring(process, func() error {
			for end := time.Now().Add(s.window / turns); used.records == 0 || time.Now().Before(end); {
				records, err := step()
				if used.records += records; err != nil {
					return err
				}
			}
			return ctx.Err()
		})
		return used, err
	}
}
