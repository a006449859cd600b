package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	spareCoordinatorLinks = 3
	// coordinatorBacklog is how many requests wait on one link before the next is used.
	coordinatorBacklog = 16
	spareIdleTime      = time.Second
)

// coordinators carries the requests to transaction coordinators. Each of those waits for a replicated write, and
// a broker takes one at a time from a connection. So when many jobs start at once, spare links open for a moment.
type coordinators struct {
	// links has the one that is always open first.
	links [1 + spareCoordinatorLinks]*kgo.Client

	mu      sync.Mutex
	waiting [1 + spareCoordinatorLinks]int
}

// Request makes a kmsg.Requestor.
func (c *coordinators) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	link := c.enter()
	defer c.leave(link)
	return c.links[link].Request(ctx, request)
}

func (c *coordinators) enter() (link int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for next := range c.waiting {
		if c.waiting[link] >= coordinatorBacklog && c.waiting[next] < c.waiting[link] {
			link = next
		}
	}
	c.waiting[link]++
	return link
}

func (c *coordinators) leave(link int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting[link]--
}
