//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/lab"
)

const (
	// Every server gets so many connections, each with one request at a time.
	lookUpConnections = 16

	perCPUSecond metric = "look-ups per CPU second"
)

// lookUp is what is asked for: one order by its key, or an account's orders by an index.
type lookUp string

const (
	byKey   lookUp = "key"
	byIndex lookUp = "index"
)

// lookUpSeconds is how long a trial lasts. pgbench takes only whole seconds.
func (s *testbed) lookUpSeconds() int { return max(1, int(s.window.Seconds()/3)) }

func (s *testbed) lookUps(ctx context.Context) (found []finding, _ error) {
	t, err := s.loadInPlace(ctx, bothIndexes)
	if err != nil {
		return nil, err
	}
	latest := s.data.latest(t.written)
	redis, err := s.startRedis(ctx, latest)
	if err != nil {
		return nil, err
	}
	postgres, err := s.startPostgres(ctx, latest)
	if err != nil {
		return nil, err
	}
	for _, kind := range []lookUp{byKey, byIndex} {
		local, current := s.overHTTP(t, kind, "local"), s.overHTTP(t, kind, "current")
		inRedis, inPostgres := redis.trial(kind), postgres.trial(kind)
		if err := s.compare(ctx, t.proxy, s.rounds, local, current, inRedis, inPostgres); err != nil {
			return found, err
		}
		line := func(consistency string, measured *trial, against string, reference *trial, goal target) finding {
			return finding{
				work: fmt.Sprintf("Look-ups by %s per CPU second, %s", kind, consistency), measured: measured.spread(perCPUSecond),
				against: against, reference: reference.spread(perCPUSecond), target: goal,
			}
		}
		found = append(found,
			line("local", local, "PostgreSQL", inPostgres, target{atLeast: 1}), line("local", local, "Redis", inRedis, target{}),
			line("current", current, "PostgreSQL", inPostgres, target{atLeast: 1}), line("current", current, "Redis", inRedis, target{}))
	}
	return found, nil
}

func (s *testbed) overHTTP(t *inPlace, kind lookUp, consistency string) *trial {
	return &trial{run: func(ctx context.Context) (sample, error) {
		var answered atomic.Int64
		until := time.Now().Add(time.Duration(s.lookUpSeconds()) * time.Second)
		used, err := lab.CPUDuring(t.proxy, func() error {
			group, ctx := errgroup.WithContext(ctx)
			for range lookUpConnections {
				group.Go(func() error { return t.lookUpUntil(ctx, until, kind, consistency, &answered) })
			}
			return group.Wait()
		})
		return sample{perCPUSecond: float64(answered.Load()) / used.Seconds()}, err
	}}
}

// lookUpUntil writes its own requests, so that it takes as little from the server's cores as pgbench does.
func (t *inPlace) lookUpUntil(ctx context.Context, until time.Time, kind lookUp, consistency string, answered *atomic.Int64) error {
	address := lab.OnLoopback(t.proxy.ports[1])
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(until.Add(lab.Patience)) // It fails only once the connection is closed.
	answers := bufio.NewReader(conn)
	var body bytes.Buffer
	for ctx.Err() == nil && time.Now().Before(until) {
		key := rand.IntN(t.data.keys)
		name := appendKey(nil, key)
		path, rows := "/keys/"+string(name)+"?", 1
		if kind == byIndex {
			path, rows = "?filter=/account%3D"+strconv.Itoa(key%t.data.accounts())+"&", ordersPerAccount
		}
		if _, err := fmt.Fprintf(conn, "GET /v1/sow/%s%sconsistency=%s HTTP/1.1\r\nHost: %s\r\n\r\n", t.topic, path, consistency, address); err != nil {
			return err
		}
		answer, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err
		}
		body.Reset()
		_, err = body.ReadFrom(answer.Body)
		_ = answer.Body.Close()
		if err != nil {
			return err
		}
		if answer.StatusCode != http.StatusOK || !bytes.Contains(body.Bytes(), name) || bytes.Count(body.Bytes(), []byte(`"seq"`)) < rows {
			return fmt.Errorf("GET %s should give %d rows with %s, and gave %s: %s", path, rows, name, answer.Status, body.Bytes())
		}
		answered.Add(1)
	}
	return context.Cause(ctx)
}
