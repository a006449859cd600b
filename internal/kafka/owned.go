package kafka

import (
	"sync"
	"sync/atomic"
)

type ownedTopics struct {
	mu        sync.Mutex
	byFeature map[string][]string
	current   atomic.Pointer[map[string]bool] // nil while nothing is owned
}

// Own replaces the list of topics that a feature owns. The guard keeps clients
// from changing them.
func (c *Client) Own(feature string, topics ...string) { c.owned.replace(feature, topics) }

// Preserve is Own for topics that clients may address writes to.
func (c *Client) Preserve(feature string, topics ...string) { c.preserved.replace(feature, topics) }

// Preserves reports whether any feature has named the topic to Preserve.
func (c *Client) Preserves(topic string) bool {
	all := c.preserved.current.Load()
	return all != nil && (*all)[topic]
}

func (o *ownedTopics) replace(feature string, topics []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byFeature == nil {
		o.byFeature = map[string][]string{}
	}
	o.byFeature[feature] = append([]string(nil), topics...)
	all := map[string]bool{}
	for _, list := range o.byFeature {
		for _, topic := range list {
			all[topic] = true
		}
	}
	if len(all) == 0 {
		o.current.Store(nil)
		return
	}
	o.current.Store(&all)
}

// Owns reports whether any feature owns the topic. Once one owns anything, every
// name that Name could give counts too. It takes no lock.
func (c *Client) Owns(topic string) bool {
	all := c.owned.current.Load()
	return all != nil && ((*all)[topic] || c.Internal(topic))
}

// OwnsAny reports whether any feature owns a topic.
func (c *Client) OwnsAny() bool { return c.owned.current.Load() != nil }

// PreservesAny reports whether any feature preserves a topic.
func (c *Client) PreservesAny() bool { return c.preserved.current.Load() != nil }
