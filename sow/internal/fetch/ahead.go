package fetch

import (
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
)

// One request reads aheadBytes from disk, shared among its partitions within these bounds.
const aheadBytes, leastAheadBytes, mostAheadBytes = 8 << 20, 16 << 10, 1 << 20

// readAhead is a part of a snapshot on disk, which is read while the request is parked, since a loop must not wait.
type readAhead struct {
	// rows has all of the offsets from from up to to.
	rows     []index.Row
	from, to int64
}

func (a *readAhead) has(offset int64) bool { return offset >= a.from && offset < a.to }

// rest drops the rows before an offset, and gives the others.
func (a *readAhead) rest(offset int64) []index.Row {
	for len(a.rows) > 0 && a.rows[0].Offset() < offset {
		a.rows[0], a.rows = "", a.rows[1:]
	}
	a.from = offset
	return a.rows
}

func readFrom(log *indexer.Log, offset int64, bytes int) readAhead {
	ahead := readAhead{from: offset, to: log.End}
	for row := range log.From(offset) {
		if bytes -= len(row); bytes < 0 && len(ahead.rows) > 0 {
			ahead.to = ahead.rows[len(ahead.rows)-1].Offset() + 1
			break
		}
		ahead.rows = append(ahead.rows, row)
	}
	return ahead
}

// readDisk parks the request until the cursors have rows to serve. A snapshot whose disk has failed is stale by then.
func (r *reader) readDisk(cursors []*cursor) {
	type job struct {
		pin    *pin
		log    *indexer.Log
		offset int64
	}
	var jobs []job
	for _, c := range cursors {
		if log := c.pin.current(); log != nil {
			jobs = append(jobs, job{c.pin, log, c.offset})
		}
	}
	r.reading = true
	go func() {
		read := make([]readAhead, len(jobs))
		for i, j := range jobs {
			read[i] = readFrom(j.log, j.offset, min(max(aheadBytes/len(jobs), leastAheadBytes), mostAheadBytes))
		}
		r.conn.Resume(func() {
			r.reading = false
			for i, j := range jobs {
				j.pin.ahead = read[i]
			}
		})
	}()
}
