package filters

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/singleflight"

	"penstock/internal/cache"
	"penstock/internal/headers"
	"penstock/internal/rawjson"
	"penstock/wire"
	"penstock/wire/records"
)

const (
	// runBytes is the usual size of a run: the batches that are judged and shared as one.
	runBytes = 256 << 10
	// A piece ends with the batch in which it has grown to pieceBytes, and within one at maxPieceBytes.
	pieceBytes, maxPieceBytes = 1 << 20, 8 << 20
	// maxRecordBytes is the largest record that is judged.
	maxRecordBytes = 128 << 20
	// The clock is read after so many records, or bytes of them.
	recordsPerLook, bytesPerLook = 16, 16 << 10
)

// A Change is a table's record as a filter has judged it: shown, or else as a bare tombstone.
type Change struct {
	Offset int64
	// Key is as Kafka has it.
	Key   []byte
	Shown bool

	appendTime bool
	timestamp  int64
	body       string
}

// piece is what a filter makes of the first batches of a run. Readers share it, so it never changes.
type piece struct {
	// next is the offset after the last that was judged, and shownTo after the last that is shown, or 0.
	next, shownTo int64
	// whole is set if the batches below next are shown as they are.
	whole bool
	// batches has what is shown of a topic, and changes all records of a table.
	batches []byte
	changes []Change
	// codec and leaderEpoch are those of the last batch.
	codec       kgo.CompressionCodecType
	leaderEpoch int32
}

// pieceCache has readers with one filter share its work, also those that come at the same moment.
type pieceCache struct {
	shared cache.Shared[*piece]
	making singleflight.Group
}

// firstRun takes whole batches. Where it ends depends on them alone, so readers that began
// at different offsets soon have the same runs.
func firstRun(batches []byte) []byte {
	size := 0
	for header, batch := range records.Batches(batches) {
		if size += len(batch); header.Magic < 2 || int(records.Checksum(batch)%runBytes) < len(batch) || size >= 4*runBytes {
			break
		}
	}
	return batches[:size]
}

// pieceKey fixes a piece, since a batch's header has its offsets, times and checksum.
func (f *Filter) pieceKey(partition int32, run []byte, from int64) string {
	sum := sha256.New()
	sum.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32([]byte(f.id), uint32(partition)), uint64(from)))
	for _, batch := range records.Batches(run) {
		sum.Write(batch[:min(len(batch), records.HeaderBytes)])
	}
	return string(sum.Sum(nil))
}

// piece judges some of a run, from an offset on. It gets past that offset unless it fails.
func (f *Filter) piece(ctx context.Context, partition int32, run []byte, from int64) (*piece, error) {
	pieces, key, judged := &f.book.pieces, f.pieceKey(partition, run, from), false
	found, err, _ := pieces.making.Do(key, func() (any, error) {
		p, found := pieces.shared.Get(key)
		if found {
			return p, nil
		}
		judged = true
		err := f.Work(ctx, func(j *Judge) (err error) {
			p, err = j.judgeRun(ctx, partition, run, from)
			return err
		})
		if err == nil {
			pieces.shared.Set(key, p, p.size())
			pieces.shared.Wait()
		}
		return p, err
	})
	if err == nil && !judged {
		f.book.metrics.sharedUse.Inc()
	}
	return found.(*piece), err
}

func (p *piece) size() int64 {
	size := int(unsafe.Sizeof(*p)) + cap(p.batches) + cap(p.changes)*int(unsafe.Sizeof(Change{}))
	for _, c := range p.changes {
		size += 2 * (len(c.Key) + len(c.body)) // they lie in buffers that have grown by steps
	}
	return int64(size)
}

// pieceMaker is the work on one piece.
type pieceMaker struct {
	*piece
	judge   *Judge
	builder records.Builder
	// bodies has those of the changes, or else of the last record.
	bodies []byte
	// unlooked is the records and the bytes since the clock was read.
	unlooked, unlookedBytes int
	stopped                 bool
	outage                  error
}

func (j *Judge) judgeRun(ctx context.Context, partition int32, run []byte, from int64) (*piece, error) {
	m := pieceMaker{piece: &piece{next: from, whole: !j.filter.isTable}, judge: j, builder: records.Builder{Bytes: j.built[:0]}}
	r := &j.reader
	r.Topic, r.Partition, r.MaxRecord, r.Hide = j.filter.topic, partition, maxRecordBytes, ""
	if j.filter.isTable {
		r.Hide = headers.Progress // it tells of other rows
	}
	visit := func(record *kgo.Record) bool { return m.take(ctx, record) }
	for header, batch := range records.Batches(run) {
		m.readBatch(header, batch, visit)
		if m.stopped || len(m.builder.Bytes)+len(m.bodies) >= pieceBytes {
			break
		}
	}
	if r.Batches = nil; m.next == from {
		return nil, m.outage
	}
	if j.built = m.builder.Close(); !m.whole {
		m.batches = j.compressor.AppendBatches(nil, j.built, m.codec, m.leaderEpoch)
	}
	if cap(j.built) > 2*pieceBytes {
		j.built = nil
	}
	return m.piece, nil
}

func (m *pieceMaker) readBatch(header wire.BatchHeader, batch []byte, visit func(*kgo.Record) bool) {
	r, end := &m.judge.reader, records.NextOffset(header)
	// A batch has records that were not judged if the reader is in the middle of it.
	m.whole, m.codec, m.leaderEpoch = m.whole && header.Magic == 2 && m.next <= header.BaseOffset, records.Codec(header), -1
	if header.Magic == 2 {
		m.leaderEpoch = records.LeaderEpoch(batch)
	}
	r.Batches, r.Next = batch, m.next
	if err := r.Each(visit); err != nil {
		m.whole = false
		m.judge.withhold(int(min(end-m.next, int64(header.Records))), r.Partition, m.next, err)
	} else if m.stopped && m.next < end {
		m.whole = false
		return
	}
	m.next = end
}

// take reports whether to go on to the next record.
func (m *pieceMaker) take(ctx context.Context, record *kgo.Record) bool {
	shown, err := m.judge.Show(ctx, record)
	if err != nil {
		m.stopped, m.outage = true, err
		return false
	}
	m.next, m.whole = record.Offset+1, m.whole && shown == record
	if m.judge.filter.isTable {
		m.addChange(record, shown)
	} else if shown != nil {
		m.bodies, m.shownTo = records.AppendBody(m.bodies[:0], shown), m.next
		m.builder.Put(record.Offset, record.Timestamp.UnixMilli(), record.Attrs.TimestampType() == 1, rawjson.View(m.bodies))
	}
	m.unlooked, m.unlookedBytes = m.unlooked+1, m.unlookedBytes+len(record.Value)
	if shown != nil || m.unlooked >= recordsPerLook || m.unlookedBytes >= bytesPerLook {
		m.unlooked, m.unlookedBytes = 0, 0
		m.stopped = m.judge.Tired() || len(m.builder.Bytes)+len(m.bodies) >= maxPieceBytes
	}
	return !m.stopped
}

func (m *pieceMaker) addChange(record, shown *kgo.Record) {
	c := Change{Offset: record.Offset, Shown: shown != nil, timestamp: record.Timestamp.UnixMilli(), appendTime: record.Attrs.TimestampType() == 1}
	if shown == nil {
		shown = m.judge.removalOf(record)
	}
	start := len(m.bodies)
	m.bodies = records.AppendBody(append(m.bodies, record.Key...), shown)
	c.Key, c.body = slices.Clip(m.bodies[start:][:len(record.Key)]), rawjson.View(m.bodies[start+len(record.Key):])
	m.changes = append(m.changes, c)
}
