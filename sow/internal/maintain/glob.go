package maintain

import (
	"context"
	"slices"
	"strings"
	"sync"

	"penstock/internal/kafka"
	"penstock/sow/internal/define"
)

// droppedTopics remembers, by id, which topics a table has left behind.
type droppedTopics struct {
	mu    sync.Mutex
	known map[[16]byte]bool // replaced whole, never changed
}

// admits keeps a glob from the topics of a table that was dropped, whose old rows
// and tombstones would otherwise be taken for new records.
func (m *Maintainer) admits(ctx context.Context, topics []kafka.Topic) ([]kafka.Topic, error) {
	topics = slices.DeleteFunc(topics, func(topic kafka.Topic) bool { return !m.Table.Reads(topic.Name) })
	l := &m.dropped
	l.mu.Lock()
	before := l.known
	l.mu.Unlock()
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
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known = known
	return slices.DeleteFunc(topics, func(topic kafka.Topic) bool { return known[topic.ID] }), nil
}
