package maintain

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/krecord"
)

// A maintainer knows as little of its table as its records let it, and reads the table back when they need more.
// So a table whose records are whole values, in about the order of their timestamps, costs it next to no memory.
const (
	// lifetimesNote is set once a row has had a lifetime of its own, so that the
	// next owner looks for deadlines.
	lifetimesNote = "lifetimes"
	// newestNote is the latest time of any origin. A record that is later competes with none.
	newestNote = "newest"
	// buildFromNote holds the table's offsets before which all is of earlier builds.
	buildFromNote = "build_from"

	deleteRetention    = "delete.retention.ms"
	defaultKeepDeletes = 24 * time.Hour

	// leastLateness is how late a record may be, in milliseconds, before one has been later.
	leastLateness = 5000
	// Forgetting looks at every key, so it waits the longer, the more there are.
	forgetPause, forgetPausePerKey = 5 * time.Second, 20 * time.Microsecond
	leastKeysToForget              = 10_000
)

// forgetting paces the memory's upkeep.
type forgetting struct {
	// lateness is how far behind the horizon keys are kept, in milliseconds.
	lateness int64
	notUntil time.Time
	kept     int
}

// openMemory comes after recover.
func (s *sourced) openMemory(ctx context.Context) error {
	configs, err := s.Cluster.Configs(ctx, s.Name)
	if err != nil {
		return err
	}
	// The next owner knows of a delete for as long as Kafka keeps its tombstone.
	p := policy{lifetime: s.TTL}
	if p.keepDeletes, err = strconv.ParseInt(configs[deleteRetention], 10, 64); err != nil {
		p.keepDeletes = defaultKeepDeletes.Milliseconds()
	}
	sources := s.session.Sources
	p.competing = len(sources) > 1 || len(sources) == 1 && len(sources[0].Leaders) > 1
	if s.Version != nil || s.TTL > 0 || s.session.Notes[lifetimesNote] != "" {
		p.recall = keepsKeys
	}
	s.losesTimes = s.History > 0 || configs[timestampType] == appendTime
	s.memory, s.forgetting.lateness = newMemory(p), leastLateness
	switch {
	case s.rebuilds():
		ends, _ := json.Marshal(s.session.Ends(s.Name)) // they are only numbers
		s.session.Notes[buildFromNote] = string(ends)
	case p.recall > keepsRecent:
		return s.recall(ctx, p.recall, min(s.newest, time.Now().UnixMilli())-leastLateness)
	case p.competing:
		s.memory.forgotten = s.newest
	}
	return nil
}

// prepare gives the memory all that the records need.
func (s *sourced) prepare(ctx context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	needed, earliest := s.memory.recall, int64(forEver)
	for _, record := range records {
		if s.isForAnother(record) {
			continue
		}
		if at := record.Timestamp.UnixMilli(); at > 0 {
			earliest = min(earliest, at)
		}
		needed = max(needed, s.recallFor(record))
	}
	horizon := s.session.Horizon().UnixMilli()
	if earliest <= s.memory.forgotten {
		// Doubling keeps the readings few, however late the records come.
		s.forgetting.lateness = max(s.forgetting.lateness, 2*(horizon-earliest))
	}
	for {
		// Any record may have to go before a delta, which is then applied again.
		if s.memory.competing && s.memory.hasMerged {
			needed = keepsValues
		}
		if earliest > s.memory.forgotten && needed == s.memory.recall {
			return nil
		}
		if err := s.recall(ctx, needed, min(earliest, horizon-s.forgetting.lateness)); err != nil {
			return err
		}
	}
}

func (s *sourced) recallFor(record *kgo.Record) (needed recall) {
	if record.Value == nil {
		needed = keepsKeys
	}
	for _, header := range record.Headers {
		switch {
		case header.Key == krecord.OpHeader && s.Format == format.JSON && spelled(header.Value) == opMerge:
			return keepsValues
		case header.Key == krecord.OpHeader, header.Key == krecord.TTLHeader:
			needed = keepsKeys
		}
	}
	return needed
}

// recall reads the table back, but for what matters only before some time.
func (s *sourced) recall(ctx context.Context, needed recall, before int64) error {
	p, nulledKeys := s.memory.policy, s.memory.nulledKeys()
	p.recall = needed
	s.memory = newMemory(p)
	learn := func(row *kgo.Record) error {
		s.memory.put(s.memory.remember(row, s.applied.originOf(row)), before)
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
	for key, at := range nulledKeys {
		s.memory.noteNulled(key, at)
	}
	return err
}

func (s *sourced) checkMemory() error {
	err := s.uses(s.memory.bytes)
	if err != nil && s.Version != nil {
		return fmt.Errorf("%w. It remembers the versions of deleted rows for the %s of its topic", err, deleteRetention)
	}
	return err
}

// forget lets go of the keys that no record is likely to need. It says when to call it again, which may be never.
func (s *sourced) forget(now time.Time) time.Time {
	f, m := &s.forgetting, s.memory
	before := s.session.Horizon().UnixMilli() - f.lateness
	if m.soonest < before && (!now.Before(f.notUntil) || len(m.rows) > 2*f.kept+leastKeysToForget) {
		m.forget(before)
		f.kept = len(m.rows)
		f.notUntil = now.Add(max(forgetPause, time.Duration(f.kept)*forgetPausePerKey))
	}
	if m.soonest == forEver {
		return time.Time{}
	}
	wait := time.Duration(min(max(m.soonest-before+1, 0), time.Hour.Milliseconds())) * time.Millisecond
	return now.Add(max(wait, f.notUntil.Sub(now), forgetPause))
}
