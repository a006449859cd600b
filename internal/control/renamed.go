package control

// Old names, until their users have moved.
const (
	LeasedTopic    = RestrictedTopic
	ClaimTopic     = RedirectedTopic
	InspectedTopic = CheckedTopic
	Queue          = ManagedOffsets
)

type Shelf[T any] = Collection[T]

func (l *Log) Enlist(feature string, has bool) { l.SetRuntimePolicies(feature, has) }
func (l *Log) Leads() bool                     { return l.IsLeader() }
