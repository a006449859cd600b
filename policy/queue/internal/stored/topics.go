package stored

import (
	"penstock/internal/kafka"
)

// Topics names what a queue reads and writes.
type Topics struct{ Source, Queue, Dead, Log, Keys string }

// DeadLetterTopic is where records go that have used up their attempts.
func DeadLetterTopic(queueTopic string) string { return queueTopic + ".dlq" }

// TopicsOf names a queue's topics. The client gives the prefix of the internal ones.
func TopicsOf(c *kafka.Client, source, queueTopic string) Topics {
	return Topics{Source: source, Queue: queueTopic, Dead: DeadLetterTopic(queueTopic), Log: c.Name("queue-log." + queueTopic), Keys: c.Name("queue-keys." + queueTopic)}
}

// Job names the job that runs the queue's dispatcher.
func (t Topics) Job() string { return "queue:" + t.Queue }

// The notes of that job's progress.
const (
	CreationNote = "origin"
	StateNote    = "state"
)
