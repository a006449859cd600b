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

	"penstock/internal/wake"

	"penstock/feature/api"
)

// grace is how long a caller has to say what it wants, before its connection may be closed for another.
const grace = 250 * time.Millisecond

// places shares out admin.max_connections. Known callers are refused before they
// have taken all, and the connections of others are closed to keep the last one
// free. So the probes that keep the proxy alive always get in.
type places struct {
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

func newPlaces(limit int) *places {
	return &places{limit: limit, freed: wake.New(), kept: map[net.Conn]bool{}, spare: map[net.Conn]spareConn{}}
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// track is the server's ConnState hook. For a new connection it runs on the goroutine that accepts.
func (p *places) track(conn net.Conn, state http.ConnState) {
	for state == http.StateNew {
		wait := p.makeRoom()
		if wait <= 0 {
			break
		}
		select {
		case <-p.freed:
		case <-time.After(wait):
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch state {
	case http.StateNew, http.StateActive:
		p.spare[conn] = spareConn{from: time.Now().Add(grace), fresh: state == http.StateNew}
		return
	case http.StateIdle:
		p.spare[conn] = spareConn{from: time.Now()}
	case http.StateClosed, http.StateHijacked:
		delete(p.spare, conn)
	}
	delete(p.kept, conn)
	p.freed.Send()
}

// makeRoom closes a spare connection if a new one takes the last place, or says how long until it may.
func (p *places) makeRoom() (wait time.Duration) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.kept)+len(p.spare)+1 < p.limit || len(p.spare) == 0 {
		return 0
	}
	var oldest net.Conn
	for conn, spare := range p.spare {
		if oldest == nil || spare.from.Before(p.spare[oldest].from) {
			oldest = conn
		}
	}
	if wait = time.Until(p.spare[oldest].from); wait <= 0 {
		fresh := p.spare[oldest].fresh
		delete(p.spare, oldest)
		if secured, ok := oldest.(*tls.Conn); ok {
			oldest = secured.NetConn() // closing TLS itself may wait for the peer
		} else if fresh {
			p.answerUnasked(oldest)
		}
		_ = oldest.Close() // it may have ended just now
	}
	return wait
}

// answerUnasked is for a caller that is slow to send its request, as one that opens many connections at once
// is. The write cannot block, since the connection has carried nothing yet.
func (p *places) answerUnasked(conn net.Conn) {
	refusal := api.Refuse(http.StatusServiceUnavailable,
		"all of admin.max_connections (%d) are taken, and this one had not sent its request; try again, use another proxy, or raise it", p.limit)
	body, _ := json.Marshal(refusal) // it has only strings and numbers
	const head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/problem+json\r\nRetry-After: 1\r\nConnection: close\r\n"
	_, _ = fmt.Fprintf(conn, head+"Content-Length: %d\r\n\r\n%s", len(body), body) // fails only if the caller has gone
}

// room is how many calls may be under way for one of the route to begin. The
// longer a kind of call lasts, the more places it leaves to the others.
func (p *places) room(r api.Route) int {
	reserve := max(p.limit/128, 1)
	switch {
	case r.Watch:
		reserve *= 3
	case r.Stream:
		reserve *= 2
	}
	return max(p.limit-reserve, 1)
}

// keep protects a call's connection until its answer has gone out, or refuses the call.
func (p *places) keep(r api.Route, c *api.Call) error {
	conn, _ := c.Request.Context().Value(connKey{}).(net.Conn)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch _, open := p.spare[conn]; {
	case !open:
	case len(p.kept) < p.room(r):
		delete(p.spare, conn)
		p.kept[conn] = true
	case !r.Probe:
		c.Header().Set("Connection", "close")
		return api.Refuse(http.StatusServiceUnavailable,
			"this proxy has %d watches and other calls under way, and admin.max_connections (%d) leaves no room for this one; try again, use another proxy, or raise it",
			len(p.kept), p.limit)
	}
	return nil
}
