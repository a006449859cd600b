//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const readLimit = 3 * time.Minute

type filter struct{ quantity int }

func (f filter) String() string { return fmt.Sprint("/qty = ", f.quantity) }

// tally sums up values in any order.
type tally struct {
	records   int
	checksums uint64
}

func (t *tally) add(value []byte) {
	t.records++
	t.checksums += uint64(crc32.ChecksumIEEE(value))
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, read int, _, _ time.Duration, _ error) {
	c.Add(int64(read))
}

// consume reads so many records with a new client, and gives the bytes that it received.
func (s *testbed) consume(ctx context.Context, bootstrap string, records int, each func(value []byte), more ...kgo.Opt) (received int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	var counter byteCounter
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(bootstrap), kgo.ConsumeTopics(s.id), kgo.WithHooks(&counter)}, more...)...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	for read := 0; read < records; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return 0, fmt.Errorf("after %d of %d records: %w", read, records, err)
		}
		for record := range fetches.RecordsAll() {
			each(record.Value)
			read++
		}
	}
	return counter.Load(), nil
}

// keep is the application, which is the same wherever the filter runs. It reads so many records, which must have all the matches.
func (s *testbed) keep(ctx context.Context, bootstrap string, f filter, records int, more ...kgo.Opt) (received int64, _ error) {
	var kept tally
	received, err := s.consume(ctx, bootstrap, records, func(value []byte) {
		var order struct {
			Quantity int `json:"qty"`
		}
		if json.Unmarshal(value, &order) == nil && order.Quantity == f.quantity {
			kept.add(value)
		}
	}, more...)
	if want := s.byQuantity[f.quantity]; err == nil && kept != want {
		err = fmt.Errorf("with %s, the count and checksum are %v, and not %v", f, kept, want)
	}
	return received, err
}

// keepFiltered reads no more records than match, so any other that the proxy shows fails it.
func (s *testbed) keepFiltered(ctx context.Context, bootstrap string, f filter) (received int64, _ error) {
	return s.keep(ctx, bootstrap, f, s.byQuantity[f.quantity].records, kgo.ClientID("bench?filter="+f.String()))
}
