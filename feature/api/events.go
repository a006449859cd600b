package api

import "strings"

// An EventSource connects again with its first URL, whose ticket may have expired, and its last event's id.
// So for a call that bore a ticket, each id ends with renewalSeparator and a renewal of that ticket.
const renewalSeparator = "~"

// AppendEventID adds a server-sent event's id as the caller should get it. The id has no ~ of its own.
func (c *Call) AppendEventID(dst []byte, id string) []byte {
	if dst = append(dst, id...); c.Renew == nil {
		return dst
	}
	return append(append(dst, renewalSeparator...), c.Renew()...)
}

// BareEventID undoes AppendEventID.
func BareEventID(sent string) string {
	id, _, _ := strings.Cut(sent, renewalSeparator)
	return id
}

// LastEventID is the id that the caller has sent back, or "".
func (c *Call) LastEventID() string { return BareEventID(c.Request.Header.Get("Last-Event-ID")) }

// Renewal is what came with that id, or "".
func (c *Call) Renewal() string {
	_, renewal, _ := strings.Cut(c.Request.Header.Get("Last-Event-ID"), renewalSeparator)
	return renewal
}
