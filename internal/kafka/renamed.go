package kafka

import "context"

// Old names, until their users have moved.
type (
	WeakTopic   = UnderReplicatedTopic
	MisfitError = SpecMismatchError
)

func (c *Client) WeakTopics(ctx context.Context, names []string) ([]WeakTopic, error) {
	return c.UnderReplicatedTopics(ctx, names)
}
