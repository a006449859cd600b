package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/wake"
)

const (
	// watchInterval is how often all watched and followed topics are described, in one request.
	watchInterval = 2 * time.Second
	// watchPause spaces the requests that errors call for.
	watchPause = 50 * time.Millisecond
)

// Watch is what someone knows of some topics.
type Watch struct {
	// Topics may have ones with nothing but a name, which are known to be missing.
	Topics []Topic
	// Match, if set, watches for other topics too. It must not block.
	Match func(name string) bool
	// Changed is sent while a topic is not the Same as it is known, and when one that matches has come or changed.
	Changed wake.Signal

	// listed is set once Match has seen every topic.
	listed bool
}

// watches is the one goroutine that polls the cluster's metadata.
type watches struct {
	start   sync.Once
	refresh wake.Signal

	mu  sync.Mutex
	all map[*Watch]bool
}

// Watch starts a watch, and gives the function that ends it.
func (c *Client) Watch(w Watch) (stop func()) {
	c.watches.mu.Lock()
	defer c.watches.mu.Unlock()
	c.watches.all[&w] = true
	c.startWatching()
	return func() {
		c.watches.mu.Lock()
		defer c.watches.mu.Unlock()
		delete(c.watches.all, &w)
	}
}

func (c *Client) startWatching() {
	c.watches.start.Do(func() {
		c.running.Go(func() {
			var before map[string]result[Topic]
			for c.watches.refresh.Wait(c.life, watchInterval) {
				began := time.Now()
				before = c.poll(before)
				// With many topics, a fault that lasts must not keep a core busy.
				wake.Pause(c.life, min(max(watchPause, 10*time.Since(began)), watchInterval/4))
			}
		})
	})
}

// poll takes and gives the last answers.
func (c *Client) poll(before map[string]result[Topic]) map[string]result[Topic] {
	names := c.follower.topicNames()
	c.watches.mu.Lock()
	watching := slices.Collect(maps.Keys(c.watches.all))
	c.watches.mu.Unlock()
	for _, w := range watching {
		for _, topic := range w.Topics {
			names = append(names, topic.Name)
		}
		if w.Match != nil {
			names = append(names, everyTopic)
		}
	}
	if len(names) == 0 {
		return nil
	}
	// The broker that is asked may be frozen, and the next request goes to another.
	ctx, cancel := context.WithTimeout(c.life, watchInterval)
	defer cancel()
	found, err := c.descriptions.get(ctx, names...)
	if err != nil {
		c.watches.refresh.Send()
		return before
	}
	c.follower.relocate(found)
	var all, changed []string
	if slices.Contains(names, everyTopic) {
		all = slices.Collect(maps.Keys(found))
		changed = slices.DeleteFunc(slices.Clone(all), func(name string) bool { return found[name].value.Same(before[name].value) })
	}
	for _, w := range watching {
		news := changed
		if !w.listed {
			news, w.listed = all, true
		}
		if w.Match != nil && slices.ContainsFunc(news, w.Match) || slices.ContainsFunc(w.Topics, func(known Topic) bool { return differs(known, found[known.Name]) }) {
			w.Changed.Send()
		}
	}
	return found
}

func differs(known Topic, now result[Topic]) bool {
	switch {
	case now.err == nil:
		return !now.value.Same(known)
	case errors.Is(now.err, kerr.UnknownTopicOrPartition) || !isTransient(now.err):
		return known.Leaders != nil
	}
	return false
}
