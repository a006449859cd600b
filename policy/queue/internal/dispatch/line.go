package dispatch

import (
	"penstock/policy/queue/internal/stored"
)

// line is a partition of the log in which jobs wait their turn.
type line struct {
	stored.Line
	partition int32
	// ahead has been read from Next up to readTo.
	ahead  []entry
	readTo int64
	// unwritten counts the jobs that join it in the step that is being made.
	unwritten int64
	// stuck is true for the rest of a step once a read has brought nothing.
	stuck bool
}

type entry struct {
	stored.Job
	at int64
}

func (l *line) oldest() (millis int64) {
	for _, e := range l.ahead {
		if at := e.Timestamp.UnixMilli(); millis == 0 || at < millis {
			millis = at
		}
	}
	return millis
}

func (e *Engine) line(partition int32) *line { return e.lines[partition-stored.Moved] }

func (e *Engine) wait(partition int32, job stored.Job) {
	l := e.line(partition)
	e.write(job.Entry(e.Log, partition))
	l.Count, l.unwritten, e.mustStore = l.Count+1, l.unwritten+1, true
	e.noteSource(l, job, l.End+l.unwritten)
}

// maxStretches bounds a line's Sources, which every checkpoint carries.
func (e *Engine) maxStretches() int { return max(32, 4*len(e.state.Read)) }

// noteSource is for a job that lies in a line somewhere below an offset.
func (e *Engine) noteSource(l *line, job stored.Job, below int64) {
	l.Sources = append(l.Sources, stored.Stretch{Partition: job.Partition, Span: stored.Span{job.Offset, job.Offset + 1}, Below: below, Attempt: job.Attempt})
	if len(l.Sources) > 16*e.maxStretches() {
		l.Compact(e.maxStretches())
	}
}

// head gives a line's first job, if it is due.
func (e *Engine) head(l *line) (*stored.Job, error) {
	for len(l.ahead) == 0 && l.Count > l.unwritten && !l.stuck {
		records, next, err := e.read(e.Log, l.partition, l.readTo)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			job, err := stored.ReadEntry(record)
			if err != nil {
				return nil, err
			}
			if !stored.Covers(l.Gone, record.Offset) {
				l.ahead, e.changed = append(l.ahead, entry{job, record.Offset}), true
			}
		}
		l.stuck, l.readTo = next == l.readTo, next
	}
	if len(l.ahead) == 0 || l.ahead[0].Due > e.now.UnixMilli() {
		return nil, nil
	}
	return &l.ahead[0].Job, nil
}

func (l *line) take() stored.Job {
	first := l.ahead[0]
	l.ahead[0], l.ahead = entry{}, l.ahead[1:]
	l.Next, l.Count, l.Gone = first.at+1, l.Count-1, stored.Beyond(l.Gone, first.at)
	return first.Job
}
