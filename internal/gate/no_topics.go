package gate

import "penstock/proxy"

// NoTopics is embedded to make an interceptor Selective with no topic of its own. It is then offered
// only a Produce whose topics cannot all be named yet, or that finds its handler not Idle.
type NoTopics struct{}

// ProduceTopics returns the empty set.
func (NoTopics) ProduceTopics([]byte) proxy.TopicSet { return NoTopics{} }

// HasTopic is always false.
func (NoTopics) HasTopic(string) bool { return false }
