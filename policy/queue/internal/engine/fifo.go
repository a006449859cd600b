package engine

import (
	"penstock/policy/queue/internal/stored"
)

// fifo is a partition of the log in which items wait their turn.
type fifo struct {
	stored.FIFO
	partition int32
	// ahead has been read from Next up to readTo.
	ahead  []entry
	readTo int64
	// unwritten counts the items that join it in the step that is being made.
	unwritten int64
	// stuck is true for the rest of a step once a read has brought nothing.
	stuck bool
}

type entry struct {
	stored.Item
	at int64
}

func (l *fifo) oldest() (millis int64) {
	for _, e := range l.ahead {
		if at := e.Timestamp.UnixMilli(); millis == 0 || at < millis {
			millis = at
		}
	}
	return millis
}

func (e *Engine) fifo(partition int32) *fifo { return e.fifos[partition-stored.Moved] }

func (e *Engine) wait(partition int32, item stored.Item) {
	l := e.fifo(partition)
	e.write(item.Entry(e.Log, partition))
	l.Count, l.unwritten, e.mustStore = l.Count+1, l.unwritten+1, true
	e.noteSource(l, item, l.End+l.unwritten)
}

// maxSourceRanges bounds a FIFO's Sources, which every checkpoint carries.
func (e *Engine) maxSourceRanges() int { return max(32, 4*len(e.state.Read)) }

// noteSource is for an item that lies in a FIFO somewhere below an offset.
func (e *Engine) noteSource(l *fifo, item stored.Item, below int64) {
	l.Sources = append(l.Sources, stored.SourceRange{Partition: item.Partition, Span: stored.Span{item.Offset, item.Offset + 1}, Below: below, Attempt: item.Attempt})
	if len(l.Sources) > 16*e.maxSourceRanges() {
		l.Compact(e.maxSourceRanges())
	}
}

// head gives a FIFO's first item, if it is due.
func (e *Engine) head(l *fifo) (*stored.Item, error) {
	for len(l.ahead) == 0 && l.Count > l.unwritten && !l.stuck {
		records, next, err := e.read(e.Log, l.partition, l.readTo)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			item, err := stored.ReadEntry(record)
			if err != nil {
				return nil, err
			}
			if !stored.Covers(l.Gone, record.Offset) {
				l.ahead, e.changed = append(l.ahead, entry{item, record.Offset}), true
			}
		}
		l.stuck, l.readTo = next == l.readTo, next
	}
	if len(l.ahead) == 0 || l.ahead[0].Due > e.now.UnixMilli() {
		return nil, nil
	}
	return &l.ahead[0].Item, nil
}

func (l *fifo) take() stored.Item {
	first := l.ahead[0]
	l.ahead[0], l.ahead = entry{}, l.ahead[1:]
	l.Next, l.Count, l.Gone = first.at+1, l.Count-1, stored.Beyond(l.Gone, first.at)
	return first.Item
}
