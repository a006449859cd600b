//go:build linux

package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/link"
)

// crowd is what came of many connections at once, in each round.
type crowd struct{ seconds, retries, issued []float64 }

// connecting has one principal open all of its connections at once, at a new proxy each time.
func connecting(ctx context.Context, r *rig) (found []figure.Comparison, _ error) {
	modes := []string{pass, reissue, delegate}
	crowds := make([]crowd, len(modes))
	for turn := range (r.rounds + 2) / 3 * len(modes) {
		i := (turn + turn/len(modes)) % len(modes) // Each round starts with another mode.
		if err := r.connectAll(ctx, modes[i], &crowds[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", modes[i], err)
		}
	}
	for i := 1; i < len(modes); i++ {
		found = append(found,
			figure.Comparison{Name: ", " + modes[i], Unit: "s", Against: pass, Measured: crowds[i].seconds, Baseline: crowds[0].seconds},
			figure.Comparison{Name: ", " + modes[i] + ", credentials issued", Measured: crowds[i].issued})
	}
	for i, mode := range modes {
		found = append(found, figure.Comparison{Name: ", " + mode + ", attempts repeated", Measured: crowds[i].retries})
	}
	return found, nil
}

func (r *rig) connectAll(ctx context.Context, mode string, into *crowd) error {
	var cleanups lab.Cleanups
	defer cleanups.Close()
	proxy, err := r.startProxy(ctx, &cleanups, mode)
	if err != nil {
		return err
	}
	open, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var clients errgroup.Group
	var attempts atomic.Int64
	began := time.Now()
	for range r.connections {
		clients.Go(func() error {
			return lab.PollFor(ctx, 4*lab.Patience, proxy.Alive, func() error {
				attempts.Add(1)
				return r.connect(open, proxy.Bootstrap, mode)
			})
		})
	}
	if err := clients.Wait(); err != nil {
		return fmt.Errorf("%w\nThe proxy's last output:\n%s", err, proxy.Output())
	}
	into.seconds = append(into.seconds, time.Since(began).Seconds())
	into.retries = append(into.retries, float64(attempts.Load()-int64(r.connections)))
	if mode == pass {
		return nil
	}
	issued, err := proxy.Metrics(ctx, "penstock_login_credentials_issued_total")
	into.issued = append(into.issued, issued)
	return err
}

// connect returns once the broker has answered a request that takes a login. The connection lasts until ctx ends.
func (r *rig) connect(ctx context.Context, address, mode string) error {
	conn, err := link.Dial(ctx, address, r.client(mode))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, conn.Close)
	return conn.Call(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}, 1, new(kmsg.MetadataResponse))
}
