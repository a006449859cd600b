package sourced

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/sow/internal/rowheader"
)

// A maintainer knows as little of its table as its records let it, and reads the table back when they need more.
// So a table whose records are whole values, in about the order of their timestamps, costs it next to no memory.
const (
	// ownTTLNote is set once a row has had a lifetime of its own, so that the
	// next owner looks for deadlines.
	ownTTLNote = "lifetimes"
	// newestNote is the latest time of any origin. A record that is later competes with none.
	newestNote = "newest"
	// buildFromNote holds the table's offsets before which all is of earlier builds.
	buildFromNote = "build_from"

	deleteRetention    = "delete.retention.ms"
	defaultKeepDeletes = 24 * time.Hour

	// minLateness is how late a record may be, in milliseconds, before one has been later.
	minLateness = 5000
	// Eviction looks at every key, so it waits the longer, the more there are.
	evictPause, evictPausePerKey = 5 * time.Second, 20 * time.Microsecond
	minKeysToEvict               = 10_000
)

// eviction paces the eviction of key states.
type eviction struct {
	// lateness is how far behind the horizon keys are kept, in milliseconds.
	lateness int64
	notUntil time.Time
	kept     int
}

// openStates decides what to keep of each key. It comes after recover.
func (s *maintainer) openStates(ctx context.Context) error {
	configs, err := s.run.Cluster.Configs(ctx, s.table.Name)
	if err != nil {
		return err
	}
	// The next owner knows of a delete for as long as Kafka keeps its tombstone.
	p := retention{ttl: s.table.TTL}
	if p.keepDeletes, err = strconv.ParseInt(configs[deleteRetention], 10, 64); err != nil {
		p.keepDeletes = defaultKeepDeletes.Milliseconds()
	}
	sources := s.session.Sources
	p.multiPartition = len(sources) > 1 || len(sources) == 1 && len(sources[0].Leaders) > 1
	if s.table.Version != nil || s.table.TTL > 0 || s.session.Notes[ownTTLNote] != "" {
		p.level = keepsKeys
	}
	s.appendTime = s.table.History > 0 || configs["message.timestamp.type"] == "LogAppendTime"
	s.states, s.eviction.lateness = newKeyStates(p), minLateness
	switch {
	case s.run.Rebuilds():
		ends, _ := json.Marshal(s.session.Ends(s.table.Name)) // they are only numbers
		s.session.Notes[buildFromNote] = string(ends)
	case p.level > keepsRecent:
		return s.reloadStates(ctx, p.level, min(s.newest, time.Now().UnixMilli())-minLateness)
	case p.multiPartition:
		s.states.evictedUpTo = s.newest
	}
	return nil
}

// ensureStates gives the key states all that the records need.
func (s *maintainer) ensureStates(ctx context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	needed, earliest := s.states.level, int64(forEver)
	for _, record := range records {
		if s.isForAnother(record) {
			continue
		}
		if at := record.Timestamp.UnixMilli(); at > 0 {
			earliest = min(earliest, at)
		}
		needed = max(needed, s.levelFor(record))
	}
	horizon := s.session.Horizon().UnixMilli()
	if earliest <= s.states.evictedUpTo {
		// Doubling keeps the readings few, however late the records come.
		s.eviction.lateness = max(s.eviction.lateness, 2*(horizon-earliest))
	}
	for {
		// Any record may have to go before a delta, which is then applied again.
		if s.states.multiPartition && s.states.hasMerged {
			needed = keepsValues
		}
		if earliest > s.states.evictedUpTo && needed == s.states.level {
			return nil
		}
		if err := s.reloadStates(ctx, needed, min(earliest, horizon-s.eviction.lateness)); err != nil {
			return err
		}
	}
}

func (s *maintainer) levelFor(record *kgo.Record) (needed level) {
	if record.Value == nil {
		needed = keepsKeys
	}
	for _, header := range record.Headers {
		switch {
		case header.Key == headers.Op && s.table.Format == format.JSON && normalized(header.Value) == rowheader.OpMerge:
			return keepsValues
		case header.Key == headers.Op, header.Key == headers.TTL:
			needed = keepsKeys
		}
	}
	return needed
}

// reloadStates reads the table back, but for what matters only before some time.
func (s *maintainer) reloadStates(ctx context.Context, needed level, before int64) error {
	p, deletes := s.states.retention, s.states.unversionedDeletes()
	p.level = needed
	s.states = newKeyStates(p)
	learn := func(row *kgo.Record) error {
		s.states.put(s.states.stateOf(row, s.applied.OriginOf(row)), before)
		return s.checkMemory()
	}
	var from []int64
	_ = json.Unmarshal([]byte(s.session.Notes[buildFromNote]), &from) // nil if there is no note
	_, err := s.session.Scan(ctx, s.session.Output, func(row *kgo.Record) error {
		if int(row.Partition) < len(from) && row.Offset < from[row.Partition] {
			return nil
		}
		return learn(row)
	})
	for _, row := range s.conflated.rows {
		if err == nil {
			err = learn(row)
		}
	}
	for key, at := range deletes {
		s.states.setUnversionedDelete(key, at)
	}
	return err
}

func (s *maintainer) checkMemory() error {
	err := s.run.Memory.Set(s.states.bytes)
	if err != nil && s.table.Version != nil {
		return fmt.Errorf("%w. It remembers the versions of deleted rows for the %s of its topic", err, deleteRetention)
	}
	return err
}

// evict drops the keys that no record is likely to need. It says when to call it again, which may be never.
func (s *maintainer) evict(now time.Time) time.Time {
	f, m := &s.eviction, s.states
	before := s.session.Horizon().UnixMilli() - f.lateness
	if m.firstEvictable < before && (!now.Before(f.notUntil) || len(m.byKey) > 2*f.kept+minKeysToEvict) {
		m.evict(before)
		f.kept = len(m.byKey)
		f.notUntil = now.Add(max(evictPause, time.Duration(f.kept)*evictPausePerKey))
	}
	if m.firstEvictable == forEver {
		return time.Time{}
	}
	wait := time.Duration(min(max(m.firstEvictable-before+1, 0), time.Hour.Milliseconds())) * time.Millisecond
	return now.Add(max(wait, f.notUntil.Sub(now), evictPause))
}
