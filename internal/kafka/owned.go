package kafka

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// OwnedSet is a set of topics that is never changed. Nil is the empty set.
type OwnedSet struct {
	names map[string]bool
	// prefix, unless it is empty, adds every topic that begins with it.
	prefix string
}

// HasTopic takes no lock and does not allocate.
func (o *OwnedSet) HasTopic(name string) bool {
	return o != nil && (o.names[name] || o.prefix != "" && strings.HasPrefix(name, o.prefix))
}

// topicRegistry joins the lists of several owners into one set.
type topicRegistry struct {
	mu      sync.Mutex
	byOwner map[string][]string
	current atomic.Pointer[OwnedSet]
}

func (r *topicRegistry) replace(owner string, topics []string, prefix string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byOwner == nil {
		r.byOwner = map[string][]string{}
	}
	r.byOwner[owner] = slices.Clone(topics)
	names := map[string]bool{}
	for _, list := range r.byOwner {
		for _, topic := range list {
			names[topic] = true
		}
	}
	if len(names) == 0 {
		r.current.Store(nil)
	} else if before := r.current.Load(); before == nil || !maps.Equal(before.names, names) {
		r.current.Store(&OwnedSet{names, prefix})
	}
}

// Own replaces one owner's list of the topics that clients may not change.
func (c *Client) Own(owner string, topics ...string) { c.owned.replace(owner, topics, c.prefix) }

// Owned gives the owned topics, under a pointer that changes when they do. Once any
// topic is owned, every name that Name could give counts too.
func (c *Client) Owned() *OwnedSet { return c.owned.current.Load() }

// Owns reports whether the topic is among the Owned.
func (c *Client) Owns(topic string) bool { return c.Owned().HasTopic(topic) }

// OwnsAny reports whether any topic is owned.
func (c *Client) OwnsAny() bool { return c.Owned() != nil }

// Preserve is Own for topics that clients may address writes to.
func (c *Client) Preserve(owner string, topics ...string) { c.preserved.replace(owner, topics, "") }

// Preserves reports whether any owner has named the topic to Preserve.
func (c *Client) Preserves(topic string) bool { return c.preserved.current.Load().HasTopic(topic) }

// PreservesAny reports whether any topic is preserved.
func (c *Client) PreservesAny() bool { return c.preserved.current.Load() != nil }

// OwnedTopics lists, in order, the topics that are owned or preserved.
func (c *Client) OwnedTopics() []string {
	all := map[string]bool{}
	for _, set := range []*OwnedSet{c.Owned(), c.preserved.current.Load()} {
		if set != nil {
			maps.Copy(all, set.names)
			all[c.Name("jobs")] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}
