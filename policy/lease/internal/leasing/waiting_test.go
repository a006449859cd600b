package leasing

import (
	"testing"
	"time"
)

func TestHowLongAWaitersRequestIsHeld(t *testing.T) {
	for name, c := range map[string]struct {
		acks                       int16
		pipelined, holderConnected bool
		waited                     time.Duration
		want                       bool
	}{
		"for a while":                      {-1, false, true, time.Second, true},
		"and then told to retry":           {-1, false, true, 2 * time.Second, false},
		"unless the holder is away":        {1, false, false, time.Minute, true},
		"not behind one that was told":     {-1, true, false, 0, false},
		"always if it cannot be told that": {0, true, true, time.Minute, true},
	} {
		if got := holdsInLine(c.acks, c.pipelined, c.holderConnected, c.waited); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
