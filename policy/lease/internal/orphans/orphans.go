// Package orphans deletes from the control log what outlives leases, once its topic
// has been deleted. It keeps no state.
package orphans

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
)

const (
	sweepInterval = 5 * time.Minute
	// maxSweptKeys keeps a sweep's commands below the control log's limit.
	maxSweptKeys = 256
)

// Run sweeps now and then, until ctx ends.
func Run(ctx context.Context, cluster *kafka.Client, log *control.Log) {
	var orphans map[string]int64
	for wake.Pause(ctx, sweepInterval) {
		orphans = Sweep(ctx, cluster, log, orphans)
	}
}

// Sweep returns the keys whose topics are missing, with their positions. It
// deletes those that were so last time too: a broker may not yet know a new topic.
func Sweep(ctx context.Context, cluster *kafka.Client, log *control.Log, before map[string]int64) map[string]int64 {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, ok := log.Self(); !ok {
		return nil
	}
	state := log.State()
	missing := missingTopics(ctx, cluster, state)
	orphans := make(map[string]int64)
	var command control.Command
	flush := func() {
		if len(command.Delete) > 0 {
			_, _ = log.Apply(ctx, command) // the next sweep finds whatever is left
		}
		command = control.Command{}
	}
	for key, entry := range lasting(state) {
		if !missing[stored.TopicOf(key)] {
			continue
		}
		if orphans[key] = entry.Generation; before[key] == entry.Generation {
			command.If = append(command.If, control.Condition{Key: key, Generation: entry.Generation})
			if command.Delete = append(command.Delete, key); len(command.Delete) == maxSweptKeys {
				flush()
			}
		}
	}
	flush()
	return orphans
}

// lasting yields the entries that outlive leases: stamps, and what is remembered of former holders.
func lasting(state *control.State) iter.Seq2[string, control.Entry] {
	return func(yield func(string, control.Entry) bool) {
		for key, entry := range state.Range(stamp.Prefix) {
			if !yield(key, entry) {
				return
			}
		}
		for key, entry := range state.Range(stored.Prefix) {
			if lease, err := stored.Decode(entry.Value, entry.Generation); err == nil && lease.Dormant() && !yield(key, entry) {
				return
			}
		}
	}
}

func missingTopics(ctx context.Context, cluster *kafka.Client, state *control.State) map[string]bool {
	request, asked := kmsg.NewPtrMetadataRequest(), make(map[string]bool)
	for key := range lasting(state) {
		if topic := stored.TopicOf(key); !asked[topic] {
			request.Topics, asked[topic] = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic}), true
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}
	response, err := request.RequestWith(ctx, cluster.Kafka())
	if err != nil {
		return nil
	}
	missing := make(map[string]bool)
	for _, topic := range response.Topics {
		if topic.Topic != nil && errors.Is(kerr.ErrorForCode(topic.ErrorCode), kerr.UnknownTopicOrPartition) {
			missing[*topic.Topic] = true
		}
	}
	return missing
}
