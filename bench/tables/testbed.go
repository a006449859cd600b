//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/lab"
)

const (
	partitions = 3
	// Replicas matter only where a write is timed. Elsewhere they would only cost time and disk.
	oneReplica   = 1
	fullReplicas = 3
)

// testbed is one row at one size. It has topics and proxies of its own, which end with it.
type testbed struct {
	*rig
	lab.Cleanups
	id      string
	data    *dataset
	proxies []*proxy
}

func (r *rig) newTestbed(ctx context.Context, data *dataset) *testbed {
	s := &testbed{rig: r, id: lab.NewID(), data: data}
	s.AtClose(func() {
		if ctx.Err() == nil || lab.KafkaIsRunning() { // Otherwise the cluster is already going, with its data.
			s.DeleteTopics(context.WithoutCancel(ctx), s.name(""))
		}
	})
	return s
}

// measureRow may give some findings beside an error.
func (r *rig) measureRow(ctx context.Context, row row, keys int) ([]finding, error) {
	s := r.newTestbed(ctx, newDataset(keys))
	defer s.Close()
	found, err := row.measure(s, ctx)
	if err != nil && ctx.Err() == nil && len(s.proxies) > 0 {
		err = fmt.Errorf("%w\nThe proxy's last output:\n%s", err, s.proxies[len(s.proxies)-1].Output())
	}
	for i := range found {
		found[i].row, found[i].keys = row.name, keys
	}
	return found, err
}

func (s *testbed) name(base string) string { return "penstock-" + s.id + "-" + base }

func (s *testbed) createSource(ctx context.Context, base string, replicas int16) (string, error) {
	return s.createTopic(ctx, base, replicas, nil)
}

// createTable keeps the log cleaner away, so that every version stays and no trial shares the cores with it.
func (s *testbed) createTable(ctx context.Context, base string, replicas int16) (string, error) {
	return s.createTopic(ctx, base, replicas, map[string]*string{"cleanup.policy": new("compact"), "min.compaction.lag.ms": new("86400000"), "max.message.bytes": new("10485760")})
}

func (s *testbed) createTopic(ctx context.Context, base string, replicas int16, configs map[string]*string) (string, error) {
	topic := s.name(base)
	if _, err := s.Admin.CreateTopic(ctx, partitions, replicas, configs, topic); err != nil {
		return "", fmt.Errorf("create topic %s: %w", topic, err)
	}
	return topic, lab.Poll(ctx, ctx.Err, func() error {
		_, err := s.ends(ctx, topic)
		return err
	})
}

// ends asks the brokers where each partition ends.
func (s *testbed) ends(ctx context.Context, topic string) (ends [partitions]int64, err error) {
	listed, err := s.Admin.ListEndOffsets(ctx, topic)
	if err = errors.Join(err, listed.Error()); err != nil {
		return ends, fmt.Errorf("find the end of topic %s: %w", topic, err)
	}
	for partition := range ends {
		end, found := listed.Lookup(topic, int32(partition))
		if !found {
			return ends, fmt.Errorf("topic %s has no partition %d", topic, partition)
		}
		ends[partition] = end.Offset
	}
	return ends, nil
}

func (s *testbed) client(bootstrap string, options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(bootstrap))...)
	if err == nil {
		s.AtClose(client.Close)
	}
	return client, err
}

// inPlace is a compacted topic that a proxy indexes.
type inPlace struct {
	*feed
	proxy *proxy
	bulk  *kgo.Client
}

// startInPlace returns an empty table that is ready.
func (s *testbed) startInPlace(ctx context.Context) (*inPlace, error) {
	topic, err := s.createTable(ctx, "in-place", oneReplica)
	if err != nil {
		return nil, err
	}
	return s.index(ctx, &feed{data: s.data, topic: topic, keyed: true}, roomy)
}

// loadInPlace starts a proxy on the shared topic, and returns when the table is ready. options are more keys of its definition.
func (s *testbed) loadInPlace(ctx context.Context, options string) (*inPlace, error) {
	f, err := s.sharedTopic(ctx)
	if err != nil {
		return nil, err
	}
	return s.index(ctx, f, roomy+", "+options)
}

// sharedTopic gives a compacted topic with every key, which the rows of one size share. They may add a few writes.
func (s *testbed) sharedTopic(ctx context.Context) (*feed, error) {
	if f := s.filled[s.data.keys]; f != nil {
		return f, nil
	}
	owner := s.newTestbed(ctx, s.data)
	s.rig.AtClose(owner.Close)
	topic, err := owner.createTable(ctx, "shared", oneReplica)
	if err != nil {
		return nil, err
	}
	writer, err := s.client(s.Bootstrap, bulkWriter()...)
	if err != nil {
		return nil, err
	}
	f := &feed{data: s.data, topic: topic, keyed: true}
	if err := f.write(ctx, writer, s.data.keys); err != nil {
		return nil, err
	}
	s.filled[s.data.keys] = f
	return f, nil
}

// index starts a proxy that indexes a feed's topic in place, and waits until it has all that was written.
func (s *testbed) index(ctx context.Context, f *feed, options string, environment ...string) (_ *inPlace, err error) {
	t := &inPlace{feed: f}
	if t.bulk, err = s.client(s.Bootstrap, bulkWriter()...); err != nil {
		return nil, err
	}
	if t.proxy, err = s.startProxy(ctx, fmt.Sprintf("{name: %s, %s}", f.topic, options), environment...); err != nil {
		return nil, err
	}
	return t, t.load(ctx, 0)
}

// load makes the next writes, and waits until the index has them.
func (t *inPlace) load(ctx context.Context, count int) error {
	if err := t.write(ctx, t.bulk, count); err != nil {
		return err
	}
	return t.proxy.awaitRows(ctx, t.topic, min(t.written, t.data.keys))
}
