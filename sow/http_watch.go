package sow

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"penstock/feature/api"
	"penstock/sow/internal/query"
	"penstock/sow/internal/watch"
)

const (
	// heartbeatInterval is well within the idle timeouts of load balancers.
	heartbeatInterval = 15 * time.Second
	maxConflate       = time.Hour
	// A thousand watchers each have a buffer.
	watchBufferBytes = 8 << 10
)

func watchOptions(given url.Values) (options watch.Options, err error) {
	snapshot, err := api.FlagParameter(given, "snapshot", true)
	if options.ChangesOnly = !snapshot; err != nil {
		return options, err
	}
	if options.Delta, err = api.FlagParameter(given, "delta", false); err != nil {
		return options, err
	}
	if text := given.Get("conflate"); text != "" {
		if options.Conflate, err = time.ParseDuration(text); err != nil || options.Conflate < 0 || options.Conflate > maxConflate {
			return options, api.Refuse(http.StatusBadRequest, "conflate is %q; give a time such as 250ms or 1s, of at most 1h", text)
		}
	}
	return options, nil
}

func (s server) watchTables(c *api.Call) error {
	q, given, err := s.readQuery(c, "filter", "select", "snapshot", "delta", "conflate", "ticket")
	if err != nil {
		return err
	}
	options, err := watchOptions(given)
	if err != nil {
		return err
	}
	watcher, err := s.reader.Watch(c.Request.Context(), q, options)
	if err != nil {
		return s.explain(c, err)
	}
	defer watcher.Close()
	c.Header().Set("Content-Type", "text/event-stream")
	c.Header().Set("X-Accel-Buffering", "no")
	events := &eventStream{call: c, out: bufio.NewWriterSize(c, watchBufferBytes), withTable: searches(c)}
	err = events.follow(watcher)
	if c.Status() == 0 {
		return s.explain(c, err)
	}
	end := map[string]string{"reason": watch.EndReason(err), "detail": api.AsProblem(s.explain(c, err)).Detail}
	if c.Request.Context().Err() != nil {
		end["detail"] = "the proxy is shutting down, or the token has changed; connect again"
		if lost, ok := errors.AsType[*api.Problem](context.Cause(c.Request.Context())); ok {
			end["detail"] = lost.Detail
		}
	}
	_ = events.notice("end", end) // the reader may have gone
	return nil
}

// eventStream writes server-sent events.
type eventStream struct {
	call      *api.Call
	out       *bufio.Writer
	withTable bool
}

// follow returns why the watch ended.
func (e *eventStream) follow(watcher *watch.Watcher) error {
	// A browser that has seen an id sends it when it connects again by itself, and
	// must then be told to forget its rows. A failed write sticks in the buffer.
	if e.call.Request.Header.Get("Last-Event-ID") != "" {
		_, _ = e.out.WriteString("event: reset\ndata: {}\n\n")
	}
	_, _ = e.out.WriteString("id: 0\nretry: 1000\n")
	count := 0
	err := watcher.Snapshot(func(record query.Record) error {
		count++
		return e.write("record", watch.Change{Record: record})
	})
	if err == nil {
		err = e.notice("snapshot_end", map[string]int{"records": count})
	}
	heartbeats := time.NewTicker(min(heartbeatInterval, e.call.Timeout/2))
	defer heartbeats.Stop()
	for err == nil {
		quiet := true
		err = watcher.Next(heartbeats.C, func(change watch.Change) error {
			if quiet = false; change.Removed != "" {
				return e.write("remove", change)
			}
			return e.write("update", change)
		})
		if err == nil && quiet {
			_, err = e.out.WriteString(": heartbeat\n\n")
		}
		if err == nil {
			err = e.flush()
		}
	}
	return err
}

func (e *eventStream) write(event string, change watch.Change) error {
	text := append(append(append(e.out.AvailableBuffer(), "event: "...), event...), "\ndata: "...)
	_, err := e.out.Write(append(appendChange(text, change, e.withTable), "\n\n"...))
	return err
}

func (e *eventStream) notice(event string, data any) error {
	text, err := json.Marshal(data)
	if err != nil {
		return err
	}
	_, _ = e.out.WriteString("event: " + event + "\ndata: " + string(text) + "\n\n") // flush reports a failure
	return e.flush()
}

func (e *eventStream) flush() error {
	if err := e.out.Flush(); err != nil {
		return err
	}
	return http.NewResponseController(e.call).Flush()
}
