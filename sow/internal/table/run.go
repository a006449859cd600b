package table

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
)

const (
	inspectInterval = 5 * time.Second
	inspectTimeout  = 15 * time.Second
	minSilence      = time.Minute
	// epochDoubt is ample for a broker that has thawed to catch up with the metadata.
	epochDoubt = 5 * time.Second
)

var errUnmade = errors.New("its topic does not exist yet; the maintainer creates it, on a proxy that has the jobs role")

// layout is what following a topic depends on.
type layout struct {
	kafka.Topic
	// silence is how long a reader may be cut off before compaction may have
	// removed a tombstone that it has not seen.
	silence time.Duration
}

// compare is for two layouts of one topic, whose partitions and epochs only grow.
func (l layout) compare(to layout) (older, same bool) {
	if len(l.Leaders) < len(to.Leaders) {
		return true, false
	}
	same = l.silence == to.silence && slices.Equal(l.Leaders, to.Leaders)
	for partition := range int32(len(to.Leaders)) {
		gain := l.LeaderEpoch(partition) - to.LeaderEpoch(partition)
		older, same = older || gain < 0, same && gain == 0
	}
	return older, same
}

// Run indexes the topic until ctx ends, and then lets the rows go. If ctx ends
// with the cause ErrRebuilt, so do the feeds.
func (t *Table) Run(ctx context.Context) {
	var background sync.WaitGroup
	background.Go(func() {
		t.barrier.run(ctx, func(ctx context.Context) error { return t.catchUp(ctx, t.config.AwaitMaintainer) })
	})
	// A client of its own, since fetches to one broker wait in line.
	if client, err := t.config.Cluster.NewKafka(); err != nil {
		t.report(supervisor, Blocked, err)
	} else {
		t.supervise(ctx, client)
		client.Close()
	}
	background.Wait()
	cause := ErrDropped
	if errors.Is(context.Cause(ctx), ErrRebuilt) {
		cause = ErrRebuilt
	}
	t.obstacles.set(supervisor, Stopped, cause)
	t.discard(cause)
}

// supervise looks at the topic now and then, and starts and stops its followers.
func (t *Table) supervise(ctx context.Context, client *kgo.Client) {
	var following *followers
	defer func() { following.stop() }()
	for ctx.Err() == nil {
		found, err := t.inspect(ctx, func(topic kafka.Topic) {
			if following != nil && following.layout.ID == topic.ID {
				following = t.refollow(ctx, client, following, layout{topic, following.layout.silence})
			}
		})
		_, unfit := errors.AsType[unfitError](err)
		switch {
		case ctx.Err() != nil:
		case unfit:
			following = following.stop()
			t.report(supervisor, Blocked, err)
			t.reload(err)
		case errors.Is(err, errUnmade):
			following = following.stop()
			t.obstacles.set(supervisor, Loading, err) // not worth a warning: every table begins so
			t.reload(err)
		case err != nil:
			t.report(supervisor, Loading, err)
		default:
			t.obstacles.clear(supervisor)
			following = t.refollow(ctx, client, following, found)
		}
		interval := inspectInterval
		if err != nil {
			interval = time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		case <-t.nudges:
			wake.Pause(ctx, retryInterval/10)
		case <-following.failed():
			cause := context.Cause(following.ctx)
			following = following.stop()
			t.recoverFrom(ctx, cause)
		}
	}
}

func (t *Table) refollow(ctx context.Context, client *kgo.Client, following *followers, found layout) *followers {
	r := t.replica.Load()
	if r == nil || r.topicID != found.ID {
		following = following.stop()
		t.reload(errors.New("its topic was made again"))
		r = &replica{Index: index.New(t.config.Budget, t.limit.Load()), id: rand.Text(), topicID: found.ID}
		r.life, r.drop = context.WithCancelCause(ctx)
		t.obstacles.clear(rounds)
		t.replica.Store(r)
	}
	r.SetLimit(t.limit.Load())
	r.Grow(len(found.Leaders))
	// Followers that have failed stay, until the supervisor has seen why.
	if following != nil && (following.ctx.Err() != nil || !following.yieldTo(found, time.Now())) {
		return following
	}
	following.stop()
	return t.follow(ctx, client, r, found)
}

