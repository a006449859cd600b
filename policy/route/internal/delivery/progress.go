package delivery

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"penstock/internal/job"
	"penstock/policy/route/internal/routing"
	"penstock/policy/route/internal/stream"
)

const (
	progressFormat = 2
	progressNote   = "route"
	maxErrorBytes  = 1024
)

// Progress is how far one partition has got. It is stored in the job's notes, in
// the transaction that holds the output.
type Progress struct {
	Format   int    `json:"format"`
	SourceID string `json:"source_id"`
	// Writer names the shared transactional id that it was written under. It is empty for the job's own, and in format 1.
	Writer string `json:"writer,omitempty"`
	stream.Position
	// Copied, if set, is the offset below which the next stream's records are in the errors topic.
	Copied int64 `json:"copied,omitempty"`
	// CopyEnd is that stream's last offset.
	CopyEnd int64 `json:"copy_end,omitempty"`
	Counts
	LastError *LastError `json:"last_error,omitempty"`
}

// Counts are of source records, by what became of them.
type Counts struct {
	// Routed is by rule.
	Routed map[string]int64 `json:"routed"`
	// Unmatched are those that went to the errors topic because no rule took them.
	Unmatched  int64 `json:"unmatched,omitempty"`
	Discarded  int64 `json:"discarded"`
	Ignored    int64 `json:"ignored"`
	RolledBack int64 `json:"rolled_back"`
}

// LastError is the latest failure, whatever became of its record.
type LastError struct {
	At      time.Time `json:"at"`
	Message string    `json:"message"`
}

func newLastError(cause error) *LastError {
	return &LastError{At: time.Now().UTC().Truncate(time.Millisecond), Message: truncate(cause.Error())}
}

func truncate(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?")
}

// ReadProgress gives an empty SourceID for a job that has not begun.
func ReadProgress(stored job.Progress) (p Progress, _ error) {
	text, found := stored.Notes[progressNote]
	if !found {
		return Progress{Format: progressFormat}, nil
	}
	switch err := json.Unmarshal([]byte(text), &p); {
	case p.Format > progressFormat:
		return p, fmt.Errorf("the route's progress has format %d and this penstock reads up to %d; upgrade this proxy", p.Format, progressFormat)
	case err != nil || p.Format < 1:
		return p, fmt.Errorf("the route's stored progress is damaged: %.100q", text)
	}
	return p, nil
}

func writerOf(stored job.Progress) string {
	p, _ := ReadProgress(stored) // the run ends when it reads that
	return p.Writer
}

func (p Progress) notes(writer string) map[string]string {
	p.Format, p.Writer = progressFormat, writer
	text, err := json.Marshal(p)
	if err != nil {
		panic(err) // the stored types hold nothing that JSON cannot express
	}
	return map[string]string{progressNote: string(text)}
}

func (p Progress) clone() Progress {
	p.Routed = maps.Clone(p.Routed)
	return p
}

// clamp moves the progress into the offsets that the source has.
func (p *Progress) clamp(start, end int64) {
	p.From, p.Next = min(max(p.From, start), end), min(max(p.Next, start), end)
	// New records would pass for those that were copied, or another stream for the one that has gone.
	if p.Copied > end || max(p.CopyEnd, p.Copied) < start {
		p.Copied, p.CopyEnd = 0, 0
	}
}

// withRulesOf drops the counts of rules that the route no longer has.
func (p Progress) withRulesOf(route *routing.Route) Progress {
	earlier := p.Routed
	p.Routed = map[string]int64{}
	for _, rule := range route.Compiled {
		p.Routed[rule.Name] = earlier[rule.Name]
	}
	return p
}
