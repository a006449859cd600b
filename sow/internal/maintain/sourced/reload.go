package sourced

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/kafka"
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

	// minLateness is how late a record may be, in milliseconds, before one has been later. A disk has room for more.
	minLateness, minLatenessOnDisk = 5000, 24 * 60 * 60 * 1000
	// At the level keepsRecent, eviction looks at every key, so it waits the longer, the more there are.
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
func (m *maintainer) openStates(ctx context.Context) error {
	configs, err := m.run.Cluster.Configs(ctx, m.table.Name)
	if err != nil {
		return err
	}
	// The next owner knows of a delete for as long as Kafka keeps its tombstone.
	p := retention{ttl: m.table.TTL, hasVersions: m.table.Version != nil, keepDeletes: kafka.TombstoneRetention(configs).Milliseconds()}
	sources := m.session.Sources
	p.multiPartition = len(sources) > 1 || len(sources) == 1 && len(sources[0].Leaders) > 1
	// A table on disk may be too large to be read back for a late record, and its recent keys too many for memory.
	if m.table.Version != nil || m.table.TTL > 0 || m.session.Notes[ownTTLNote] != "" || m.table.OnDisk && p.multiPartition {
		p.level = keepsKeys
	}
	m.appendTime = m.table.History > 0 || configs["message.timestamp.type"] == "LogAppendTime"
	if m.store, err = m.run.OpenState(ctx, fmt.Sprint("keys ", statesFormat, p.ttl, p.keepDeletes), m.session.Output); err != nil {
		return err
	}
	if m.states, m.eviction.lateness = newKeyStates(p, m.store), minLateness; m.table.OnDisk {
		m.eviction.lateness = minLatenessOnDisk
	}
	var saved savedStates
	switch before := min(m.newest, time.Now().UnixMilli()) - m.eviction.lateness; {
	case m.run.Rebuilds():
		ends, _ := json.Marshal(m.session.Ends(m.table.Name)) // they are only numbers
		m.session.Notes[buildFromNote] = string(ends)
	case m.store.ReadNote(&saved) && saved.Level > keepsRecent:
		m.states.level, m.states.evictedUpTo, m.states.hasMerged = saved.Level, saved.EvictedUpTo, saved.HasMerged
		return m.readStates(ctx, m.store.Next(0), before)
	case p.level > keepsRecent:
		return m.reloadStates(ctx, p.level, before)
	case p.multiPartition:
		m.states.evictedUpTo = m.newest
	}
	return nil
}

// ensureStates gives the key states all that the records need.
func (m *maintainer) ensureStates(ctx context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	needed, earliest := m.states.level, int64(forEver)
	for _, record := range records {
		if m.isForAnother(record) {
			continue
		}
		if at := record.Timestamp.UnixMilli(); at > 0 {
			earliest = min(earliest, at)
		}
		needed = max(needed, m.levelFor(record))
	}
	horizon := m.session.Horizon().UnixMilli()
	if earliest <= m.states.evictedUpTo {
		// Doubling keeps the readings few, however late the records come.
		m.eviction.lateness = max(m.eviction.lateness, 2*(horizon-earliest))
	}
	for {
		// Any record may have to go before a delta, which is then applied again.
		if m.states.multiPartition && m.states.hasMerged {
			needed = keepsValues
		}
		if earliest > m.states.evictedUpTo && needed == m.states.level {
			return nil
		}
		if err := m.reloadStates(ctx, needed, min(earliest, horizon-m.eviction.lateness)); err != nil {
			return err
		}
	}
}

func (m *maintainer) levelFor(record *kgo.Record) (needed level) {
	if record.Value == nil {
		needed = keepsKeys
	}
	for _, header := range record.Headers {
		switch {
		case header.Key == headers.Op && m.table.Format == format.JSON && normalized(header.Value) == rowheader.OpMerge:
			return keepsValues
		case header.Key == headers.Op, header.Key == headers.TTL:
			needed = keepsKeys
		}
	}
	return needed
}

// reloadStates reads the table back, but for what matters only before some time.
func (m *maintainer) reloadStates(ctx context.Context, needed level, before int64) error {
	p, deletes := m.states.retention, m.states.unversionedDeletes()
	p.level = needed
	m.store.Clear()
	m.states = newKeyStates(p, m.store)
	var from []int64
	_ = json.Unmarshal([]byte(m.session.Notes[buildFromNote]), &from) // nil if there is no note
	err := m.readStates(ctx, from, before)
	for _, row := range m.conflated.rows {
		if err == nil {
			err = m.learn(row, before)
		}
	}
	for key, at := range deletes {
		m.states.setUnversionedDelete(key, at)
	}
	return err
}

// readStates takes the table's records from some offsets on.
func (m *maintainer) readStates(ctx context.Context, from []int64, before int64) error {
	_, err := m.session.ScanFrom(ctx, m.session.Output, from, func(row *kgo.Record) error {
		// Once the topic has grown, the tombstone in a key's old partition must not hide its row.
		if row.Partition != m.run.Out.PartitionOf(row.Key) {
			return nil
		}
		return m.learn(row, before)
	})
	return err
}

func (m *maintainer) learn(row *kgo.Record, before int64) error {
	m.states.put(m.states.stateOf(row, m.applied.OriginOf(row)), before)
	return m.checkMemory()
}

// saveStates is for the end of a step, whose output has been written unless a window holds it.
func (m *maintainer) saveStates() error {
	ks := m.states
	if ks.release(); !m.store.CanSave() || ks.level == keepsRecent || m.conflated.bytes > 0 {
		return nil
	}
	saved := savedStates{Level: ks.level, EvictedUpTo: ks.evictedUpTo, HasMerged: ks.hasMerged}
	return cmp.Or(m.store.Save([][]int64{m.session.Written(m.table.Name)}, time.Now(), saved), m.checkMemory())
}

// checkMemory also ends the session if the store has failed.
func (m *maintainer) checkMemory() error {
	if err := m.store.Err(); err != nil {
		return err
	}
	err := m.run.Memory.Set(m.states.bytes())
	if err != nil && m.table.Version != nil {
		return fmt.Errorf("%w. It remembers the versions of deleted rows for the %s of its topic", err, kafka.DeleteRetention)
	}
	return err
}

// evict drops the keys that no record is likely to need. It says when to call it again, which may be never.
func (m *maintainer) evict(now time.Time) time.Time {
	e, ks := &m.eviction, m.states
	before := m.session.Horizon().UnixMilli() - e.lateness
	if ks.firstEvictable() < before && (ks.level > keepsRecent || !now.Before(e.notUntil) || ks.recent.len() > 2*e.kept+minKeysToEvict) {
		ks.evict(before)
		e.kept = ks.recent.len()
		e.notUntil = now.Add(max(evictPause, time.Duration(e.kept)*evictPausePerKey))
	}
	first := ks.firstEvictable()
	if first == forEver {
		return time.Time{}
	}
	wait := time.Duration(min(max(first-before+1, 0), time.Hour.Milliseconds())) * time.Millisecond
	return now.Add(max(wait, e.notUntil.Sub(now), evictPause))
}
