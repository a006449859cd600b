package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

type modelCheck func(want map[string]tableState) error

// startConsumers starts one for each proxy and isolation level.
func (s *randomFixture) startConsumers() map[string]modelCheck {
	checks, tables := map[string]modelCheck{}, map[string]string{}
	for table := range maps.Keys(recompute(nil, nil)) {
		tables[s.Name(table)] = table
	}
	for _, p := range s.proxies {
		for _, isolation := range []client.Isolation{client.ReadCommitted, client.ReadUncommitted} {
			config := client.ConsumerConfig{Conn: p.Conn(), Isolation: isolation}
			for topic := range tables {
				for partition := range int32(3) {
					config.Assign = append(config.Assign, client.Partition{Topic: topic, Partition: partition})
				}
			}
			consumer := suite.Client(s.t, client.FranzGo).Consumer(s.t, config)
			checks[fmt.Sprintf("the %s consumer on %s", isolation, p.Addr)] = func(want map[string]tableState) (err error) {
				records := consumer.Records()
				for topic, table := range tables {
					err = errors.Join(err, s.replay(tableRecordsOf(topic, records)).differs(want[table]))
				}
				return err
			}
		}
	}
	return checks
}

// writtenOnce is true of the keys of "latest" whose writers never repeat a write.
func writtenOnce(key string) bool {
	id, _ := strconv.Atoi(key)
	return id < httpWriter*keysEach
}

func (s *randomFixture) replay(records []client.Record) *replica {
	return s.replayInto(newReplica(nil), records)
}

func (s *randomFixture) replayInto(r *replica, records []client.Record) *replica {
	for _, record := range records {
		if record.Tombstone {
			r.remove(record.Key)
		} else {
			harness.Must(s.t, r.put(record.Key, json.RawMessage(record.Value), false))
		}
	}
	return r
}

type watchedRow struct {
	Key   string
	Value json.RawMessage
	Delta bool
}

// modelWatcher starts afresh whenever its proxy has died.
type modelWatcher struct {
	table, query string
	// shows is the table whose rows it should end with.
	shows string
	exact bool

	mu      sync.Mutex
	replica *replica
}

func (w *modelWatcher) run(ctx context.Context, s *randomFixture, p *harness.Proxy) {
	retry := time.NewTicker(4 * writePace)
	defer retry.Stop()
	for ; ctx.Err() == nil; <-retry.C {
		r := newReplica(func(key string) bool { return w.exact && writtenOnce(key) })
		for event, err := range p.Events(ctx, "/v1/sow/"+s.Name(w.table)+"/watch?"+w.query) {
			if err != nil {
				break // the proxy is down, or still loading
			}
			if s.drains && event.Name == "end" && strings.Contains(event.Data, `"reason":"unavailable"`) {
				break
			}
			if err := w.take(r, event); err != nil {
				s.t.Errorf("the watcher of %s?%s: %v", w.table, w.query, err)
				return
			}
		}
	}
}

func (w *modelWatcher) take(r *replica, event harness.Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var row watchedRow
	_ = json.Unmarshal([]byte(event.Data), &row) // a heartbeat has none
	_, held := r.state[row.Key]
	switch {
	case event.Name == "record" && held, event.Name == "remove" && !held, event.Name == "end":
		return fmt.Errorf("got %+v, while holding %q", event, r.state[row.Key])
	case event.Name == "record", event.Name == "update":
		return r.put(row.Key, row.Value, row.Delta)
	case event.Name == "remove":
		r.remove(row.Key)
	case event.Name == "snapshot_end":
		w.replica = r
	}
	return nil
}

func (w *modelWatcher) check(want map[string]tableState) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.replica == nil {
		return errors.New("it has had no snapshot")
	}
	return w.replica.differs(want[w.shows])
}
