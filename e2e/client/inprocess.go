package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
)

// library is an open Go client.
type library interface {
	// send reports the record's outcome to done, from any goroutine.
	send(r Record, done func(offset int64, err error))
	// call carries out begin, commit or abort.
	call(op string) error
	close() error
}

// seeker is a library that consumes.
type seeker interface {
	seek(to Record) error
}

// host gives a Go client its connections, so that it can be cut off as if its process had died.
type host struct {
	config
	emit     func(event)
	commands chan command
	// alive ends when the client is killed.
	alive context.Context
	die   context.CancelFunc

	delivered atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
}

func inProcess(open func(*host) (library, error)) func(testing.TB, config, func(event)) (driver, error) {
	return func(_ testing.TB, cfg config, emit func(event)) (driver, error) {
		h := &host{config: cfg, commands: make(chan command, 1024)}
		h.alive, h.die = context.WithCancel(context.Background())
		h.emit = func(e event) {
			if h.alive.Err() == nil {
				emit(e)
			}
		}
		go h.serve(open)
		return h, nil
	}
}

func (h *host) serve(open func(*host) (library, error)) {
	lib, err := open(h)
	h.finish((<-h.commands).ID, 0, err)
	if err != nil {
		return
	}
	for {
		select {
		case <-h.alive.Done():
			_ = lib.close() // It has no connections left, and this only frees its goroutines.
			return
		case c := <-h.commands:
			switch c.Op {
			case "send":
				for i, r := range c.Records {
					lib.send(r, func(offset int64, err error) { h.finish(c.ID+i, offset, err) })
				}
			case "seek":
				h.finish(c.ID, 0, lib.(seeker).seek(c.Records[0]))
			case "position":
				h.finish(c.ID, 0, errors.ErrUnsupported)
			case "close":
				h.finish(c.ID, 0, lib.close())
				return
			default:
				h.finish(c.ID, 0, lib.call(c.Op))
			}
		}
	}
}

func (h *host) finish(id int, offset int64, err error) {
	h.emit(event{Type: "done", ID: id, Offset: offset, Error: describe(err)})
}

func (h *host) fail(err error) { h.emit(event{Type: "error", Error: describe(err)}) }

func (h *host) deliver(record Record) {
	h.delivered.Add(1)
	h.emit(event{Type: "record", Record: record})
}

// room is how many more records the consumer may take.
func (h *host) room() int { return cmp.Or(h.consumer.Limit, math.MaxInt32) - int(h.delivered.Load()) }

func (h *host) rebalance(kind string, topics map[string][]int32) {
	e := event{Type: kind}
	for topic, partitions := range topics {
		for _, partition := range partitions {
			e.Partitions = append(e.Partitions, Partition{topic, partition})
		}
	}
	h.emit(e)
}

func (h *host) do(c command) {
	select {
	case h.commands <- c:
	case <-h.alive.Done():
	}
}

func (h *host) kill() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.die()
	for _, conn := range h.conns {
		_ = conn.Close()
	}
}

func (*host) logs() string { return "" }

// Dial has the signature that sarama asks of a dialer.
func (h *host) Dial(network, addr string) (net.Conn, error) {
	conn, err := h.Conn.Dial(h.alive, network, addr)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.alive.Err(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	h.conns = append(h.conns, conn)
	return conn, nil
}

// Dial connects to addr, with TLS if c asks for it.
func (c Conn) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	if slices.Contains(c.LoopbackNames, name) {
		addr = net.JoinHostPort("127.0.0.1", port)
	}
	if c.TLS == nil {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	secure, err := c.TLS.load(name)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{Config: secure}).DialContext(ctx, network, addr)
}

func (t *TLS) load(serverName string) (*tls.Config, error) {
	ca, err := os.ReadFile(t.CA)
	if err != nil {
		return nil, err
	}
	secure := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}
	if !secure.RootCAs.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", t.CA)
	}
	if t.Identity != "" {
		identity, err := tls.LoadX509KeyPair(t.Identity, t.Identity)
		if err != nil {
			return nil, err
		}
		secure.Certificates = []tls.Certificate{identity}
	}
	return secure, nil
}

func describe(err error) *Error {
	if err == nil {
		return nil
	}
	described := &Error{Text: err.Error()}
	if e, ok := errors.AsType[*kerr.Error](err); ok {
		described.Code = e.Code
	} else if e, ok := errors.AsType[sarama.KError](err); ok {
		described.Code = int16(e)
	} else if e, ok := errors.AsType[kafkago.Error](err); ok {
		described.Code = int16(e)
	}
	return described
}