// recoverFrom drops an index that can go no further. After a full one it waits
// until there is more room.
func (t *Table) recoverFrom(ctx context.Context, cause error) {
	if ctx.Err() != nil {
		return
	}
	r, budget := t.replica.Load(), t.config.Budget
	var hasRoom func() bool
	switch _, reached := r.Size(); {
	case errors.Is(cause, index.ErrFull):
		limit := r.Limit()
		cause = fmt.Errorf("its rows need more than max_memory_bytes (%d); raise the table's limit", limit)
		hasRoom = func() bool { return t.limit.Load() > limit }
	case errors.Is(cause, index.ErrOverBudget):
		limit := budget.Limit()
		cause = fmt.Errorf("the rows of all tables need more than sow_limits.max_memory_bytes (%d); raise it and reload, or drop a table", limit)
		// The margin keeps a table that will never fit from loading over and over.
		hasRoom = func() bool { return budget.Limit() > limit || budget.Limit()-budget.Used() > reached+reached/4 }
	default:
		t.config.Logger.Warn("loading a table afresh", zap.Error(cause))
		t.reload(cause)
		wake.Pause(ctx, retryInterval)
		return
	}
	cause = unfitError{fmt.Errorf("%w: %w", ErrStopped, cause)}
	t.report(supervisor, Stopped, cause)
	t.discard(cause)
	for !hasRoom() && ctx.Err() == nil {
		t.nudges.Wait(ctx, time.Second)
	}
	t.obstacles.clear(supervisor)
}

func (t *Table) reload(cause error) { t.discard(fmt.Errorf("%w: %w", errReloaded, cause)) }

func (t *Table) discard(cause error) {
	if r := t.replica.Swap(nil); r != nil {
		r.drop(cause)
		r.Close(cause)
	}
}

// inspect shows described the leaders at once, and again at each nudge while it
// waits for the settings: the broker that it asked may be the one that has failed.
func (t *Table) inspect(ctx context.Context, described func(kafka.Topic)) (found layout, err error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	if found.Topic, err = t.describe(ctx); err != nil {
		return layout{}, err
	}
	var silence time.Duration
	read := make(chan error, 1)
	go func() {
		var err error
		silence, err = t.readSettings(ctx)
		read <- err
	}()
	for {
		described(found.Topic)
		select {
		case err := <-read:
			found.silence = silence
			return found, err
		case <-t.nudges:
			wake.Pause(ctx, retryInterval/10)
		}
		if now, err := t.describe(ctx); err == nil && now.ID == found.ID {
			found.Topic = now
		}
	}
}

// readSettings refuses a topic that cannot be a table, and gives the layout's silence.
func (t *Table) readSettings(ctx context.Context) (time.Duration, error) {
	configs, err := t.config.Cluster.Configs(ctx, t.config.Name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return 0, unfitError{errors.New("the proxy's identity lacks DescribeConfigs on its topic; see penstock check --connect")}
	} else if err != nil {
		return 0, err
	}
	if policy := configs["cleanup.policy"]; !strings.Contains(policy, "compact") {
		return 0, unfitError{fmt.Errorf("its topic is not compacted (cleanup.policy is %q); set cleanup.policy=compact, or make a table of another name with this topic as its source", policy)}
	}
	retention, _ := strconv.ParseInt(configs["delete.retention.ms"], 10, 40) // saturates; 0 if it is absent
	return max(time.Duration(retention)*time.Millisecond, minSilence), nil
}

func (t *Table) describe(ctx context.Context) (kafka.Topic, error) {
	topic, err := t.config.Cluster.Describe(ctx, t.config.Name)
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		err = unfitError{errors.New("the proxy's identity lacks Read on its topic; see penstock check --connect")}
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
	case t.config.AwaitMaintainer == nil:
		err = unfitError{errors.New("its topic does not exist; create it with cleanup.policy=compact, or give the table a source")}
	default:
		err = errUnmade
	}
	return topic, err
}
