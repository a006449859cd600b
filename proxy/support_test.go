package proxy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

const (
	patience     = 90 * time.Second
	pollInterval = 2 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ticker, limit := time.NewTicker(pollInterval), time.After(patience)
	defer ticker.Stop()
	for !holds() {
		select {
		case <-ticker.C:
		case <-limit:
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type testServer struct {
	*Server
	logs *observer.ObservedLogs
}

// startServer also checks, at the end of the test, that nothing is left over.
func startServer(t testing.TB, config Config) testServer {
	t.Helper()
	core, logs := observer.New(zap.DebugLevel)
	config.Logger = zap.New(core)
	if config.Listen == "" {
		config.Listen = "127.0.0.1:0"
	}
	server, err := Start(config)
	must(t, err)
	t.Cleanup(func() {
		server.Close()
		if open, bytes, holders := server.connections.open(), server.budget.Used(), server.budget.Holders(); open != 0 || bytes != 0 || holders != 0 {
			t.Errorf("after Close: %d connections, %d bytes and %d holders", open, bytes, holders)
		}
		if t.Failed() {
			for _, line := range logs.All() {
				t.Log(line.Message, line.ContextMap())
			}
		}
	})
	return testServer{server, logs}
}

func fieldText(line observer.LoggedEntry) string { return fmt.Sprint(line.ContextMap()) }

func (s testServer) expectLog(t testing.TB, message, detail string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%q is logged with %q", message, detail), func() bool {
		return slices.ContainsFunc(s.logs.All(), func(line observer.LoggedEntry) bool {
			return strings.Contains(line.Message, message) && strings.Contains(fieldText(line), detail)
		})
	})
}

func (s testServer) expectClose(t testing.TB, reason closeReason, detail string) {
	t.Helper()
	s.expectLog(t, "connection closed: "+reason.String(), detail)
}

func (s testServer) expectOpen(t testing.TB, connections int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d connections are open", connections), func() bool { return s.connections.open() == connections })
}
