package query

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"penstock/internal/testkit"
	"penstock/sow/internal/failure"
)

func (s *scheduler) queued() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting)
}

func TestAReaderThatHasHadLittleGoesBeforeThoseThatHaveHadMuch(t *testing.T) {
	s := &scheduler{cores: 1}
	holder := &account{scheduler: s}
	if err := holder.acquire(t.Context()); err != nil {
		t.Fatal(err)
	}
	var order []time.Duration
	var readers sync.WaitGroup
	gone, leave := context.WithCancel(t.Context())
	for i, used := range []time.Duration{time.Hour, time.Second, 0, time.Minute, time.Millisecond} {
		ctx := t.Context()
		if used == time.Minute {
			ctx = gone
		}
		readers.Go(func() {
			if a := (&account{scheduler: s, used: used}); a.acquire(ctx) == nil {
				order = append(order, used)
				a.release()
			}
		})
		testkit.Eventually(t, "the reader to queue", func() bool { return s.queued() == i+1 })
	}
	leave()
	testkit.Eventually(t, "one to leave", func() bool { return s.queued() == 4 })
	holder.release()
	readers.Wait()
	if want := []time.Duration{0, time.Millisecond, time.Second, time.Hour}; !slices.Equal(order, want) || s.running != 0 {
		t.Errorf("they went in the order %v, and %d still run", order, s.running)
	}
	// What the others had before it came gives a newcomer no right to a long run.
	late := &account{scheduler: s}
	if err := late.acquire(t.Context()); err != nil || late.used < time.Hour-time.Second {
		t.Errorf("a newcomer starts at %v, with %v", late.used, err)
	}
}

func TestACostlySelectionIsSentInOrderAndNeverDuringATurn(t *testing.T) {
	_, sources := twoTables(rand.New(rand.NewPCG(1, 1)))
	for _, order := range []string{"", "TOPIC(), KEY()"} {
		plan, err := Compile("", order, "IF(KEY() MATCHES '(x?){200}', KEY()) AS k")
		if err != nil {
			t.Fatal(err)
		}
		plan.Limit = 700
		limits, sent := NewLimits(nil), 0
		err = runPlan(t, limits, plan, sources, func(record Record) error {
			if want := fmt.Sprintf(`{"k":"%04d"}`, sent); string(record.Value) != want || limits.local.running > 0 {
				return fmt.Errorf("got %s for %s, with %d turns under way", record.Value, want, limits.local.running)
			}
			sent++
			return nil
		})
		if err != nil || sent != plan.Limit {
			t.Errorf("by %q, %d rows were sent: %v", order, sent, err)
		}
	}
}

func TestOneTablesReadersLeavePlacesForThoseOfOthers(t *testing.T) {
	limits := NewLimits(nil)
	for heavy, room := range map[bool]int{false: 192, true: 3} {
		limits.wait = time.Minute
		var pins []*Pin
		for _, table := range append(slices.Repeat([]string{"busy"}, room), "other") {
			pin, err := limits.Pin(t.Context(), []string{table}, heavy)
			if err != nil {
				t.Fatal(err)
			}
			pins = append(pins, pin)
		}
		limits.wait = time.Millisecond
		_, err := limits.Pin(t.Context(), []string{"busy"}, heavy)
		if _, busy := errors.AsType[*failure.Unavailable](err); !busy || !strings.Contains(err.Error(), "on this table") {
			t.Errorf("one more reader of the busy table got %v", err)
		}
		for _, pin := range pins {
			pin.Release()
		}
	}
	if left := len(limits.pins.byTable) + len(limits.heavy.byTable); left != 0 {
		t.Errorf("%d tables are still remembered", left)
	}
}
