package maintain

import (
	"context"
	"strings"
	"sync"

	"penstock/internal/kafka"
	"penstock/sow/internal/define"
)

const maxKnownTopics = 4096

// leftovers remembers, by id, which topics a table has left behind.
type leftovers struct {
	mu    sync.Mutex
	known map[[16]byte]bool
}

// admits keeps a glob from the topics of a table that was dropped, whose old rows
// and tombstones would otherwise be taken for news.
func (m *Maintainer) admits(ctx context.Context, topic kafka.Topic) (bool, error) {
	if !m.Reads(topic.Name) {
		return false, nil
	}
	l := &m.leftovers
	l.mu.Lock()
	left, known := l.known[topic.ID]
	l.mu.Unlock()
	if known {
		return !left, nil
	}
	name, isErrors := strings.CutSuffix(topic.Name, define.ErrorsSuffix)
	progress, err := m.Jobs.Progress(ctx, (&define.Table{Name: name}).Job())
	if err != nil {
		return false, err
	}
	left = progress.Wrote(topic) || isErrors && progress.Format != 0
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.known == nil || len(l.known) >= maxKnownTopics {
		l.known = map[[16]byte]bool{}
	}
	l.known[topic.ID] = left
	return !left, nil
}
