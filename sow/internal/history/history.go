// Package history reads a table as it was at some time, from the old versions
// that its topic still holds. It keeps nothing between queries, and each Past
// belongs to one goroutine.
package history

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/recordjson"
	"penstock/sow/internal/failure"
)

const (
	pageBytes   = 64 << 20
	requestWait = 30 * time.Second
)

// Table is a table that keeps history.
type Table struct {
	Name   string
	Window time.Duration
	// Since is when the maintainer says that the history became whole. It is zero
	// for a table in place, whose history begins with its first record.
	Since time.Time
	// TimedFrom has the offsets from which its maintainer gave each row the time of its writing.
	TimedFrom []int64
	// Keys has a format if the topic's keys are to be decoded.
	Keys format.Decoder
}

func (t Table) inPlace() bool { return t.Since.IsZero() }

// Snapshot is a table as of one time: a prefix of each partition.
type Snapshot struct {
	// Key, if set, leaves out every other.
	Key *string

	cluster *kafka.Client
	client  *kgo.Client
	topic   kafka.Topic
	starts  []int64
	table   Table
	at      time.Time
	lag     time.Duration
	// ends has the offset at which each partition's prefix ends.
	ends      []int64
	pageBytes int
}

// Open finds where each partition stood at the time. It reads with client, which
// must not be one that others wait for.
func Open(ctx context.Context, own *kafka.Client, client *kgo.Client, table Table, at time.Time) (*Snapshot, error) {
	now := time.Now()
	s := &Snapshot{cluster: own, client: client, table: table, at: at, pageBytes: pageBytes}
	ends, err := s.inspect(ctx, table)
	if err != nil {
		return nil, err
	}
	line := newTimeline(table, at)
	for partition, end := range ends {
		scan := line.scanPartition()
		if err := s.read(ctx, int32(partition), end, false, scan.visit); err != nil {
			return nil, err
		}
		s.ends = append(s.ends, scan.finish(end))
	}
	show := func(t time.Time) string { return t.UTC().Format(recordjson.TimeLayout) }
	switch from, why := line.beginning(now); {
	case from.After(now):
		return nil, failure.Parameterf("at", "the table %s has no history yet: %s", table.Name, why)
	case at.Before(from) || at.After(now):
		return nil, failure.Parameterf("at", "%s is outside the history of %s, which runs from %s (%s) to %s (now)", show(at), table.Name, show(from), why, show(now))
	}
	return s, nil
}

func (s *Snapshot) inspect(ctx context.Context, table Table) (ends []int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestWait)
	defer cancel()
	if s.topic, err = s.cluster.Describe(ctx, table.Name); err != nil {
		return nil, err
	}
	configs, err := s.cluster.Configs(ctx, table.Name)
	if err != nil {
		return nil, err
	}
	if s.lag, err = checkSettings(table, configs); err != nil {
		return nil, err
	}
	if s.starts, err = s.cluster.Offsets(ctx, s.topic, kafka.LogStart); err != nil {
		return nil, err
	}
	return s.cluster.Offsets(ctx, s.topic, kafka.HighWatermark)
}

func checkSettings(table Table, configs map[string]string) (lag time.Duration, err error) {
	unfit := func(setting, want string) error {
		return failure.Conflictf("the topic %s does not keep history: its %s is %q; set that to %s", table.Name, setting, configs[setting], want)
	}
	milliseconds, _ := strconv.ParseInt(configs["min.compaction.lag.ms"], 10, 42) // saturates; 0 if it is absent
	switch lag = time.Duration(milliseconds) * time.Millisecond; {
	case configs["cleanup.policy"] != "compact":
		return 0, unfit("cleanup.policy", "compact alone")
	case configs["message.timestamp.type"] != "LogAppendTime":
		return 0, unfit("message.timestamp.type", "LogAppendTime")
	case lag < table.Window.Truncate(time.Millisecond):
		return 0, unfit("min.compaction.lag.ms", fmt.Sprintf("%d or more", table.Window.Milliseconds()))
	}
	return lag, nil
}
