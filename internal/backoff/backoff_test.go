package backoff_test

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"penstock/internal/backoff"
)

func TestADelayDoublesUpToItsLimitAndNeverOverflows(t *testing.T) {
	for _, c := range []struct {
		first, limit time.Duration
		attempt      int
		want         time.Duration
	}{
		{5, 41, -1, 5}, {5, 41, 0, 5}, {5, 41, 1, 10}, {5, 41, 3, 40}, {5, 41, 4, 41}, {5, 40, 3, 40}, {5, 39, 3, 39},
		{7, 3, 0, 3}, {5, 41, math.MaxInt, 41}, {1, math.MaxInt64, 62, 1 << 62}, {1, math.MaxInt64, 63, math.MaxInt64},
	} {
		if got := (backoff.Policy{First: c.first, Max: c.limit}).Delay(c.attempt); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestJitterSpreadsADelayWithinItsFraction(t *testing.T) {
	var delays []time.Duration
	for range 1000 {
		delays = append(delays, backoff.Policy{First: 500, Max: 5000, Jitter: 0.25}.Delay(1))
	}
	if least, most := slices.Min(delays), slices.Max(delays); least < 750 || least > 900 || most < 1100 || most > 1250 {
		t.Errorf("delays run from %d to %d", least, most)
	}
}

func TestAttemptsBeginAtOnceAndStopWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		policy, began := backoff.Policy{First: time.Second, Max: 4 * time.Second}, time.Now()
		var seconds []float64
		for range policy.Attempts(ctx) {
			seconds = append(seconds, time.Since(began).Seconds())
		}
		if !slices.Equal(seconds, []float64{0, 1, 3, 7}) {
			t.Errorf("attempts came at %v", seconds)
		}
		if got := slices.Collect(policy.Attempts(ctx)); !slices.Equal(got, []int{0}) {
			t.Errorf("an ended context got the attempts %v", got)
		}
	})
}

func TestRetryGivesTheLastOutcome(t *testing.T) {
	retriable := func(err error) bool { return !errors.Is(err, io.EOF) }
	for _, last := range []error{nil, io.EOF} {
		outcomes := []error{io.ErrNoProgress, io.ErrNoProgress, last}
		err := backoff.Constant(0).Retry(t.Context(), retriable, func() (err error) {
			err, outcomes = outcomes[0], outcomes[1:]
			return err
		})
		if !errors.Is(err, last) || len(outcomes) > 0 {
			t.Errorf("got %v with %d outcomes left, want %v", err, len(outcomes), last)
		}
	}
}
