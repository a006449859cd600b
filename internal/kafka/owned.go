package kafka

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

type ownedTopics struct {
	mu      sync.Mutex
	byOwner map[string][]string
	current atomic.Pointer[map[string]bool] // nil while nothing is owned
}

// Own replaces the list of topics of one owner. The guard keeps clients
// from changing them.
func (c *Client) Own(owner string, topics ...string) { c.owned.replace(owner, topics) }

// Preserve is Own for topics that clients may address writes to.
func (c *Client) Preserve(owner string, topics ...string) { c.preserved.replace(owner, topics) }

// Preserves reports whether any owner has named the topic to Preserve.
func (c *Client) Preserves(topic string) bool {
	all := c.preserved.current.Load()
	return all != nil && (*all)[topic]
}

func (o *ownedTopics) replace(owner string, topics []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byOwner == nil {
		o.byOwner = map[string][]string{}
	}
	o.byOwner[owner] = append([]string(nil), topics...)
	all := map[string]bool{}
	for _, list := range o.byOwner {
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

// Owns reports whether the topic is owned. Once any is, every
// name that Name could give counts too. It takes no lock.
func (c *Client) Owns(topic string) bool {
	all := c.owned.current.Load()
	return all != nil && ((*all)[topic] || c.Internal(topic))
}

// OwnedTopics lists, in order, the topics that are owned or preserved.
func (c *Client) OwnedTopics() []string {
	all := map[string]bool{}
	for _, some := range []*ownedTopics{&c.owned, &c.preserved} {
		if current := some.current.Load(); current != nil {
			maps.Copy(all, *current)
			all[c.Name("jobs")] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}

// OwnsAny reports whether any topic is owned.
func (c *Client) OwnsAny() bool { return c.owned.current.Load() != nil }

// PreservesAny reports whether any topic is preserved.
func (c *Client) PreservesAny() bool { return c.preserved.current.Load() != nil }
