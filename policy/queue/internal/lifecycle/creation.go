// Package lifecycle creates and deletes queues: their topics, and the control log's record
// of how each began. Everything here is safe for any goroutine.
package lifecycle

import (
	"slices"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/job"
	"penstock/policy/queue/internal/stored"
)

// Creation is how a queue began. It outlasts the queue's rule, so one that is taken
// out of the config and put back goes on from where it was.
type Creation struct {
	ID         string  `json:"id"`
	Source     string  `json:"source"`
	QueueTopic string  `json:"queue_topic"`
	Lanes      int32   `json:"lanes"`
	SourceID   string  `json:"source_id"`
	Offsets    []int64 `json:"offsets"`
	// HandedOver is true if the group is no queue any more, and has its position in the source as offsets in Kafka.
	HandedOver bool `json:"handed_over,omitempty"`
}

// InitialState is that of a queue that has yet to run.
func (c *Creation) InitialState() stored.State {
	return stored.State{
		Read: slices.Clone(c.Offsets), Unsent: slices.Clone(c.Offsets), Seen: slices.Clone(c.Offsets), Topics: map[string]string{c.Source: c.SourceID},
	}
}

// Creations is keyed by group.
func Creations() control.Collection[Creation] {
	return control.Collection[Creation]{Prefix: "queue/origin/", Format: 1}
}

// Pending gives the creation of a queue that has not handed over its position, or nil.
func Pending(state *control.State, group string) *Creation {
	if began, _ := Creations().Get(state, group); began != nil && !began.HandedOver {
		return began
	}
	return nil
}

// StateIn reads the dispatcher's state from its job's progress. Its Format is 0 if that is another creation's.
func StateIn(progress job.Progress, began *Creation) (stored.State, error) {
	if began == nil || progress.Notes[stored.CreationNote] != began.ID {
		return stored.State{}, nil
	}
	return stored.Decode[stored.State]([]byte(progress.Notes[stored.StateNote]))
}

func (c *Creation) admits(rule subscriptions.Rule) error {
	if c.Source == rule.Source && c.QueueTopic == rule.QueueTopic && c.Lanes == rule.Lanes {
		return nil
	}
	return groups.Refuse(groups.Conflict, "the subscription %q was made with source %s, queue_topic %s and %d lanes, and these cannot change; go back to them, or delete the group first",
		rule.Group, c.Source, c.QueueTopic, c.Lanes)
}
