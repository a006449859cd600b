package kafka

import "testing"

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
