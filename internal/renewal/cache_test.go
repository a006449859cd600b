package renewal

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// counter issues 1, 2, 3 and so on, each for an hour, after a delay.
type counter struct {
	Cache[string, int]
	calls atomic.Int64
	delay time.Duration
	err   error
}

func newCounter(t *testing.T) *counter {
	c := &counter{delay: time.Second}
	var running sync.WaitGroup
	c.Spawn, c.limit = func(work func(context.Context)) { running.Go(func() { work(t.Context()) }) }, 100
	t.Cleanup(running.Wait)
	return c
}

func (c *counter) next(ctx context.Context, key string) (int, error) {
	return c.Get(ctx, key, func(ctx context.Context) (int, Term, error) {
		n := int(c.calls.Add(1))
		select {
		case <-time.After(c.delay):
			return n, Lasting(time.Hour), c.err
		case <-ctx.Done():
			return 0, Term{}, ctx.Err()
		}
	})
}

func (c *counter) expect(t *testing.T, want int) {
	t.Helper()
	if got, err := c.next(t.Context(), "ann"); got != want || err != nil {
		t.Errorf("got %d and %v, want %d", got, err, want)
	}
}

// In a bubble, waiting moves a fake clock.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestManyLoginsShareACredentialUntilHalfItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t)
		var logins sync.WaitGroup
		for range 1000 {
			logins.Go(func() { c.expect(t, 1) })
		}
		logins.Wait()
		pass(29 * time.Minute)
		c.expect(t, 1)
		pass(2 * time.Minute)
		c.expect(t, 2)
	})
}

func TestAClientThatLeavesDoesNotFailTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := c.next(ctx, "ann"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		c.expect(t, 1)
	})
}

func TestTheOldCredentialServesWhileNoNewOneCanBeHad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t)
		c.expect(t, 1)
		pass(40 * time.Minute)
		c.delay = time.Hour
		began := time.Now()
		c.expect(t, 1)
		c.expect(t, 1)
		if waited := time.Since(began); waited > renewalWait {
			t.Errorf("two logins waited %v", waited)
		}
		pass(6 * time.Minute)
		c.delay, c.err = 0, errors.New("down")
		for range 10 {
			if _, err := c.next(t.Context(), "ann"); !errors.Is(err, c.err) {
				t.Errorf("near the end of the credential's life, got %v", err)
			}
		}
		pass(2 * failureLifetime)
		c.err = nil
		c.expect(t, 4) // so the ten made one attempt
	})
}

func TestARejectedCredentialIsReplacedUnlessItIsNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t)
		c.expect(t, 1)
		Forget(&c.Cache, "ann", 1)
		c.expect(t, 1)
		pass(time.Minute)
		Forget(&c.Cache, "ann", 1)
		c.expect(t, 2)
		pass(time.Minute)
		Forget(&c.Cache, "ann", 1)
		c.expect(t, 2)
	})
}

func TestTheCacheKeepsItsBoundAndDropsWhatHasLapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t)
		fill := func(prefix string, count int) {
			for n := range count {
				if _, err := c.next(t.Context(), prefix+strconv.Itoa(n)); err != nil || len(c.entries) > c.limit {
					t.Fatalf("%d entries, and %v", len(c.entries), err)
				}
			}
		}
		fill("early", 10*c.limit)
		pass(2 * time.Hour)
		fill("late", 10)
		if len(c.entries) > 60 {
			t.Errorf("%d entries are left", len(c.entries))
		}
	})
}
