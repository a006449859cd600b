package table

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
	"penstock/wire/records"
)

const (
	// settingsInterval is how often the settings of all tables' topics are read.
	settingsInterval = 10 * time.Second
	inspectTimeout   = 15 * time.Second
)

var errUnmade = errors.New("its topic does not exist yet; the maintainer creates it, on a proxy that has the jobs role")

// Run indexes the topic until ctx ends, and then lets the rows go. If ctx ends
// with the cause ErrRebuilt, so do the feeds.
func (t *Table) Run(ctx context.Context) {
	var background sync.WaitGroup
	background.Go(func() {
		t.barrier.run(ctx, func(ctx context.Context) error { return t.catchUp(ctx, t.config.AwaitMaintainer) })
	})
	t.supervise(ctx)
	background.Wait()
	cause := ErrDropped
	if errors.Is(context.Cause(ctx), ErrRebuilt) {
		cause = ErrRebuilt
	}
	t.obstacles.set(supervisor, Stopped, cause)
	t.discard(cause)
}

// supervise looks at the topic when it changes, and starts and stops following it.
func (t *Table) supervise(ctx context.Context) {
	var following *following
	defer func() { following.stop() }()
	for ctx.Err() == nil {
		found, err := t.inspect(ctx)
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
			following = t.refollow(ctx, following, found)
		}
		interval := settingsInterval
		if err != nil {
			interval = time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(time.Now().Truncate(interval).Add(interval))): // all tables at once, to share a request
		case <-t.nudges:
			wake.Pause(ctx, retryInterval/10)
		case <-following.failed():
			cause := context.Cause(following.ctx)
			following = following.stop()
			t.recoverFrom(ctx, cause)
		}
	}
}

func (t *Table) refollow(ctx context.Context, following *following, found kafka.Topic) *following {
	r := t.replica.Load()
	if r == nil || r.topicID != found.ID {
		following = following.stop()
		t.reload(errors.New("its topic was made again"))
		newIndex := index.New
		if t.config.AwaitMaintainer == nil {
			newIndex = index.NewInPlace
		}
		r = &replica{Index: newIndex(t.config.Budget, t.limit.Load()), id: rand.Text(), topicID: found.ID}
		r.life, r.drop = context.WithCancelCause(ctx)
		t.obstacles.clear(rounds)
		t.replica.Store(r)
	}
	r.SetLimit(t.limit.Load())
	r.Grow(len(found.Leaders))
	// One that has failed stays, until the supervisor has seen why.
	if following != nil && (following.ctx.Err() != nil || len(found.Leaders) <= len(following.topic.Leaders)) {
		return following
	}
	following.stop()
	return t.follow(ctx, r, found)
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
	case errors.Is(cause, records.ErrTooLarge):
		_, limit := t.config.Cluster.ReadBudget()
		hasRoom = func() bool {
			_, now := t.config.Cluster.ReadBudget()
			return now > limit
		}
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

func (t *Table) inspect(ctx context.Context) (kafka.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	found, err := t.describe(ctx)
	if err == nil {
		err = t.readSettings(ctx)
	}
	return found, err
}

// readSettings refuses a topic that cannot be a table.
func (t *Table) readSettings(ctx context.Context) error {
	configs, err := t.config.Cluster.Configs(ctx, t.config.Name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return unfitError{errors.New("the proxy's identity lacks DescribeConfigs on its topic; see penstock check --connect")}
	} else if err != nil {
		return err
	}
	if policy := configs["cleanup.policy"]; !strings.Contains(policy, "compact") {
		return unfitError{fmt.Errorf("its topic is not compacted (cleanup.policy is %q); set cleanup.policy=compact, or make a table of another name with this topic as its source", policy)}
	}
	retention, _ := strconv.ParseInt(configs["delete.retention.ms"], 10, 40) // saturates; 0 if it is absent
	t.silence.Store(int64(max(time.Duration(retention)*time.Millisecond, kafka.MinSilence)))
	return nil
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
