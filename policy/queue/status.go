package queue

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// Figures is how much a queue has yet to do.
type Figures struct {
	// Backlog counts the source offsets that have not been sent yet.
	Backlog     int64 `json:"backlog"`
	InFlight    int64 `json:"in_flight"`
	Retrying    int64 `json:"retrying"`
	DeadLetters int64 `json:"dead_letters"`
	// OldestAge is in seconds, by the record's timestamp.
	OldestAge float64 `json:"oldest_age"`
}

// Status is a queue at one moment.
type Status struct {
	Figures
	// Partitions are the source's.
	Partitions []groups.Partition
	Warnings   []groups.Warning
	// Problem says why the dispatcher is not at work.
	Problem string
}

// Status takes in all that was acknowledged before the call, if the dispatcher answers.
func (m *Manager) Status(ctx context.Context, group string) (Status, error) {
	q, err := m.need(group)
	if err != nil {
		return Status{}, err
	}
	state, err := q.current(ctx)
	if err != nil {
		return Status{}, err
	}
	return q.status(ctx, state, true)
}

// place gives the first offset in each partition of the source that is unsent.
func (l *link) place(state stored.State) map[int32]int64 {
	unsent := state.Unsent
	if began, _ := origins().Get(l.m.deps.Control.State(), l.group); state.Format == 0 && began != nil {
		unsent = began.Offsets
	}
	offsets := map[int32]int64{}
	for partition, offset := range unsent {
		offsets[int32(partition)] = offset
	}
	return offsets
}

func (l *link) status(ctx context.Context, state stored.State, warn bool) (Status, error) {
	status := Status{Figures: Figures{Backlog: state.Deferred, InFlight: int64(state.InFlight), Retrying: state.Retrying(), DeadLetters: state.Dead.Count}}
	if job := l.m.deps.Jobs.StatusOf(jobName(l.Topics)); job.Owner == "" || job.Error != "" {
		status.Problem = l.silence().Error()
	} else if state.SourceRead {
		status.Problem = fmt.Sprintf("members of the group still read %s; the queue goes on from their offsets once they subscribe to %s", l.Source, l.Queue)
	}
	for _, some := range state.Reread {
		status.Retrying += stored.Length(some.Spans)
	}
	if state.Oldest > 0 {
		status.OldestAge = float64(max(time.Now().UnixMilli()-state.Oldest, 0)) / 1000
	}
	source, err := groups.Survey(ctx, l.m.deps.Cluster, l.Source)
	if groups.IsMissing(err) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	place := l.place(state)
	read := maps.Clone(place)
	for partition, offset := range state.Read {
		read[int32(partition)] = offset
	}
	for _, p := range source.Places(read) {
		if p.Lag != nil {
			status.Backlog += *p.Lag
		}
	}
	for _, spans := range state.Sent {
		status.Backlog = max(status.Backlog-stored.Length(spans), 0)
	}
	if status.Partitions = source.Places(place); !warn {
		return status, nil
	}
	for _, partition := range slices.Sorted(maps.Keys(state.Lost)) {
		status.Warnings = append(status.Warnings, groups.Warning{
			Risk: groups.Overtaken, Topic: l.Source, Partition: partition,
			Message: fmt.Sprintf("Kafka deleted %d offsets before the queue had sent them; a reset clears this notice", state.Lost[partition]),
		})
	}
	warnings, err := source.Warnings(ctx, l.m.deps.Cluster, place)
	status.Warnings = append(status.Warnings, warnings...)
	return status, err
}
