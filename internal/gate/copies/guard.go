// Package copies keeps a topic that holds another's records as closed
// as that source, unless the copy has an ACL of its own. Kafka would otherwise open it to all under
// allow.everyone.if.no.acl.found. The broker decides, on the client's own connection.
//
// A Guard is safe for any goroutine. A handler belongs to its connection's loop.
package copies

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/proxy"
)

// Guard is the interceptor. It belongs before those that serve or edit reads.
type Guard struct {
	cluster  *kafka.Client
	control  *control.Log
	filters  *filters.Book
	logger   *zap.Logger
	acls     aclCache
	changed  wake.Signal
	revision atomic.Pointer[revision]

	mu      sync.Mutex
	byOwner map[string][]Copy
	// records were read from recordedAt. They are replaced, never changed.
	records    records
	recordedAt *control.State
	// unsecured is set while the cluster is known to have no authorizer.
	unsecured bool
	// topics and matches are from the last refresh.
	topics  map[string]kafka.Topic
	matches map[setting.Pattern][]string
}

// revision is the lineage that is in force.
type revision struct {
	*lineage
	enforced bool
	// current ends when there is another revision.
	current context.Context
	end     context.CancelFunc
}

// New does no I/O.
func New(cluster *kafka.Client, log *control.Log, book *filters.Book, logger *zap.Logger) *Guard {
	g := &Guard{cluster: cluster, control: log, filters: book, logger: logger, acls: aclCache{cluster: cluster}, changed: wake.New(), byOwner: map[string][]Copy{}}
	g.update(func() { g.records, g.recordedAt = records{}, log.State() })
	log.OnChange(func(change control.Change) {
		if change.Touches(storedRecords().Prefix) {
			read := readRecords(change.State, logger)
			g.update(func() { g.records, g.recordedAt = read, change.State })
		} else if !change.Proxies {
			return
		}
		g.changed.Send()
	})
	return g
}

// Register replaces the copies that an owner defines. They are in force when it returns.
func (g *Guard) Register(owner string, copies []Copy) {
	g.update(func() { g.byOwner[owner] = copies })
	g.changed.Send()
}

// defined needs mu.
func (g *Guard) defined() []Copy { return slices.Concat(slices.Collect(maps.Values(g.byOwner))...) }

// update makes a change under mu, and puts a new revision in force if that differs.
func (g *Guard) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	next := &revision{lineage: newLineage(append(g.defined(), g.records.copies(g.topics)...))}
	next.enforced = !g.unsecured && !next.empty()
	for _, glob := range next.sourceGlobs() {
		if names, listed := g.matches[glob]; listed {
			next.matches[glob] = names
		}
	}
	before := g.revision.Load()
	if before != nil && before.enforced == next.enforced && reflect.DeepEqual(before.lineage, next.lineage) {
		return
	}
	g.filters.SetSources(next.overlappingSources)
	next.current, next.end = context.WithCancel(context.Background())
	if g.revision.Store(next); before != nil {
		before.end()
	}
}

// Wants asks for what reads a topic or moves a group in it, while there are copies on a cluster with ACLs.
// It always wants a ShareFetch, since any client may name a filter, and one cannot be filtered.
func (g *Guard) Wants(key kmsg.Key) proxy.Interest {
	switch key {
	case kmsg.ShareFetch:
		return proxy.Whole
	case kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.OffsetDelete:
		if g.revision.Load().enforced {
			return proxy.Whole
		}
	default:
	}
	return proxy.Ignore
}

// Open begins to check a connection's reads.
func (g *Guard) Open(conn *proxy.Conn) proxy.Handler {
	return &handler{reader: g.filters.Open(conn), rights: rights{guard: g, conn: conn, access: gate.AccessOf(g.cluster, conn)}}
}
