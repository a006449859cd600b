package job

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"penstock/internal/kafka"
)

const (
	// maxSourceTopics bounds the progress, which every transaction carries.
	maxSourceTopics = 1000
	maxOpenRequests = 16
)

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
	if !source.Topic.IsGlob() {
		topic, err := r.cluster.Describe(ctx, string(source.Topic))
		return []kafka.Topic{topic}, err
	}
	listed, err := r.cluster.List(ctx, func(name string) bool { return source.Topic.Match(name) && !r.reserved(spec, name) })
	if err != nil {
		return nil, err
	}
	var topics []kafka.Topic
	for _, topic := range listed {
		admitted := true
		if spec.Admits != nil {
			if admitted, err = spec.Admits(ctx, topic); err != nil {
				return nil, err
			}
		}
		if admitted {
			topics = append(topics, topic)
		}
	}
	if len(topics) > maxSourceTopics {
		return nil, fmt.Errorf("%s matches %d topics, and a job reads at most %d; use a narrower glob", source.Topic, len(topics), maxSourceTopics)
	}
	slices.SortFunc(topics, func(a, b kafka.Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics, nil
}

func (r *Runner) reserved(spec Spec, topic string) bool {
	return topic == spec.Output || r.cluster.Owns(topic) || r.cluster.Internal(topic)
}

func (r *Runner) describe(ctx context.Context, spec Spec) (sources []kafka.Topic, output kafka.Topic, err error) {
	if sources, err = r.Sources(ctx, spec); err == nil {
		output, err = r.cluster.Describe(ctx, spec.Output)
	}
	return sources, output, err
}

func sameTopic(a, b kafka.Topic) bool {
	return a.Name == b.Name && a.ID == b.ID && len(a.Leaders) == len(b.Leaders)
}

// end is where a topic ends for the job. What a job has committed lies below the
// high watermark, though the topic's marker may trail that of its progress.
func (s Spec) end(topic string) kafka.Position {
	if topic == s.Output || slices.ContainsFunc(s.Sources, func(source Source) bool { return source.Job != "" && string(source.Topic) == topic }) {
		return kafka.HighWatermark
	}
	return kafka.LastStable
}

func everywhere(position kafka.Position) func(string) kafka.Position {
	return func(string) kafka.Position { return position }
}

// offsets gives a landmark in each partition of each topic.
func (r *Runner) offsets(ctx context.Context, topics []kafka.Topic, at func(topic string) kafka.Position) ([][]int64, error) {
	return askEach(ctx, len(topics), func(ctx context.Context, i int) ([]int64, error) {
		return r.cluster.Offsets(ctx, topics[i], at(topics[i].Name))
	})
}

func askEach(ctx context.Context, topics int, ask func(ctx context.Context, topic int) ([]int64, error)) ([][]int64, error) {
	found := make([][]int64, topics)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxOpenRequests)
	for i := range topics {
		group.Go(func() (err error) {
			found[i], err = ask(ctx, i)
			return err
		})
	}
	return found, group.Wait()
}
