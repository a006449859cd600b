package sourced

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"penstock/internal/job"
)

// Counts is what became of a build's source records, where no row shows it. The job's notes hold it, so every proxy has the same.
type Counts struct {
	// Outdated lost to a higher version or a later timestamp.
	Outdated int64 `json:"outdated_records"`
	// Ties had the timestamp of a record of their key in another partition.
	Ties int64 `json:"ties"`
	// Unmatched were deletes that found no row.
	Unmatched int64 `json:"unmatched_tombstones"`
}

func (c *Counts) byNote() map[string]*int64 {
	return map[string]*int64{"outdated": &c.Outdated, "ties": &c.Ties, "unmatched": &c.Unmatched}
}

// CountsOf reads a maintainer's progress.
func CountsOf(progress job.Progress) (counts Counts) {
	for note, count := range counts.byNote() {
		*count = numberIn(progress.Notes, note)
	}
	return counts
}

// numberIn is 0 for a note that is absent.
func numberIn(notes map[string]string, name string) int64 {
	number, _ := strconv.ParseInt(notes[name], 10, 64) // the maintainer wrote it
	return number
}

func (m *maintainer) count(count *int64, metric prometheus.Counter) {
	*count++
	metric.Inc()
}

// writeNotes is for the end of a step.
func (m *maintainer) writeNotes() {
	numbers := m.counts.byNote()
	numbers[newestNote] = &m.newest
	for note, number := range numbers {
		if *number == 0 {
			delete(m.session.Notes, note)
		} else {
			m.session.Notes[note] = strconv.FormatInt(*number, 10)
		}
	}
}
