// Package control is the log through which proxies agree: a replicated map that
// is changed by conditional commands, and the list of live proxies. It knows no
// feature.
//
// Every method of Log is safe for any goroutine. Self, State and Submit never
// wait, and may be called on an event loop.
package control

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control/internal/replay"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
)

type (
	// State is an immutable view of the entries and the live proxies. Entries do
	// not vanish with their writer: an owner puts its ProxyID in the value.
	State = replay.State
	// Entry is a value and its generation. An absent key has generation 0.
	Entry = replay.Entry
	// Proxy is a live member.
	Proxy = replay.Proxy
	// ProxyID names one incarnation of a proxy. Once gone, it never comes back.
	ProxyID = replay.ProxyID
	// Scope is the names that one policy governs.
	Scope = replay.Scope
	// Kind is the way in which a policy governs a name.
	Kind = replay.Kind
)

// DefaultHeartbeatTimeout is how long a dead proxy keeps what it held.
const DefaultHeartbeatTimeout = 10 * time.Second

// clientID keeps the log clear of a quota on the proxy's other work.
const clientID = "penstock-control"

// firstReadWait is the longest that a new proxy holds group requests for the
// policies that the log may have.
const firstReadWait = 3 * time.Second

// Config holds what does not change at a reload.
type Config struct {
	Cluster          *kafka.Client
	HeartbeatTimeout time.Duration
	// Address tells people which proxy this is.
	Address string
	// Admin is the URL of its HTTP side, if that is known.
	Admin    string
	RunsJobs bool
	// TransientPrefixes are the prefixes of the keys that mean nothing in another log, such as those whose
	// values hold generations. All other entries are written back if the topic is lost.
	TransientPrefixes []string
	// EditFetches, if set, is told the owned and edited topics of this proxy's policy and of its peers'.
	EditFetches func(topics []string)
	// LackFilters, if set, is told the topics on which a peer has a filter that this proxy lacks.
	LackFilters func(topics []setting.Pattern)
	Logger      *zap.Logger
	Metrics     prometheus.Registerer
}

// Log is one proxy's connection to the control log.
type Log struct {
	config  Config
	name    string
	logger  *zap.Logger
	metrics metrics
	// snapshotEvery is the least number of records between two snapshots.
	snapshotEvery int64

	state      atomic.Pointer[State]
	membership atomic.Pointer[membership]
	rollout    atomic.Pointer[rollout]

	// unread lasts until the first try at reading the log has ended.
	unread    context.Context
	endUnread context.CancelFunc

	wakeReader, wakeMember wake.Signal
	outbox                 chan outgoing

	// notifying keeps changes, and the calls that report them, in one order. It is
	// taken before mu.
	notifying sync.Mutex
	announced ProxyID // empty while Self is false

	mu            sync.Mutex
	policy        Policy // follows from the next three
	configured    Policy
	runtimeOwners map[string]bool
	editors       int
	holds         []string // sorted
	session       *session // nil while the log is not loaded
	me            *incarnation
	joinAfter     time.Time
	silent        map[ProxyID]bool
	readErr       error
	writeErr      error
	settingsErr   error
	listeners     []*func(Change)
	changed       chan struct{}
	reported      *State // the latest state whose Change has been delivered
	advanced      chan struct{}
}

// session is the log as loaded from one topic without a gap.
type session struct {
	topic  kafka.Topic
	client *kafka.Client
	// writable means that the topic's settings were checked.
	writable bool
	// start is the first offset, and covered that of the latest whole snapshot.
	start, covered int64
}

// stored gives the form in which a record is written to this session's topic.
func (s *session) stored(record replay.Record) *kgo.Record {
	record.Log = logID(s.topic)
	return &kgo.Record{Topic: s.topic.Name, Value: record.Encode()}
}

// logID is empty on a cluster whose topics have no ids.
func logID(topic kafka.Topic) string {
	if topic.ID == [16]byte{} {
		return ""
	}
	return topic.HexID()
}

// New does no I/O.
func New(config Config) *Log {
	if config.HeartbeatTimeout <= 0 {
		config.HeartbeatTimeout = DefaultHeartbeatTimeout
	}
	if config.Logger == nil {
		config.Logger = zap.NewNop()
	}
	l := &Log{
		config: config, name: config.Cluster.Name("control"), logger: config.Logger, snapshotEvery: 4096,
		wakeReader: wake.New(), wakeMember: wake.New(), outbox: make(chan outgoing, maxPending),
		changed: make(chan struct{}), advanced: make(chan struct{}), reported: &State{}, runtimeOwners: map[string]bool{},
	}
	l.unread, l.endUnread = context.WithCancel(context.Background())
	l.state.Store(l.reported)
	l.rollout.Store(&rollout{})
	l.metrics = newMetrics(l)
	return l
}

// Needs lists the rights that a member's identity must have.
func Needs(c *kafka.Client) []kafka.ACL {
	name := c.Name("control")
	return append(kafka.OwnedTopicACLs(name), kafka.TopicACLs(name, kmsg.ACLOperationDelete)...)
}

// RunsJobs reports whether this proxy offers to own jobs.
func (l *Log) RunsJobs() bool { return l.config.RunsJobs }

// Run follows the log until ctx ends, and then leaves it, which frees all that
// this proxy holds at once. End it after the features have handed over.
func (l *Log) Run(ctx context.Context) error {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer time.AfterFunc(firstReadWait, l.endUnread).Stop()
	var workers sync.WaitGroup
	workers.Go(func() { (&reader{log: l}).run(background) })
	workers.Go(func() { l.write(background) })
	workers.Go(func() { l.compact(ctx) })
	workers.Go(func() { l.enforceSettings(ctx) })
	l.runMember(ctx)
	l.leave()
	stop()
	workers.Wait()
	return nil
}

// FirstRead ends once the first try at reading the log has, whatever came of it.
func (l *Log) FirstRead() context.Context { return l.unread }

// State is the latest state that this proxy has read. It is never nil.
func (l *Log) State() *State { return l.state.Load() }
