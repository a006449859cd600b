//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/batch"
	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/link"
)

const (
	// firstWrites is how many leases a round takes. Before each, warmWrites go to the same partition directly.
	firstWrites = 25
	warmWrites  = 20
)

// measureFirstWrites runs every round of that work. A round that is not counted comes first, to warm the brokers up.
func (r *rig) measureFirstWrites(ctx context.Context, w work, all samples) error {
	bootstrap, stop, err := lab.StartKafka(ctx, r.cores, r.folder)
	if err != nil {
		return err
	}
	defer stop()
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap))
	if err != nil {
		return err
	}
	defer client.Close()
	admin, name := kadm.NewClient(client), strings.ToLower(rand.Text()[:8])
	topic := "penstock-" + name
	if _, err := admin.CreateTopic(ctx, int32((r.rounds+1)*firstWrites), 3, nil, topic); err != nil {
		return fmt.Errorf("create a topic: %w", err)
	}
	defer func() { _, _ = admin.DeleteTopics(ctx, topic, "_penstock."+name+".control") }() // A failure costs only disk space.

	s := &testbed{trial: trial{w, leased}, upstream: bootstrap, settings: fmt.Sprintf("cluster: {name: %q}\n", name)}
	return r.withProxy(ctx, s, func(s *testbed) error {
		writer := &firstWriter{testbed: s, template: batch.New(w.records, w.recordBytes)}
		defer writer.close()
		if err := lab.Poll(ctx, s.proxy.Alive, func() error { return writer.findLeaders(ctx, topic) }); err != nil {
			return err
		}
		for round := range r.rounds + 1 {
			var plain, first [firstWrites]float64
			for i := range firstWrites {
				if plain[i], first[i], err = writer.timePair(ctx, int32(round*firstWrites+i)); err != nil {
					return err
				}
			}
			for through, micros := range map[contender][]float64{direct: plain[:], leased: first[:]} {
				if t := (trial{w, through}); round > 0 {
					all[t] = append(all[t], sample{Requests: firstWrites, MedianMicros: figure.SpreadOf(micros).Median})
				}
			}
		}
		return s.checkLeases(ctx, len(writer.topic.Partitions))
	})
}

// firstWriter keeps its connections open, so that no lease ends while another is being taken.
type firstWriter struct {
	*testbed
	template        *batch.Template
	topic           kmsg.MetadataResponseTopic
	direct, proxied map[int32]string
	open            []*link.Conn
}

func (f *firstWriter) dial(ctx context.Context, address string) (*link.Conn, error) {
	conn, err := link.Dial(ctx, address, link.Options{Timeout: lab.Patience})
	if err == nil {
		f.open = append(f.open, conn)
	}
	return conn, err
}

func (f *firstWriter) close() {
	for _, conn := range f.open {
		conn.Close()
	}
	f.open = nil
}

func (f *firstWriter) findLeaders(ctx context.Context, topic string) error {
	defer f.close()
	for bootstrap, leaders := range map[string]*map[int32]string{f.upstream: &f.direct, f.address: &f.proxied} {
		conn, err := f.dial(ctx, bootstrap)
		if err == nil {
			f.topic, *leaders, err = describe(conn, topic)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// timePair times a plain write on a warm direct connection, and then a new producer's first write through the proxy.
func (f *firstWriter) timePair(ctx context.Context, partition int32) (plain, first float64, err error) {
	timed := func(conn *link.Conn, records []byte) (float64, error) {
		began := time.Now()
		err := write(conn, f.topic, records, partition, 1)
		return float64(time.Since(began).Nanoseconds()) / 1e3, err
	}
	broker, brokerErr := f.dial(ctx, f.direct[partition])
	proxy, proxyErr := f.dial(ctx, f.proxied[partition])
	if err := errors.Join(brokerErr, proxyErr); err != nil {
		return 0, 0, err
	}
	var producer kmsg.InitProducerIDResponse
	records := slices.Clone(f.template.Bytes())
	f.template.Restamp(records, batch.Stamp{UnixMilli: time.Now().UnixMilli(), ProducerID: -1, ProducerEpoch: -1, Sequence: -1})
	err = lab.Poll(ctx, f.proxy.Alive, func() error { // A new cluster is slow to give ids, and a new partition to take writes.
		_, err := timed(broker, records)
		return errors.Join(err, proxy.Call(kmsg.NewPtrInitProducerIDRequest(), 0, &producer), kerr.ErrorForCode(producer.ErrorCode))
	})
	for i := 0; err == nil && i <= warmWrites; i++ {
		plain, err = timed(broker, records)
	}
	if err != nil {
		return 0, 0, err
	}
	f.template.Restamp(records, batch.Stamp{UnixMilli: time.Now().UnixMilli(), ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch})
	first, err = timed(proxy, records)
	return plain, first, err
}
