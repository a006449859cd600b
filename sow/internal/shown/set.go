package shown

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"penstock/internal/kafka"
)

// maxRenewedKeys bounds what is read into memory to renew one partition of a partial set.
const maxRenewedKeys = 8 << 20

// writeTimes has the latest time at which each key is known to have been written, in Unix seconds.
type writeTimes map[Key]int64

// Set is the keys of one table that one audience was shown, by the table's partition.
type Set struct {
	ledger *Ledger
	name   string
	users  int // guarded by the ledger's lock

	// turn is held while the topic is read or written, and guards the next four.
	turn  chan struct{}
	topic kafka.Topic
	next  int64
	// readAt is a time before which all that was written has been read. It is zero at first, and after a failed write.
	readAt, prunedAt time.Time

	mu      sync.Mutex
	written map[int32]writeTimes // nil once released
	// partial is set once a key was left out for want of room.
	partial bool
}

// Add returns once the keys are stored, with a week or more to stay.
func (s *Set) Add(ctx context.Context, partition int32, keys []Key) error {
	if keys = s.due(partition, keys); len(keys) == 0 {
		return nil
	}
	return s.inTurn(ctx, time.Time{}, func() error { return s.write(ctx, partition, s.due(partition, keys)) })
}

// Renew is Add for keys that are likely to be stored already. It also notices a topic that was deleted.
func (s *Set) Renew(ctx context.Context, partition int32, keys []Key) error {
	return s.inTurn(ctx, s.ledger.now().Add(-time.Minute), func() error {
		err := s.write(ctx, partition, s.due(partition, keys))
		if err == nil {
			s.prune()
		}
		return err
	})
}

// RenewAll is Renew for all of a partition's keys, of which a reader may hold any.
func (s *Set) RenewAll(ctx context.Context, partition int32) error {
	return s.inTurn(ctx, s.ledger.now().Add(-time.Minute), func() error {
		s.mu.Lock()
		times, partial := maps.Clone(s.written[partition]), s.partial
		s.mu.Unlock()
		if partial {
			times = writeTimes{}
			err := s.scan(ctx, partition, func(key Key, at int64) {
				if len(times) <= maxRenewedKeys {
					times[key] = max(times[key], at)
				}
			})
			if err != nil {
				return err
			} else if len(times) > maxRenewedKeys {
				return fmt.Errorf("more than %d keys of one partition were shown, which is too many to renew", maxRenewedKeys)
			}
		}
		return s.write(ctx, partition, times.due(slices.Collect(maps.Keys(times)), s.ledger.now()))
	})
}

// Among gives those of some keys that any proxy had added by a time, and perhaps later ones.
func (s *Set) Among(ctx context.Context, partition int32, keys []Key, by time.Time) (map[Key]bool, error) {
	found := make(map[Key]bool, len(keys))
	return found, s.inTurn(ctx, by, func() error {
		s.mu.Lock()
		times, mayHaveMore := s.written[partition], false
		for _, key := range keys {
			_, found[key] = times[key]
			mayHaveMore = mayHaveMore || s.partial && !found[key]
		}
		if s.mu.Unlock(); !mayHaveMore {
			return nil
		}
		return s.scan(ctx, partition, func(key Key, _ int64) {
			if _, asked := found[key]; asked {
				found[key] = true
			}
		})
	})
}

// inTurn does some work once the topic has been read as of a time. What was read before ctx ended is not read again.
func (s *Set) inTurn(ctx context.Context, asOf time.Time, work func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return fmt.Errorf("wait for topic %s: %w", TopicSpec(s.ledger.cluster).Name, context.Cause(ctx))
	}
	if !s.readAt.After(asOf) {
		began := s.ledger.now()
		topic, err := s.ledger.ensure(ctx)
		if err != nil {
			return err
		}
		if topic.ID != s.topic.ID {
			s.startOver()
		}
		s.topic = topic
		if err := s.read(ctx, &s.next, s.remember); err != nil {
			return err
		}
		s.readAt = began
	}
	return work()
}

// startOver is for a new topic, which has none of the keys. They were allowed all the same.
func (s *Set) startOver() {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.ledger.now().Add(-rewriteAge).Unix()
	for _, times := range s.written {
		for key, at := range times {
			times[key] = min(at, due)
		}
	}
	s.next = 0
}

// read visits the set's records from an offset to the topic's end, and moves that offset.
func (s *Set) read(ctx context.Context, next *int64, visit func(partition int32, keys []Key, at int64)) error {
	cluster, number := s.ledger.cluster, partitionOf(s.name)
	starts, err := cluster.Offsets(ctx, s.topic.Only(number), kafka.LogStart)
	if err != nil {
		return err
	}
	ends, err := cluster.Offsets(ctx, s.topic.Only(number), kafka.HighWatermark)
	if err != nil {
		return err
	}
	fetch := kafka.Fetch{Topic: s.topic, Partition: number}
	for *next = max(*next, starts[number]); *next < ends[number]; {
		fetch.Offset = *next
		records, after, err := cluster.Read(ctx, &fetch)
		if err != nil {
			return err
		}
		for _, record := range records {
			if string(record.Key) == s.name {
				partition, keys, err := decode(record)
				if err != nil {
					return err
				}
				visit(partition, keys, record.Timestamp.Unix())
			}
		}
		*next = after
	}
	return nil
}

// scan visits what the topic has of one of the table's partitions.
func (s *Set) scan(ctx context.Context, wanted int32, visit func(key Key, at int64)) error {
	return s.read(ctx, new(int64), func(partition int32, keys []Key, at int64) {
		for i := 0; partition == wanted && i < len(keys); i++ {
			visit(keys[i], at)
		}
	})
}

func (s *Set) write(ctx context.Context, partition int32, keys []Key) error {
	for part := range slices.Chunk(keys, maxRecordKeys) {
		now := s.ledger.now()
		if err := s.ledger.cluster.Append(ctx, &s.topic, encode(s.name, partition, part, now)); err != nil {
			s.readAt = time.Time{} // the topic may have gone, or its leader
			return err
		}
		s.remember(partition, part, now.Unix())
	}
	return nil
}

func (s *Set) remember(partition int32, keys []Key, at int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == nil {
		return
	} else if s.written[partition] == nil {
		s.written[partition] = writeTimes{}
	}
	times, room := s.written[partition], s.ledger.room.Load()
	before := len(times)
	for _, key := range keys {
		if earlier, known := times[key]; known || int64(len(times)-before) < room {
			times[key] = max(earlier, at)
		} else {
			s.partial = true
		}
	}
	s.ledger.room.Add(int64(before - len(times)))
}

// prune forgets what the topic does. It leaves time for every reader to have renewed its keys.
func (s *Set) prune() {
	now := s.ledger.now()
	if now.Sub(s.prunedAt) < RenewEvery {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prunedAt = now
	oldest := now.Add(-retention - 2*RenewEvery).Unix()
	for _, times := range s.written {
		before := len(times)
		maps.DeleteFunc(times, func(_ Key, at int64) bool { return at < oldest })
		s.ledger.room.Add(int64(before - len(times)))
	}
}

func (s *Set) due(partition int32, keys []Key) []Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written[partition].due(keys, s.ledger.now())
}

// due gives those of some keys that have not been written lately, once each.
func (t writeTimes) due(keys []Key, now time.Time) (due []Key) {
	lately := now.Add(-rewriteAge).Unix()
	for _, key := range keys {
		if t[key] <= lately {
			due = append(due, key)
		}
	}
	slices.Sort(due)
	return slices.Compact(due)
}
