package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/maintain/state"
)

const (
	// stateFormat is the version of savedState.
	stateFormat = 1
	// maxUncommittedBytes has room for what one step writes, as a rule.
	maxUncommittedBytes = 32 << 20
	minFreeBytes        = 64 << 20
	maxScratches        = 16
)

// State is what a maintainer remembers of some topics. On disk it is a cache of them.
type State struct {
	state.Store
	disk  *state.Disk // nil unless it is to be saved
	saved savedState
	// These are nil in memory.
	dir   *disk.Dir
	files *state.Disk
}

type savedState struct {
	// Next has, by topic and partition, the offset of the first record that the state lacks.
	Next [][]int64 `json:"next"`
	// At is a time up to which it has all records, in milliseconds since 1970.
	At   int64           `json:"at"`
	Note json.RawMessage `json:"note,omitempty"`
	// Last is by topic, for those whose records were shown to Saw.
	Last map[string]lastRecords `json:"last,omitempty"`
}

// lastRecords has, by partition, the leader epoch of the last record and the offset after it.
type lastRecords struct {
	Epochs []int32 `json:"epochs"`
	After  []int64 `json:"after"`
}

// OpenState gives an empty state, unless the disk has one that can be brought up to date. settings stands
// for all that shapes it beside the table's revision and the topics. The state is closed when the session ends.
func (r *Run) OpenState(ctx context.Context, settings string, topics ...kafka.Topic) (*State, error) {
	if !r.Table.OnDisk || r.Scratch {
		return r.OpenScratch()
	}
	identity := fmt.Sprintf("%d %s; build %s; %s", stateFormat, r.Table.Revision, r.Session.Build(), settings)
	for _, topic := range append(slices.Clip(r.Session.Sources), r.Session.Output) {
		identity += fmt.Sprintf("; %s %d", topic.HexID(), len(topic.Leaders))
	}
	store, note, err := state.OpenDisk(r.Disk, r.Table.Name, "maintainer", identity, r.maxUncommitted())
	if err != nil {
		return nil, stopIfFull(err, r.Disk, nil)
	}
	r.Session.Defer(store.Close)
	s := &State{Store: store, disk: store, dir: r.Disk, files: store}
	usable := json.Unmarshal(note, &s.saved) == nil && len(s.saved.Next) == len(topics)
	for i := 0; usable && i < len(topics); i++ {
		if usable, err = r.canCatchUp(ctx, topics[i], s.saved.Next[i], s.saved); err != nil {
			return nil, err
		}
	}
	if !usable {
		s.Clear()
		s.saved = savedState{}
	}
	return s, s.Err()
}

// OpenScratch gives an empty state, where the table has its storage, that is deleted when the session ends.
func (r *Run) OpenScratch() (_ *State, err error) {
	if !r.Table.OnDisk {
		return &State{Store: state.InMemory()}, nil
	}
	// The first name that is free, so that what a crash leaves behind is used again.
	for number := range maxScratches {
		var store *state.Disk
		if store, _, err = state.OpenDisk(r.Disk, r.Table.Name, fmt.Sprint("scratch-", number), "scratch", r.maxUncommitted()); err == nil {
			r.Session.Defer(store.Discard)
			return &State{Store: store, dir: r.Disk, files: store}, nil
		}
	}
	return nil, stopIfFull(err, r.Disk, nil)
}

func (r *Run) maxUncommitted() int { return int(min(maxUncommittedBytes, r.Table.MaxMemoryBytes/8)) }

// canCatchUp reports whether a topic is the one that a state was made from, and still has all that followed, tombstones too.
func (r *Run) canCatchUp(ctx context.Context, topic kafka.Topic, next []int64, saved savedState) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	last := saved.Last[topic.Name]
	if lost, err := r.Cluster.LostRecords(ctx, topic.Name, last.Epochs, last.After); err != nil || lost || topic.ID == [16]byte{} {
		return false, err
	}
	ends, err := r.Cluster.Ends(ctx, topic, next)
	if err != nil || kafka.EndsBefore(ends, next) {
		return false, err
	} else if slices.Equal(ends, next) {
		return true, nil
	}
	starts, err := r.Cluster.Offsets(ctx, topic, kafka.LogStart)
	if err != nil || kafka.EndsBefore(next, starts) {
		return false, err
	}
	configs, err := r.Cluster.Configs(ctx, topic.Name)
	return kafka.StillHasTombstones(configs, time.UnixMilli(saved.At)), err
}

// Next is where to go on reading one of the topics. It is nil for a state that was opened empty.
func (s *State) Next(topic int) []int64 {
	if s.saved.Next == nil {
		return nil
	}
	return s.saved.Next[topic]
}

// ReadNote reads that of the last Save, and reports whether there is one.
func (s *State) ReadNote(note any) bool { return json.Unmarshal(s.saved.Note, note) == nil }

// Saw takes each record of a topic that others write, so that a later session can tell whether Kafka has lost some.
func (s *State) Saw(record *kgo.Record) {
	if !s.CanSave() {
		return
	}
	last := s.saved.Last[record.Topic]
	if lacking := int(record.Partition) + 1 - len(last.After); lacking > 0 {
		last = lastRecords{append(last.Epochs, make([]int32, lacking)...), append(last.After, make([]int64, lacking)...)}
		if s.saved.Last == nil {
			s.saved.Last = map[string]lastRecords{}
		}
		s.saved.Last[record.Topic] = last
	}
	last.Epochs[record.Partition], last.After[record.Partition] = record.LeaderEpoch, record.Offset+1
}

// CanSave reports whether the state may outlast the session.
func (s *State) CanSave() bool { return s.disk != nil }

// Save says that the state is what the topics give up to some offsets, with all their records up to a time.
func (s *State) Save(next [][]int64, at time.Time, note any) error {
	// An owner that was frozen may not know yet that the topics have moved on without it.
	if !slices.EqualFunc(next, s.saved.Next, slices.Equal) {
		s.saved.Next, s.saved.At = next, max(s.saved.At, at.UnixMilli())
	}
	s.saved.Note, _ = json.Marshal(note) // they are only numbers and flags
	text, _ := json.Marshal(s.saved)
	return stopIfFull(s.disk.Save(text), s.dir, s.files)
}

// Err is the store's, and stops the job if the disk is full.
func (s *State) Err() error { return stopIfFull(s.Store.Err(), s.dir, s.files) }

// stopIfFull accepts nil for a store that could not be opened.
func stopIfFull(err error, dir *disk.Dir, store *state.Disk) error {
	if err == nil || !errors.Is(err, disk.ErrFull) {
		return err
	}
	// The files go, so room for them alone would fill the disk again.
	needed := int64(minFreeBytes)
	if store != nil {
		needed += store.Size() * 3 / 2
	}
	return job.StoppedUntil(err, func() bool { return dir.Free() > needed })
}
