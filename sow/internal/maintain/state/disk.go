package state

import "penstock/sow/internal/disk"

// noteKey is below every key of a user.
const noteKey = "\x00note"

// Disk is a Store that outlasts the process, with a note that says what it stands for.
//
// One change may write more than fits in memory, and is then committed in parts. The first
// part deletes the note, so a store that has one is always just as it was at that Save.
type Disk struct {
	*disk.Store
	maxUncommitted int
}

// OpenDisk gives an empty store unless it finds one with that identity and a note.
func OpenDisk(dir *disk.Dir, table, part, identity string, maxUncommitted int) (_ *Disk, note []byte, _ error) {
	store, err := dir.Open(table, part, identity)
	if err != nil {
		return nil, nil, err
	}
	d := &Disk{store, maxUncommitted}
	note, found := d.Get([]byte(noteKey))
	if !found {
		d.Clear()
	}
	return d, note, nil
}

// Set is Store.Set.
func (d *Disk) Set(key, value []byte) {
	d.Store.Set(key, value)
	d.makeRoom()
}

// Delete is Store.Delete.
func (d *Disk) Delete(key []byte) {
	d.Store.Delete(key)
	d.makeRoom()
}

func (d *Disk) makeRoom() {
	if d.Uncommitted() > d.maxUncommitted {
		d.Store.Delete([]byte(noteKey))
		_ = d.Commit() // Err has it
	}
}

// Clear deletes the note too.
func (d *Disk) Clear() {
	for range d.Range(nil, nil) {
		d.DeleteRange([]byte{0}, []byte{0xff})
		_ = d.Commit() // Err has it
		break
	}
}

// Bytes leaves out the buffers and the cache that package disk bounds.
func (d *Disk) Bytes() int64 { return int64(d.Uncommitted()) }

// Save commits the writes so far, together with a note.
func (d *Disk) Save(note []byte) error {
	d.Store.Set([]byte(noteKey), note)
	return d.Commit()
}
