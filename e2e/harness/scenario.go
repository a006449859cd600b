package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/internal/backoff"
)

const (
	minSessionTimeout = time.Second
	pollInterval      = 50 * time.Millisecond
)

// Scenario is one test's share of a cluster.
type Scenario struct {
	// ID is unique to the scenario. It is its proxies' cluster.name, and part of every name that it makes.
	ID string
	// Direct reaches the brokers without a proxy.
	Direct client.Conn
	// Admin is connected as Direct.
	Admin *kadm.Client

	t     *testing.T
	suite *Suite
	franz *kgo.Client
}

// On starts a scenario on the given brokers. When the test ends, the topics that carry its ID are deleted.
func (s *Suite) On(t *testing.T, brokers string) *Scenario {
	sc := &Scenario{ID: "t" + strings.ToLower(rand.Text()[:9]), Direct: client.Conn{Bootstrap: brokers}, t: t, suite: s}
	sc.franz = sc.Franz(sc.Direct)
	sc.Admin = kadm.NewClient(sc.franz)
	t.Cleanup(sc.deleteTopics)
	return sc
}

// deleteTopics spares a long-lived cluster. A failure costs only disk space.
func (s *Scenario) deleteTopics() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	topics, _ := s.Admin.ListTopicsWithInternal(ctx)
	mine := slices.DeleteFunc(topics.Names(), func(name string) bool { return !strings.Contains(name, s.ID) })
	_, _ = s.Admin.DeleteTopics(ctx, mine...)
}

// Name makes a name for a topic, group or transactional id that no other scenario uses.
func (s *Scenario) Name(base string) string { return base + "-" + s.ID }

// Context ends with the test, or after client.Patience. One that a cleanup asks for lasts through that cleanup.
func (s *Scenario) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.t.Context()), client.Patience)
	s.t.Cleanup(cancel)
	return ctx
}

// Franz returns a franz-go client, for raw requests and whatever else the drivers do not offer.
func (s *Scenario) Franz(conn client.Conn, opts ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	quick := []kgo.Opt{kgo.MetadataMinAge(pollInterval), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	franz, err := kgo.NewClient(slices.Concat(conn.FranzOptions(), quick, opts)...)
	Must(s.t, err)
	s.t.Cleanup(franz.Close)
	return franz
}

// Topic creates the topic Name(base) and returns its name. Each config has the form key=value.
func (s *Scenario) Topic(base string, partitions int32, configs ...string) string {
	s.t.Helper()
	settings := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	_, err := s.Admin.CreateTopic(s.Context(), partitions, -1, settings, s.Name(base))
	Must(s.t, err)
	s.AwaitTopic(s.Name(base))
	return s.Name(base)
}

// AwaitTopic waits until every broker knows the topic and every partition's leader serves it.
func (s *Scenario) AwaitTopic(topic string) {
	s.t.Helper()
	s.AwaitPartitions(topic, 1)
}

// AwaitPartitions is AwaitTopic for a topic that has at least so many partitions.
func (s *Scenario) AwaitPartitions(topic string, count int) {
	s.t.Helper()
	ctx := s.Context()
	s.Eventually("topic "+topic, func() error {
		err := s.onEveryBroker(func(broker int32) error {
			described, err := s.describeAt(ctx, broker, topic)
			if err == nil && len(described.Partitions) < count {
				return fmt.Errorf("it has %d partitions", len(described.Partitions))
			}
			return err
		})
		if err != nil {
			return err
		}
		ends, err := s.Admin.ListEndOffsets(ctx, topic)
		return cmp.Or(err, ends.Error())
	})
}

// ReadAll reads a topic directly, from its start to its present end, and sorts it by partition and offset.
// With ReadCommitted the end is the last stable offset.
func (s *Scenario) ReadAll(topic string, isolation client.Isolation) []client.Record {
	s.t.Helper()
	ctx := s.Context()
	listEnds, level := s.Admin.ListEndOffsets, kgo.ReadUncommitted()
	if isolation == client.ReadCommitted {
		listEnds, level = s.Admin.ListCommittedOffsets, kgo.ReadCommitted()
	}
	s.awaitReplication(topic)
	unread := map[int32]int64{}
	s.Eventually("the offsets of "+topic, func() error {
		starts, startErr := s.Admin.ListStartOffsets(ctx, topic)
		ends, endErr := listEnds(ctx, topic)
		ends.Each(func(end kadm.ListedOffset) {
			if start, _ := starts.Lookup(topic, end.Partition); start.Offset < end.Offset {
				unread[end.Partition] = end.Offset
			}
		})
		return errors.Join(startErr, endErr, starts.Error(), ends.Error())
	})
	reader := s.Franz(s.Direct, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(level), kgo.KeepControlRecords())
	defer reader.Close()
	var records []client.Record
	for len(unread) > 0 {
		poll, stop := context.WithTimeout(ctx, time.Second)
		fetches := reader.PollFetches(poll)
		if stop(); errors.Is(fetches.Err(), context.DeadlineExceeded) && ctx.Err() == nil {
			// The topic may have been trimmed since its offsets were listed.
			starts, _ := s.Admin.ListStartOffsets(ctx, topic)
			maps.DeleteFunc(unread, func(partition int32, end int64) bool { return starts[topic][partition].Offset >= end })
			continue
		}
		Must(s.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset < unread[r.Partition] && !r.Attrs.IsControl() {
				records = append(records, client.FromFranz(r))
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return Sorted(records)
}

// Sorted sorts records by partition and offset, and returns them.
func Sorted(records []client.Record) []client.Record {
	slices.SortStableFunc(records, func(a, b client.Record) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	return records
}

// Eventually polls until check returns nil, and ends the test with its last error after client.Patience.
func (s *Scenario) Eventually(what string, check func() error) {
	s.t.Helper()
	deadline := time.Now().Add(client.Patience)
	pauses := backoff.Policy{First: pollInterval / 5, Max: 4 * pollInterval}
	for attempt := 0; ; attempt++ {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v for %s: %v", client.Patience, what, err)
		}
		time.Sleep(pauses.Delay(attempt))
	}
}

// Until polls until met returns true, and ends the test after client.Patience.
func (s *Scenario) Until(what string, met func() bool) {
	s.t.Helper()
	s.Eventually(what, func() error {
		if met() {
			return nil
		}
		return errors.New("it did not happen")
	})
}
