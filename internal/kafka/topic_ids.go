package kafka

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tidwall/btree"
)

// maxTopicNames bounds the cache of topic ids. A full cache starts afresh.
const maxTopicNames = 100_000

// topicNames maps topic ids to names. An entry is never stale: Kafka cannot
// rename a topic, and one that is made again has a new id.
type topicNames struct {
	mu      sync.Mutex
	draft   btree.Map[string, string]
	current atomic.Pointer[btree.Map[string, string]]
}

// TopicName gives the name of a topic id that has been seen before. It takes no
// lock and does not allocate. Access.TopicName also finds the others.
func (c *Client) TopicName(id [16]byte) (string, bool) {
	names := c.names.current.Load()
	if names == nil {
		return "", false
	}
	return names.Get(unsafe.String(&id[0], len(id))) // the key is not kept
}

// LearnTopic remembers an id for TopicName.
func (c *Client) LearnTopic(id [16]byte, name string) {
	if _, known := c.TopicName(id); known || id == [16]byte{} {
		return
	}
	c.names.mu.Lock()
	defer c.names.mu.Unlock()
	if c.names.draft.Len() >= maxTopicNames {
		c.names.draft.Clear()
	}
	c.names.draft.Set(string(id[:]), name)
	c.names.current.Store(c.names.draft.Copy())
}
