package maintain

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"penstock/internal/kafka"
	"penstock/sow/internal/define"
)

// admits keeps a glob from the topics of a table that was dropped, whose old rows
// and tombstones would otherwise be taken for new records.
func (m *Maintainer) admits(ctx context.Context, topics []kafka.Topic) ([]kafka.Topic, error) {
	topics = slices.DeleteFunc(topics, func(topic kafka.Topic) bool { return !m.Table.Reads(topic.Name) })
	before := *cmp.Or(m.dropped.Load(), new(map[[16]byte]bool))
	known := make(map[[16]byte]bool, len(topics))
	var unknown []kafka.Topic
	var jobs []string
	for _, topic := range topics {
		left, found := before[topic.ID]
		if known[topic.ID] = left; !found {
			unknown, jobs = append(unknown, topic), append(jobs, define.JobOf(strings.TrimSuffix(topic.Name, define.ErrorsSuffix)))
		}
	}
	if jobs != nil {
		stored, err := m.Jobs.ProgressOfEach(ctx, jobs)
		if err != nil {
			return nil, err
		}
		for i, topic := range unknown {
			known[topic.ID] = stored[i].Wrote(topic) || strings.HasSuffix(topic.Name, define.ErrorsSuffix) && stored[i].Format != 0
		}
	}
	m.dropped.Store(&known)
	return slices.DeleteFunc(topics, func(topic kafka.Topic) bool { return known[topic.ID] }), nil
}
