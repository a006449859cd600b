package subscriptions

import (
	"reflect"
	"time"
)

// Start is where in its source a new queue begins.
type Start string

// The starts.
const (
	Latest   Start = "latest"
	Earliest Start = "earliest"
)

// Queue is the part of a Rule that only the shared types have.
type Queue struct {
	Source      string        `yaml:"source"`
	QueueTopic  string        `yaml:"queue_topic"`
	Start       Start         `yaml:"start"`
	Lanes       int32         `yaml:"lanes"`
	MaxInFlight int           `yaml:"max_in_flight"`
	MaxRetries  *int          `yaml:"max_retries"`
	Backoff     time.Duration `yaml:"backoff"`
	MaxBackoff  time.Duration `yaml:"max_backoff"`
}

// firstGiven names the first key that is set, if any is.
func (q Queue) firstGiven() string {
	for field, value := range reflect.ValueOf(q).Fields() {
		if !value.IsZero() {
			return field.Tag.Get("yaml")
		}
	}
	return ""
}
