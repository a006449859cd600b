// Package fetches edits what consumers fetch from the topics that are registered, or
// filtered. A reply leaves out some offsets, such as transaction markers, aborted records,
// those that a snapshot replaces and those that a filter hides, and the client still moves
// past them.
//
// An Editor is safe for any goroutine. A handler, with its session and its gaps,
// belongs to its connection's loop.
package fetches

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/proxy"
)

// Editor is the interceptor. It belongs at the end of the chain, so that the
// others see the offsets that clients commit.
type Editor struct {
	cluster *kafka.Client
	filters *filters.Book
	source  Source
	topics  atomic.Pointer[topicSet]
	tails   tails
	hidden  hiddenGaps

	mu      sync.Mutex
	byOwner map[string][]setting.Pattern
}

// New returns an editor of no topics.
func New(cluster *kafka.Client, book *filters.Book) *Editor {
	e := &Editor{cluster: cluster, filters: book, source: noSource{}, byOwner: map[string][]setting.Pattern{}}
	e.topics.Store(&topicSet{})
	return e
}

// Register replaces the names or globs of the topics whose fetches are edited for
// an owner. If that changes the whole set, every fetch session starts afresh,
// since the proxy does not know what the broker remembers of it.
func (e *Editor) Register(owner string, topics ...string) {
	patterns := make([]setting.Pattern, len(topics))
	for i, topic := range topics {
		patterns[i] = setting.Pattern(topic)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.byOwner[owner] = patterns
	all := slices.Concat(slices.Collect(maps.Values(e.byOwner))...)
	slices.Sort(all)
	next := &topicSet{names: map[string]bool{}}
	for _, pattern := range slices.Compact(all) {
		if pattern.IsGlob() {
			next.globs = append(next.globs, pattern)
		} else {
			next.names[string(pattern)] = true
		}
	}
	if now := e.topics.Load(); !maps.Equal(now.names, next.names) || !slices.Equal(now.globs, next.globs) {
		e.topics.Store(next)
	}
}

// SetSource has snapshots served for registered topics. Call it before the proxy starts.
func (e *Editor) SetSource(source Source) { e.source = source }

// Wants asks for every Fetch, since any client id may have a filter, and for the rest while it may be edited.
func (e *Editor) Wants(key kmsg.Key) proxy.Interest {
	wanted := false
	switch key {
	case kmsg.Fetch:
		return proxy.Early
	case kmsg.ShareFetch:
		wanted = !e.topics.Load().empty()
	case kmsg.OffsetFetch:
		wanted = !e.topics.Load().empty() || e.filters.HasEntries()
	case kmsg.OffsetCommit:
		wanted = !e.topics.Load().empty() || e.hidden.any()
	case kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat:
		wanted = e.hidden.any()
	default:
	}
	if wanted {
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open begins to follow a connection's fetches.
func (e *Editor) Open(conn *proxy.Conn) proxy.Handler {
	h := &handler{editor: e, conn: conn, reader: e.filters.Open(conn), access: gate.AccessOf(e.cluster, conn), snapshots: e.source.Open(conn)}
	h.onFetchReply = h.dropOutdated
	return h
}

// topicSet is never changed.
type topicSet struct {
	names map[string]bool
	globs []setting.Pattern
}

func (s *topicSet) empty() bool { return len(s.names)+len(s.globs) == 0 }

// has does not allocate. No glob stands for one of Kafka's own topics.
func (s *topicSet) has(name string) bool {
	return s.names[name] || !strings.HasPrefix(name, "__") &&
		slices.ContainsFunc(s.globs, func(glob setting.Pattern) bool { return glob.Match(name) })
}
