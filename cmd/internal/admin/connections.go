package admin

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"penstock/feature/api"
	"penstock/internal/wake"
)

// grace is how long a caller has to say what it wants, before its connection may be closed for another.
const grace = 250 * time.Millisecond

// connections shares out admin.max_connections. Known callers are refused before they
// have taken all, and the connections of others are closed to keep the last one
// free. So the probes that keep the proxy alive always get in.
type connections struct {
	limit int
	freed wake.Signal

	mutex sync.Mutex
	// kept has the connections with an admitted call under way.
	kept map[net.Conn]bool
	// spare has all others.
	spare map[net.Conn]spareConn
}

type spareConn struct {
	// from is when it may be closed.
	from time.Time
	// fresh is set until a request has been read. Nothing else writes to it before that.
	fresh bool
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, freed: wake.New(), kept: map[net.Conn]bool{}, spare: map[net.Conn]spareConn{}}
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// track is the server's ConnState hook. For a new connection it runs on the goroutine that accepts.
func (cs *connections) track(conn net.Conn, state http.ConnState) {
	for state == http.StateNew {
		wait := cs.makeRoom()
		if wait <= 0 {
			break
		}
		select {
		case <-cs.freed:
		case <-time.After(wait):
		}
	}
	cs.mutex.Lock()
	defer cs.mutex.Unlock()
	switch state {
	case http.StateNew, http.StateActive:
		cs.spare[conn] = spareConn{from: time.Now().Add(grace), fresh: state == http.StateNew}
		return
	case http.StateIdle:
		cs.spare[conn] = spareConn{from: time.Now()}
	case http.StateClosed, http.StateHijacked:
		delete(cs.spare, conn)
	}
	delete(cs.kept, conn)
	cs.freed.Send()
}

// makeRoom closes a spare connection if a new one reaches the limit, or says how long until it may.
func (cs *connections) makeRoom() (wait time.Duration) {
	cs.mutex.Lock()
	defer cs.mutex.Unlock()
	if len(cs.kept)+len(cs.spare)+1 < cs.limit || len(cs.spare) == 0 {
		return 0
	}
	var oldest net.Conn
	for conn, spare := range cs.spare {
		if oldest == nil || spare.from.Before(cs.spare[oldest].from) {
			oldest = conn
		}
	}
	if wait = time.Until(cs.spare[oldest].from); wait <= 0 {
		fresh := cs.spare[oldest].fresh
		delete(cs.spare, oldest)
		if secured, ok := oldest.(*tls.Conn); ok {
			oldest = secured.NetConn() // closing TLS itself may wait for the peer
		} else if fresh {
			cs.answerUnasked(oldest)
		}
		_ = oldest.Close() // it may have ended just now
	}
	return wait
}

// answerUnasked is for a caller that is slow to send its request, as one that opens many connections at once
// is. The write cannot block, since the connection has carried nothing yet.
func (cs *connections) answerUnasked(conn net.Conn) {
	refusal := api.Refuse(http.StatusServiceUnavailable,
		"all of admin.max_connections (%d) are taken, and this one had not sent its request; try again, use another proxy, or raise it", cs.limit)
	body, _ := json.Marshal(refusal) // it has only strings and numbers
	const head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/problem+json\r\nRetry-After: 1\r\nConnection: close\r\n"
	_, _ = fmt.Fprintf(conn, head+"Content-Length: %d\r\n\r\n%s", len(body), body) // fails only if the caller has gone
}

// room is how many calls may be under way for one of the route to begin. The
// longer a kind of call lasts, the more connections it leaves to the others.
func (cs *connections) room(r api.Route) int {
	reserve := max(cs.limit/128, 1)
	switch {
	case r.Watch:
		reserve *= 3
	case r.Stream:
		reserve *= 2
	}
	return max(cs.limit-reserve, 1)
}

// keep protects a call's connection until its answer has gone out, or refuses the call.
func (cs *connections) keep(r api.Route, c *api.Call) error {
	conn, _ := c.Request.Context().Value(connKey{}).(net.Conn)
	cs.mutex.Lock()
	defer cs.mutex.Unlock()
	switch _, open := cs.spare[conn]; {
	case !open:
	case len(cs.kept) < cs.room(r):
		delete(cs.spare, conn)
		cs.kept[conn] = true
	case !r.Probe:
		c.Header().Set("Connection", "close")
		return api.Refuse(http.StatusServiceUnavailable,
			"this proxy has %d watches and other calls under way, and admin.max_connections (%d) leaves no room for this one; try again, use another proxy, or raise it",
			len(cs.kept), cs.limit)
	}
	return nil
}
