//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"penstock/bench/internal/lab"
)

// watcher reads the changes to a table as server-sent events.
type watcher struct {
	filter string
	// passes is true of the orders that the filter should pass.
	passes func(order) bool
	lines  *bufio.Scanner
	close  func()
}

func (p *proxy) watchAll(ctx context.Context, table string) (*watcher, error) {
	return p.watch(ctx, table, "", func(order) bool { return true })
}

// watch returns once the watcher is sure to get every later change.
func (p *proxy) watch(ctx context.Context, table, filter string, passes func(order) bool) (*watcher, error) {
	query := url.Values{"snapshot": {"false"}, "consistency": {"local"}}
	if filter != "" {
		query.Set("filter", filter)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(lab.Patience, cancel).Stop()
	body, err := p.Open(ctx, http.MethodGet, "/v1/sow/"+table+"/watch?"+query.Encode())
	if err != nil {
		cancel()
		return nil, err
	}
	w := &watcher{filter: filter, passes: passes, lines: bufio.NewScanner(body), close: func() {
		cancel()
		_ = body.Close()
	}}
	for name := ""; name != "snapshot_end"; {
		if name, _, err = w.next(); err != nil {
			w.close()
			return nil, fmt.Errorf("start to watch %q: %w", filter, err)
		}
	}
	return w, nil
}

// next skips heartbeats, and whatever else has no name.
func (w *watcher) next() (name, data string, err error) {
	for w.lines.Scan() {
		switch field, value, _ := strings.Cut(w.lines.Text(), ": "); {
		case field == "event":
			name = value
		case field == "data":
			data = value
		case w.lines.Text() == "" && name != "":
			return name, data, nil
		}
	}
	return "", "", cmp.Or(w.lines.Err(), errors.New("the proxy ended the stream"))
}

// observe is for a watcher with no filter.
func (w *watcher) observe(ctx context.Context, t *tally) error {
	return w.await(ctx, t, len(t.arrived))
}

// await notes so many updates.
func (w *watcher) await(ctx context.Context, t *tally, count int) error {
	defer context.AfterFunc(ctx, w.close)()
	for seen := range count {
		if err := w.noteUpdate(t); err != nil {
			return fmt.Errorf("watch %q, after %d updates of %d: %w", w.filter, seen, count, cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}

func (w *watcher) noteUpdate(t *tally) error {
	name, data, err := w.next()
	if err != nil {
		return err
	}
	now := time.Now()
	var update record
	if name != "update" || json.Unmarshal([]byte(data), &update) != nil {
		return fmt.Errorf("got the event %s, with %s", name, data)
	}
	write, err := t.data.identify([]byte(update.Key), update.Value)
	if err != nil {
		return err
	}
	if !w.passes(t.data.orderOf(write)) {
		return fmt.Errorf("got %s, which does not match", update.Value)
	}
	return t.note(write, now)
}
