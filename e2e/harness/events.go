package harness

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
)

// Event is one server-sent event, or a comment, whose Name is empty. ID is set only if the event itself has one.
type Event struct{ Name, Data, ID string }

// Events reads a stream until ctx ends, and yields an error last. Any goroutine may use it.
// It sends no token but for what the path or the headers, given as name and value, bear.
func (p *Proxy) Events(ctx context.Context, path string, headers ...string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		more := true
		err := p.readEvents(ctx, path, headers, func(event Event) bool {
			more = yield(event, nil)
			return more
		})
		if more {
			yield(Event{}, err)
		}
	}
}

func (p *Proxy) readEvents(ctx context.Context, path string, headers []string, each func(Event) bool) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.AdminAddr+path, nil)
	if err != nil {
		return err
	}
	request.Close = true
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.Header.Get("Content-Type") != "text/event-stream" {
		text, _ := io.ReadAll(reply.Body) // the status is the error
		return fmt.Errorf("status %d: %s", reply.StatusCode, text)
	}
	lines := bufio.NewScanner(reply.Body)
	lines.Buffer(nil, 16<<20)
	for event := (Event{}); lines.Scan(); {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); {
		case lines.Text() == "":
			if !each(event) {
				return nil
			}
			event = Event{}
		case field == "event":
			event.Name = value
		case field == "id":
			event.ID = value
		case field == "data" || field == "":
			event.Data = value
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}
