package probe_test

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"penstock/internal/probe"
)

func TestOnlyABrokerThatNeitherAnswersNorRefusesIsSilent(t *testing.T) {
	const timeout = 10 * time.Second
	for name, c := range map[string]struct {
		broker    func(net.Conn)
		stopAfter time.Duration
		silent    bool
	}{
		"frozen":            {func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }, 2 * timeout, true},
		"frozen, at a stop": {func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }, timeout / 2, false},
		"refusing":          {func(conn net.Conn) { _ = conn.Close() }, 2 * timeout, false},
		"answering": {func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 1024))
			_, _ = conn.Write([]byte{0})
		}, 2 * timeout, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.stopAfter)
			defer cancel()
			near, far := net.Pipe()
			go c.broker(far)
			if got := probe.IsSilent(ctx, timeout, func(context.Context) (net.Conn, error) { return near, nil }); got != c.silent {
				t.Errorf("%s: silent is %v", name, got)
			}
		})
	}
}
