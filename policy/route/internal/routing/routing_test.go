package routing

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"penstock/internal/setting"
)

func TestTwoGlobsOverlapIfSomeNameMatchesBoth(t *testing.T) {
	names := []string{""}
	for i := 0; len(names[i]) < 8; i++ {
		names = append(names, names[i]+"a", names[i]+"b")
	}
	random := rand.New(rand.NewPCG(1, 2))
	glob := func() setting.Pattern {
		text := make([]byte, 1+random.IntN(4))
		for i := range text {
			text[i] = "aabb*?"[random.IntN(6)]
		}
		return setting.Pattern(text)
	}
	for range 3000 {
		a, b := glob(), glob()
		if want := slices.ContainsFunc(names, func(name string) bool { return a.Match(name) && b.Match(name) }); overlap(string(a), string(b)) != want {
			t.Fatalf("%s and %s: want %v", a, b, want)
		}
	}
}

func TestRetriesDoubleTheirPauseAndThenEnd(t *testing.T) {
	p := Policy{Reaction: "Retry-Stream", MinBackoff: time.Second, MaxBackoff: 5 * time.Second}
	if err := p.validateForRecords(); err != nil {
		t.Fatal(err)
	}
	for retries, want := range map[int]time.Duration{0: time.Second, 2: 4 * time.Second, 3: 5 * time.Second, 1 << 30: 5 * time.Second} {
		if got := p.Backoff(retries); got != want {
			t.Errorf("after %d retries the pause is %v, want %v", retries, got, want)
		}
	}
	if p.After(2) != RetryStream || p.After(3) != Rollback {
		t.Errorf("the reactions are %s and %s", p.After(2), p.After(3))
	}
	var sinks Policy
	if err := sinks.validateForSinks(); err != nil || sinks.After(1<<30) != RetryMessage {
		t.Errorf("by default a sink gets %+v (%v)", sinks, err)
	}
}
