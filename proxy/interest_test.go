package proxy

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fickle wants nothing once it is done.
type fickle struct {
	*script
	done atomic.Bool
}

func (f *fickle) Wants(key kmsg.Key) Interest {
	if f.done.Load() {
		return Ignore
	}
	return f.script.Wants(key)
}

func TestAParkedRequestReturnsToItsHandlerThoughNothingIsWantedAnyMore(t *testing.T) {
	var offers atomic.Int32
	f := new(fickle)
	f.script = on(kmsg.Heartbeat, Whole, func(c *Conn, _ *Request) Verdict {
		if offers.Add(1) > 1 {
			return Forward
		}
		f.done.Store(true)
		c.Resume(nil)
		return Park
	})
	s := newStage(t, false, Config{Interceptors: []Interceptor{f}})
	client := s.connect()
	client.send(heartbeat(1, "g"))
	client.send(heartbeat(2, "g"))
	broker := s.broker.accept()
	broker.expect(heartbeat(1, "g"))
	broker.expect(heartbeat(2, "g"))
	if got := offers.Load(); got != 2 {
		t.Errorf("the handler had %d offers, want two of the first request and none of the second", got)
	}
}
