package kafka

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestSpareCoordinatorLinksAreOnlyForABacklog(t *testing.T) {
	var c coordinators
	for range coordinatorBacklog {
		if link := c.enter(); link != 0 {
			t.Fatalf("the spare link %d was used with %v waiting", link, c.waiting)
		}
	}
	for range 2*len(c.links)*coordinatorBacklog - coordinatorBacklog {
		c.enter()
	}
	for _, waiting := range c.waiting {
		if waiting != 2*coordinatorBacklog {
			t.Fatalf("a backlog is spread as %v", c.waiting)
		}
	}
	for range coordinatorBacklog + 1 {
		c.leave(0)
	}
	if link := c.enter(); link != 0 {
		t.Fatalf("the spare link %d was used with %v waiting", link, c.waiting)
	}
}

func TestASpareCoordinatorLinkIsMadeAtItsFirstUseAndNotAfterClose(t *testing.T) {
	client, err := New(Config{Brokers: []string{"127.0.0.1:1"}}) // never dialled
	if err != nil {
		t.Fatal(err)
	}
	c := &client.coordinators
	if c.links[1] != nil {
		t.Error("a spare link was made in advance")
	}
	first, err := c.open(1)
	if again, _ := c.open(1); err != nil || first == nil || again != first {
		t.Errorf("got %p and then %p, with %v", first, again, err)
	}
	client.Close()
	if _, err := c.open(2); !errors.Is(err, kgo.ErrClientClosed) {
		t.Errorf("after Close, got %v", err)
	}
}
