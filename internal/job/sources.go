package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/kafka"
)

// maxSourceTopics bounds the progress, which every checkpoint carries.
const maxSourceTopics = 1000

// Sources lists the topics that a job reads at present: once each, in the order
// of spec.Sources, and by name within a glob. The job need not be configured.
func (r *Runner) Sources(ctx context.Context, spec Spec) ([]kafka.Topic, error) {
	var topics []kafka.Topic
	seen := map[string]bool{}
	for _, source := range spec.Sources {
		found, err := r.find(ctx, spec, source)
		if err != nil {
			return nil, err
		}
		for _, topic := range found {
			if !seen[topic.Name] {
				topics, seen[topic.Name] = append(topics, topic), true
			}
		}
	}
	return topics, nil
}

func (r *Runner) find(ctx context.Context, spec Spec, source Source) ([]kafka.Topic, error) {
	if !source.isGlob() {
		return r.cluster.DescribeEach(ctx, string(source.Topic))
	}
	topics, err := r.cluster.List(ctx, func(name string) bool { return r.matches(spec, source, name) })
	if err == nil && spec.Admits != nil {
		topics, err = spec.Admits(ctx, topics)
	}
	if len(topics) > maxSourceTopics {
		return nil, fmt.Errorf("%s matches %d topics, and a job reads at most %d; use a narrower glob", source.Topic, len(topics), maxSourceTopics)
	}
	slices.SortFunc(topics, func(a, b kafka.Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics, err
}

func (r *Runner) matches(spec Spec, source Source, topic string) bool {
	return source.isGlob() && source.Topic.Match(topic) && topic != spec.Output && !r.cluster.Owns(topic) && !r.cluster.Internal(topic)
}

func (r *Runner) describe(ctx context.Context, spec Spec) (sources, outputs []kafka.Topic, err error) {
	if sources, err = r.Sources(ctx, spec); err == nil {
		outputs, err = r.cluster.DescribeEach(ctx, append([]string{spec.Output}, spec.OtherOutputs...)...)
	}
	return sources, outputs, err
}

// EnsureSource creates a missing source, unless a configured job has read a topic
// of that name. Then someone has deleted it, perhaps to make it again in another shape.
func (r *Runner) EnsureSource(ctx context.Context, name string) (kafka.Topic, error) {
	topic, err := r.cluster.Describe(ctx, name)
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return topic, err
	}
	jobs := slices.Collect(maps.Keys(r.configured()))
	if _, err := r.progress.catchUp(ctx, kafka.HighWatermark, jobs...); err != nil {
		return topic, err
	}
	if r.progress.hasRead(jobs, name) {
		return topic, &DeletedSourceError{name}
	}
	return r.cluster.EnsureSource(ctx, name)
}

// DeletedSourceError means that a job waits for its source to be made again.
type DeletedSourceError struct{ Topic string }

func (e *DeletedSourceError) Error() string {
	return fmt.Sprintf("the source %s was deleted; create it again, and it is read from its beginning", e.Topic)
}

// end is where a topic ends for the job. What a job has written lies below the
// high watermark, though a transaction's marker may trail that of its progress.
func (s Spec) end(topic string) kafka.OffsetSpec {
	if topic == s.Output || slices.ContainsFunc(s.Sources, func(source Source) bool { return source.Job != "" && string(source.Topic) == topic }) {
		return kafka.HighWatermark
	}
	return kafka.LastStable
}

// ends gives those of the job's sources.
func (r *Runner) ends(ctx context.Context, spec Spec, sources []kafka.Topic) ([][]int64, error) {
	ends, err := r.cluster.OffsetsOfEach(ctx, sources, kafka.LastStable)
	for i, source := range sources {
		if err == nil && spec.end(source.Name) == kafka.HighWatermark {
			ends[i], err = r.cluster.Offsets(ctx, source, kafka.HighWatermark)
		}
	}
	return ends, err
}
