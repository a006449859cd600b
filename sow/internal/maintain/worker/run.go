// Package worker is what the two kinds of maintainer share during one session of their
// job: writing rows and rejected records, decoding, the memory limit and the conflation
// window. All of it belongs to the job's goroutine.
//
// Here and in its users, an error named invalid is the fault of one record, which goes to
// the errors topic. One named err ends the session.
package worker

import (
	"github.com/prometheus/client_golang/prometheus"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/define"
	"penstock/sow/internal/disk"
)

// builtNote names the last build that has caught up with its sources. Notes
// outlive a build, so a flag would not do.
const builtNote = "built"

// Metrics counts what became of the source records that this proxy took, where no row shows it.
type Metrics struct {
	Rejected, Outdated, Ties, Unmatched prometheus.Counter
}

// Run is one session of one table's maintainer.
type Run struct {
	Table    *define.Table
	Session  *job.Session
	Cluster  *kafka.Client
	Registry *format.Registry
	Metrics  Metrics
	Out      *Writer
	Memory   *Memory
	// Disk is nil on a proxy that has no data_dir.
	Disk *disk.Dir
	// Scratch means that the state is of no use to a later session.
	Scratch bool

	decoded []byte
}

// Rebuilds reports whether the session starts from the sources' beginning.
func (r *Run) Rebuilds() bool { return r.Session.Build() != r.Session.Previous.Build }

// MarkBuilt is for when all the output so far will be written before the notes are stored.
func (r *Run) MarkBuilt() (isFirst bool) {
	isFirst = r.Session.Notes[builtNote] != r.Session.Build()
	r.Session.Notes[builtNote] = r.Session.Build()
	return isFirst
}

// IsBuilt reports whether MarkBuilt was called for the build of some progress.
func IsBuilt(progress job.Progress) bool {
	return progress.Build != "" && progress.Notes[builtNote] == progress.Build
}
