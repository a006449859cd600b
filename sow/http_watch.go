package sow

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"penstock/feature/api"
	"penstock/sow/internal/query"
	"penstock/sow/internal/read"
	"penstock/sow/internal/watch"
)

const (
	// heartbeatInterval is well within the idle timeouts of load balancers.
	heartbeatInterval = 15 * time.Second
	heartbeatMoments  = 100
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
	events := &eventStream{call: c, out: bufio.NewWriterSize(c, watchBufferBytes), withTable: searches(c)}
	serve := func(_ *api.Call, q read.Query, given url.Values) error { return s.serveWatch(events, q, given) }
	cause := s.withQuery(serve, "filter", "order_by", "limit", "offset", "select", "snapshot", "delta", "conflate", "ticket", "last_event_id")(c)
	err := s.explain(c, cause)
	end := map[string]string{"reason": watch.EndReason(cause), "detail": api.AsProblem(err).Detail}
	if c.Status() == 0 {
		// An EventSource gives up for good at any status but 200, so one that has come back is told to come again.
		if api.AsProblem(err).Status != http.StatusServiceUnavailable || c.LastEventID() == "" || c.Request.Header.Get("Accept") != eventsType {
			return err
		}
		events.out.Reset(c)
		events.begin(c.LastEventID())
	}
	if c.Request.Context().Err() != nil {
		end["detail"] = "the proxy is shutting down, or the token has changed; connect again"
		if lost, ok := errors.AsType[*api.Problem](context.Cause(c.Request.Context())); ok {
			end["detail"] = lost.Detail
		}
	}
	events.notice("end", end)
	_ = events.flush() // the reader may have gone
	return nil
}

// serveWatch returns why the watch ended, or did not begin.
func (s server) serveWatch(events *eventStream, q read.Query, given url.Values) error {
	c := events.call
	options, err := watchOptions(given)
	if err != nil {
		return err
	}
	options.LastID = cmp.Or(c.LastEventID(), api.BareEventID(given.Get("last_event_id")))
	watcher, err := s.reader.Watch(c.Request.Context(), q, options)
	if err != nil {
		return err
	}
	defer watcher.Close()
	events.paged = watcher.IsPage()
	if err := events.showFirst(watcher, options.LastID); err != nil {
		return err
	}
	return events.follow(watcher)
}

// showFirst brings the reader to the watch's snapshots.
func (e *eventStream) showFirst(watcher *watch.Watcher, lastID string) (err error) {
	resumes, reset := watcher.Resumes()
	count := 0
	if resumes {
		e.begin(lastID)
		if err = watcher.CatchUp(func(change watch.Change) error {
			count++
			return e.change(change)
		}); err == nil {
			e.notice("resumed", map[string]int{"changes": count})
		}
	} else {
		if e.begin(watch.NoID); reset != nil {
			e.notice("reset", reset)
		}
		if err = watcher.Snapshot(func(record query.Record) error {
			count++
			return e.row("record", watch.Change{Record: record, From: watch.Nowhere, To: count - 1})
		}); err == nil {
			e.notice("snapshot_end", map[string]int{"records": count})
		}
	}
	if err != nil {
		return err
	}
	e.setID(watcher.ID())
	return e.flush()
}

func (e *eventStream) follow(watcher *watch.Watcher) error {
	interval, heartbeat := min(heartbeatInterval, e.call.Timeout/2), time.NewTimer(0)
	defer heartbeat.Stop()
	var due time.Time
	var quiet bool
	show := func(change watch.Change) error {
		err := e.change(change)
		if quiet && e.paged {
			e.setID(watch.NoID)
		}
		quiet = false
		return err
	}
	for {
		if now := time.Now(); quiet || !now.Before(due) {
			// Watchers share a few moments, since waking the process costs more than a heartbeat does.
			wait := interval - time.Duration(now.UnixNano())%(interval/heartbeatMoments+1)
			due = now.Add(wait)
			heartbeat.Reset(wait)
		}
		quiet = true
		if err := watcher.Next(heartbeat.C, show); err != nil {
			return err
		}
		if quiet {
			e.heartbeat()
		} else if e.paged {
			e.notice("page_end", map[string]int{"records": watcher.PageRows()})
		}
		if quiet || e.paged || e.wantsID() {
			e.setID(watcher.ID())
		}
		if err := e.flush(); err != nil {
			return err
		}
	}
}
