package index

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"penstock/sow/internal/disk"
)

// saveInterval is how far the saved time may lag in a table that gets no records.
const saveInterval = time.Minute

// savedTable and savedPartition are committed with the rows that they describe.
type savedTable struct {
	Rows       int
	Partitions int
	CurrentAt  time.Time
	// Indexes has the trees that are whole, by their signatures. No tree has a number from NextTree on.
	Indexes  map[string]treeNumber
	Building []treeNumber
	NextTree treeNumber
}

type savedPartition struct {
	Start, End, AfterRecords int64
	LeaderEpoch              int32
	Tombstone                []byte
}

// Open gives an index on disk, with what it held before if that was of the same identity: the topic, and how its keys are read.
func Open(dir *disk.Dir, table, identity string, inPlace bool, budget *Budget, limit int64) (*Index, error) {
	db, err := dir.Open(table, "rows", fmt.Sprint(diskFormat, " ", identity, " ", inPlace))
	if err != nil {
		return nil, err
	}
	x := newIndex(&diskStore{db: db}, inPlace, budget, limit)
	x.db, x.currentAt = db, time.Now()
	if err := x.restore(); err != nil {
		db.Discard()
		return nil, err
	}
	return x, nil
}

func (x *Index) restore() error {
	text, found := x.db.Get([]byte{tableSpace})
	if !found {
		return x.db.Err()
	}
	var table savedTable
	if err := json.Unmarshal(text, &table); err != nil {
		return err
	}
	x.Grow(table.Partitions)
	x.rows, x.currentAt, x.nextTree = table.Rows, table.CurrentAt, table.NextTree
	for signature, number := range table.Indexes {
		x.setIndexes(append(x.indexList(), &secondary{signature: signature, tree: number, ready: true}))
	}
	for _, unfinished := range table.Building {
		x.store.dropTree(unfinished)
	}
	for key, text := range x.db.Range([]byte{partitionSpace}, []byte{partitionSpace + 1}) {
		var saved savedPartition
		if err := json.Unmarshal(text, &saved); err != nil {
			return err
		}
		p := x.partition(int32(binary.BigEndian.Uint32(key[1:])))
		p.start.Store(saved.Start)
		p.end.Store(saved.End)
		p.afterRecords.Store(saved.AfterRecords)
		p.leaderEpoch, p.tombstone = saved.LeaderEpoch, Row(saved.Tombstone)
	}
	for _, text := range x.db.Range([]byte{supersededSpace}, []byte{supersededSpace + 1}) {
		var records []Row
		for len(text) > 0 {
			length, width := binary.Uvarint(text)
			records, text = append(records, Row(text[width:][:length])), text[width:][length:]
			x.superseded.listTombstone(records[len(records)-1])
		}
		x.superseded.set(records[0].Key(), records)
	}
	return x.db.Commit()
}

func (x *Index) savePartition(number int32, end int64) {
	if x.db != nil {
		p := x.partition(number)
		x.save(appendDiskKey(nil, partitionSpace, uint32(number), nil), savedPartition{p.start.Load(), end, p.afterRecords.Load(), p.leaderEpoch, p.tombstone.bytes()})
	}
}

func (x *Index) saveTable() {
	if x.db == nil {
		return
	}
	table := savedTable{Rows: x.rows, Partitions: x.Partitions(), CurrentAt: x.currentAt, Indexes: map[string]treeNumber{}, NextTree: x.nextTree}
	for _, index := range x.indexList() {
		if index.ready {
			table.Indexes[index.signature] = index.tree
		} else {
			table.Building = append(table.Building, index.tree)
		}
	}
	x.save([]byte{tableSpace}, table)
	x.savedAt = time.Now()
}

func (x *Index) save(key []byte, value any) {
	text, _ := json.Marshal(value) // it has only numbers, text and a time
	x.db.Set(key, text)
}

func (x *Index) saveSuperseded(key string, records []Row) {
	if x.db == nil {
		return
	}
	var text []byte
	for _, r := range records {
		text = append(binary.AppendUvarint(text, uint64(len(r))), r...)
	}
	if name := append([]byte{supersededSpace}, key...); text == nil {
		x.db.Delete(name)
	} else {
		x.db.Set(name, text)
	}
}

// Disk is nil for an index in memory. It is only for asking about its size and its failure.
func (x *Index) Disk() *disk.Store { return x.db }

// MarkCurrent notes that the index has all that was written before some time.
func (x *Index) MarkCurrent(at time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.currentAt = at; x.db != nil && x.closed == nil && time.Since(x.savedAt) > saveInterval {
		_ = x.commit() // Disk reports a failure
	}
}

// Progress gives the time of MarkCurrent, or else of the index's beginning. It also gives, for each
// partition, the offset after the last record and that record's leader epoch.
func (x *Index) Progress() (currentAt time.Time, afterRecords []int64, leaderEpochs []int32) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, p := range *x.partitions.Load() {
		afterRecords, leaderEpochs = append(afterRecords, p.afterRecords.Load()), append(leaderEpochs, p.leaderEpoch)
	}
	return x.currentAt, afterRecords, leaderEpochs
}
