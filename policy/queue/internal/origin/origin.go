// Package origin creates and deletes queues: their topics, and the control log's record
// of how each began. Everything here is safe for any goroutine.
package origin

import (
	"slices"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/job"
	"penstock/policy/queue/internal/stored"
)

// Origin is how a queue began. It outlasts the queue's rule, so one that is taken
// out of the config and put back goes on from where it was.
type Origin struct {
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
func (o *Origin) InitialState() stored.State {
	return stored.State{
		Read: slices.Clone(o.Offsets), Unsent: slices.Clone(o.Offsets), Seen: slices.Clone(o.Offsets), Topics: map[string]string{o.Source: o.SourceID},
	}
}

// All has the origins, by group.
func All() control.Collection[Origin] {
	return control.Collection[Origin]{Prefix: "queue/origin/", Format: 1}
}

// Pending gives the origin of a queue that has not handed over its position, or nil.
func Pending(state *control.State, group string) *Origin {
	if began, _ := All().Get(state, group); began != nil && !began.HandedOver {
		return began
	}
	return nil
}

// StateIn reads the dispatcher's state from its job's progress. Its Format is 0 if that is another origin's.
func StateIn(progress job.Progress, began *Origin) (stored.State, error) {
	if began == nil || progress.Notes[stored.OriginNote] != began.ID {
		return stored.State{}, nil
	}
	return stored.Decode[stored.State]([]byte(progress.Notes[stored.StateNote]))
}

func (o *Origin) admits(rule subscriptions.Rule) error {
	if o.Source == rule.Source && o.QueueTopic == rule.QueueTopic && o.Lanes == rule.Lanes {
		return nil
	}
	return groups.Refuse(groups.Conflict, "the subscription %q was made with source %s, queue_topic %s and %d lanes, and these cannot change; go back to them, or delete the group first",
		rule.Group, o.Source, o.QueueTopic, o.Lanes)
}
