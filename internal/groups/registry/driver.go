package registry

import (
	"context"
	"slices"

	"penstock/internal/groups"
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/subscriptions"
)

// A Driver does for the groups of some types what Kafka alone cannot.
type Driver interface {
	// Every driver is asked these of every group, which may have had another type before.

	// Inspect adds to a group what the driver has of it. It does not wait.
	Inspect(*Group)
	// Prepare refuses a change, or does what must come before it.
	Prepare(context.Context, *Group, Change) error
	// Delete removes what the driver has of a group whose rule is gone.
	Delete(ctx context.Context, group string) error
	// Leave removes a consumer over HTTP, and reports whether it was a member.
	Leave(ctx context.Context, group, consumer string) (bool, error)

	// Only the group's own driver is asked these.

	Status(context.Context, *Group) (Status, error)
	Pause(ctx context.Context, group string) error
	// Move has the group go on from the offsets that plan gives.
	Move(ctx context.Context, group string, plan groups.Planner, dryRun bool) ([]groups.Move, error)
	// Pull gives a consumer over HTTP its next batch.
	Pull(context.Context, *Group, groups.Pull) ([]groups.Message, error)
	// Acknowledge gives the ids that name no delivery any more.
	Acknowledge(ctx context.Context, g *Group, ack groups.AckType, ids []string, reason string) (expired []string, _ error)
}

// Group is one group, as one call finds it.
type Group struct {
	Name string
	// Rule is nil for a plain group.
	Rule *subscriptions.Rule
	// Kafka is empty in the calls of a consumer whose rule names its source.
	Kafka bindings.Group
	// Allow refuses a caller that may not act on a group with those topics.
	Allow func(topics ...string) error

	// The rest begins as Kafka and the rule have it, and Inspect may change it.

	Exists bool
	// Type is empty if the rule does not apply.
	Type    subscriptions.Type
	Members []groups.Member
	// Topics are those that a caller needs rights on, and Consumed those in which the group has a position.
	Topics, Consumed []string
	// Queue is zero unless the group has a queue's topics.
	Queue Queue
}

// Queue names the topics of a queue.
type Queue struct{ Source, Topic, DeadLetters string }

// Topics lists those that were made for it.
func (q Queue) Topics() []string {
	if q.Topic == "" {
		return nil
	}
	return []string{q.Topic, q.DeadLetters}
}

// AsMembersRead gives the topics with a queue's own in place of its source, since that is what its Kafka consumers read.
func (g *Group) AsMembersRead(topics []string) []string {
	read := slices.Clone(topics)
	for i, topic := range read {
		if g.Rule.IsQueue() && topic == g.Queue.Source {
			read[i] = g.Queue.Topic
		}
	}
	return read
}

// Change is something that an operator asks for.
type Change struct {
	Kind ChangeKind
	// Topic is the one that a Reset names, if any.
	Topic string
	// Rule is the validated rule of a Define.
	Rule *subscriptions.Rule
}

// ChangeKind says what a Change does.
type ChangeKind int

// The kinds. DeleteIfEmpty follows Delete, unless the operator has agreed to discard records.
const (
	Define ChangeKind = iota
	Bind
	Unbind
	Reset
	Skip
	Delete
	DeleteIfEmpty
)

// Status is how far a group has got.
type Status struct {
	Partitions []groups.Partition `json:"partitions"`
	*Backlog
	Warnings []groups.Warning `json:"warnings"`
	// Problem says why the group's rule is not in force.
	Problem string `json:"problem,omitempty"`
}

// Backlog is what is left to do in a group whose driver tracks each record.
type Backlog struct {
	// Unsent counts source offsets.
	Unsent      int64 `json:"backlog"`
	InFlight    int64 `json:"in_flight"`
	Retrying    int64 `json:"retrying"`
	DeadLetters int64 `json:"dead_letters"`
	// OldestAge is in seconds, by the record's timestamp.
	OldestAge float64 `json:"oldest_age"`
}
