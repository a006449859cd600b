package sow

import (
	"bufio"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"penstock/feature/api"
	"penstock/sow/internal/watch"
)

const (
	eventsType = "text/event-stream"
	// An id of over shortIDLength, as for many partitions, is sent once in longIDInterval at most.
	shortIDLength  = 128
	longIDInterval = time.Second
)

// eventStream writes server-sent events. It leaves each open until the next or a flush, so that an id
// can be added. A failed write sticks in the buffer, and flush reports it.
type eventStream struct {
	call             *api.Call
	out              *bufio.Writer
	withTable, paged bool

	open bool
	// firstID waits for the first event.
	firstID string
	// nextID is when another id is worth its bytes.
	nextID time.Time
}

// begin gives the first event an id, which a reader thus takes only together with that event.
func (e *eventStream) begin(id string) {
	e.call.Header().Set("Content-Type", eventsType)
	e.call.Header().Set("X-Accel-Buffering", "no")
	e.open, e.firstID = false, id
}

// start ends the last event, and gives a buffer for the next.
func (e *eventStream) start() []byte {
	if e.open {
		_ = e.out.WriteByte('\n')
	}
	if e.open = true; e.firstID != "" {
		_, _ = e.out.WriteString("retry: 1000\n")
		e.setID(e.firstID)
		e.firstID = ""
	}
	return e.out.AvailableBuffer()
}

// setID adds an id to the last event, unless it is empty. Of two, a reader keeps the later.
func (e *eventStream) setID(id string) {
	if len(id) > shortIDLength || id == "" {
		e.nextID = time.Now().Add(longIDInterval)
	}
	if id != "" {
		_, _ = e.out.Write(append(e.call.AppendEventID(append(e.out.AvailableBuffer(), "id: "...), id), '\n'))
	}
}

func (e *eventStream) wantsID() bool { return e.nextID.IsZero() || time.Now().After(e.nextID) }

func (e *eventStream) change(change watch.Change) error {
	if change.Removed != "" {
		return e.row("remove", change)
	}
	return e.row("update", change)
}

func (e *eventStream) row(event string, change watch.Change) error {
	text := append(append(append(e.start(), "event: "...), event...), "\ndata: "...)
	if text = appendChange(text, change, e.withTable); e.paged {
		text = append(appendPosition(appendPosition(text[:len(text)-1], `,"from":`, change.From), `,"position":`, change.To), '}')
	}
	_, err := e.out.Write(append(text, '\n'))
	return err
}

func appendPosition(dst []byte, field string, position int) []byte {
	if position == watch.Nowhere {
		return dst
	}
	return strconv.AppendInt(append(dst, field...), int64(position), 10)
}

func (e *eventStream) notice(event string, data any) {
	text, _ := json.Marshal(data) // it has only strings and numbers
	_, _ = e.out.Write(append(e.start(), "event: "+event+"\ndata: "+string(text)+"\n"...))
}

func (e *eventStream) heartbeat() { _, _ = e.out.Write(append(e.start(), ": heartbeat\n"...)) }

func (e *eventStream) flush() error {
	if e.open {
		_ = e.out.WriteByte('\n')
		e.open = false
	}
	if err := e.out.Flush(); err != nil {
		return err
	}
	return http.NewResponseController(e.call).Flush()
}
