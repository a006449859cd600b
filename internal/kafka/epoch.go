package kafka

// LeaderEpoch is for a topic that came from Describe.
func (t Topic) LeaderEpoch(partition int32) int32 { return t.epochs[partition] }
