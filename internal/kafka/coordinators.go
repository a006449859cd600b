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
	client *Client

	mu sync.Mutex
	// links has the one that is always open first. A spare is nil until it is first needed.
	links   [1 + spareCoordinatorLinks]*kgo.Client
	waiting [1 + spareCoordinatorLinks]int
}

// Request makes a kmsg.Requestor.
func (c *coordinators) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	link := c.enter()
	defer c.leave(link)
	client, err := c.open(link)
	if err != nil {
		return nil, err
	}
	return client.Request(ctx, request)
}

func (c *coordinators) open(link int) (_ *kgo.Client, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client.life.Err() != nil {
		return nil, kgo.ErrClientClosed
	}
	if c.links[link] == nil {
		c.links[link], err = c.client.NewLeanKafka(explicitTransactions(), kgo.ConnIdleTimeout(spareIdleTime))
	}
	return c.links[link], err
}

// close comes after the client's life has ended, so no link opens later.
func (c *coordinators) close() {
	c.mu.Lock()
	links := c.links
	c.mu.Unlock()
	for _, client := range links {
		if client != nil {
			client.Close()
		}
	}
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
