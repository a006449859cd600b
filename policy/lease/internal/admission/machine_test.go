package admission

import (
	"slices"
	"testing"
)

// path follows a request from its offer, with each state passing but for last, whose work ends in e.
func path(f facts, last state, e event) (states []state) {
	for s := next(parked, passed, f); ; {
		states = append(states, s)
		switch s {
		case parked, refused, forwarded:
			return states
		case last:
			s = next(s, e, f)
		default:
			s = next(s, passed, f)
		}
	}
}

func TestTheFactsChooseTheStatesThatARequestGoesThrough(t *testing.T) {
	taking := []state{checkingOrder, preparingStamps, takingLeases, awaitingEvictions, forwarded}
	for name, c := range map[string]struct {
		facts facts
		want  []state
	}{
		"nobody is in the way":                  {facts{}, taking},
		"an earlier refusal changes nothing":    {facts{justRefused: true}, taking},
		"a fence may be a retry":                {facts{fences: true}, append([]state{checkingFence}, taking...)},
		"a lookalike is probed":                 {facts{lookalike: true}, append([]state{probing}, taking...)},
		"a lookalike is probed after a refusal": {facts{lookalike: true, justRefused: true}, append([]state{probing}, taking...)},
		"a fence by a lookalike":                {facts{fences: true, lookalike: true}, append([]state{checkingFence, probing}, taking...)},
		"a lockout comes before all else":       {facts{true, true, true, true, true, true, true, true}, []state{lockedOut, refused}},
		"a transactional id is confirmed first": {facts{unconfirmed: true, held: true}, []state{confirmingTransaction, refused}},
		"a holder is probed":                    {facts{held: true}, []state{probing, leasedToAnother, refused}},
		"but not twice in a row":                {facts{held: true, lookalike: true, justRefused: true}, []state{leasedToAnother, refused}},
		"a holder comes before any wait":        {facts{held: true, queued: true, inGrace: true}, []state{probing, leasedToAnother, refused}},
		"a line comes before a grace":           {facts{queued: true, inGrace: true}, []state{checkingOrder, inLine, refused}},
		"a grace":                               {facts{inGrace: true}, []state{checkingOrder, inGrace, refused}},
		"a fence waits for another's grace":     {facts{fences: true, inGrace: true}, []state{checkingFence, checkingOrder, inGrace, refused}},
	} {
		want := append([]state{checkingRights, readingLeases, planningStamps}, c.want...)
		if got := path(c.facts, parked, passed); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestWhateverTheFactsNoLeaseIsTakenPastAnObstacleAndAnyStateCanStopARequest(t *testing.T) {
	for bits := range 1 << 8 {
		is := func(bit int) bool { return bits>>bit&1 == 1 }
		f := facts{is(0), is(1), is(2), is(3), is(4), is(5), is(6), is(7)}
		whole := path(f, parked, passed)
		free := !f.lockedOut && !f.held && !f.queued && !f.inGrace && !f.unconfirmed
		for _, s := range []state{preparingStamps, takingLeases, forwarded} {
			if slices.Contains(whole, s) != free {
				t.Errorf("%+v goes through %v", f, whole)
			}
		}
		for i, s := range whole[:len(whole)-1] {
			for e, end := range map[event]state{mustWait: parked, mustRefuse: refused} {
				if got, want := path(f, s, e), append(slices.Clone(whole[:i+1]), end); !slices.Equal(got, want) {
					t.Errorf("%+v with event %d in state %d: got %v, want %v", f, e, s, got, want)
				}
			}
		}
	}
}
