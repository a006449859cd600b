package maintain

import (
	"encoding/json"

	"penstock/internal/job"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/worker"
)

const (
	// runningNote holds a Running, and changeNote an Obstacle.
	runningNote, changeNote = "definition", "change"
	noteFormat              = 1
)

// Running is the definition that a table's rows follow, without its name and settings. A proxy that
// has only a later one needs it, to keep the table going until that one has caught up.
type Running struct {
	Format  int               `json:"format"`
	Rule    define.Definition `json:"rule"`
	Rebuild string            `json:"rebuild,omitempty"`
}

// Obstacle is what keeps a maintainer from making a change.
type Obstacle struct {
	Format int `json:"format"`
	// Revision is the one that is wanted.
	Revision string `json:"revision"`
	Reason   string `json:"reason"`
	// Held means that the maintainer has stopped trying, and Lost for how many rows' sake.
	Held bool `json:"held,omitempty"`
	Lost int  `json:"lost,omitempty"`
}

func encodeNote(note any) string {
	text, _ := json.Marshal(note) // they hold only text and numbers
	return string(text)
}

func encodeRunning(t *define.Table) string {
	return encodeNote(Running{Format: noteFormat, Rule: t.Definition.WithSettingsOf(define.Definition{}), Rebuild: t.RebuildID()})
}

// RunningOf reports false unless the table has been whole under a definition that the progress names.
func RunningOf(progress job.Progress) (running Running, found bool) {
	found = worker.IsBuilt(progress) && json.Unmarshal([]byte(progress.Notes[runningNote]), &running) == nil
	return running, found && running.Format == noteFormat
}

// earlierTable gives nil for a view, and for a definition that is not known.
func (m *Maintainer) earlierTable(progress job.Progress) *define.Table {
	running, found := RunningOf(progress)
	tables, err := define.Compile([]define.Definition{running.Rule.WithSettingsOf(m.Table.Definition)}, nil)
	if !found || err != nil || !tables[0].HasBaseRevision(progress.Revision) {
		return nil
	}
	return tables[0]
}

// ObstacleTo reports false if the progress names none to that definition.
func ObstacleTo(t *define.Table, progress job.Progress) (obstacle Obstacle, found bool) {
	found = json.Unmarshal([]byte(progress.Notes[changeNote]), &obstacle) == nil
	return obstacle, found && obstacle.Format == noteFormat && obstacle.Revision == t.Revision
}
