package lease

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/wake"
	"penstock/policy/lease/internal/stamp"
)

const (
	sweepInterval = 5 * time.Minute
	// maxSweptKeys keeps a sweep's commands below the control log's limit.
	maxSweptKeys = 256
)

// sweepStamps deletes the records of deleted topics, until ctx ends.
func (m *Manager) sweepStamps(ctx context.Context) {
	var orphans map[string]int64
	for wake.Pause(ctx, sweepInterval) {
		orphans = m.sweep(ctx, orphans)
	}
}

// sweep returns the records whose topics are missing, with their positions. It
// deletes those that were so last time too: a broker may not yet know a new topic.
func (m *Manager) sweep(ctx context.Context, before map[string]int64) map[string]int64 {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	v, ok := m.view()
	if !ok {
		return nil
	}
	missing := m.missingTopics(ctx, v)
	orphans := make(map[string]int64)
	var command control.Command
	flush := func() {
		if len(command.Delete) > 0 {
			_, _ = m.log.Apply(ctx, command) // the next sweep finds whatever is left
		}
		command = control.Command{}
	}
	for key, entry := range v.state.Range(stamp.Prefix) {
		if !missing[stamp.Topic(key)] {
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

func (m *Manager) missingTopics(ctx context.Context, v view) map[string]bool {
	request, last := kmsg.NewPtrMetadataRequest(), ""
	for key := range v.state.Range(stamp.Prefix) {
		if topic := stamp.Topic(key); topic != last {
			request.Topics, last = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic}), topic
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}
	response, err := request.RequestWith(ctx, m.cluster.Kafka())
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
