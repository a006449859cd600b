package queue

import (
	"penstock/internal/gate/copies"
	"penstock/internal/kafka"
	"penstock/policy/subscription"
)

// Copies lists the topics that hold the records of the queues' sources, or their keys.
func Copies(rules subscription.Config, c *kafka.Client) (all []copies.Copy) {
	for _, rule := range rules {
		if rule.Type.IsQueue() {
			topics := topicsOf(c, rule.Source, rule.QueueTopic)
			all = append(all, copies.Of([]string{topics.Queue, topics.Dead, topics.Log, topics.Keys}, topics.Source)...)
		}
	}
	return all
}
