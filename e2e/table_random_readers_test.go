package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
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
	for _, table := range modelTables {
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

func (s *randomFixture) showsEveryWrite(key string) bool {
	return writtenOnce(key) && !s.rekeyed.Load()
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

// follower makes something of a watch's events, which come from one goroutine.
type follower interface {
	// begin comes before each stream. resuming says that the stream goes on from an earlier one.
	begin(resuming bool)
	take(harness.Event) error
	check(want map[string]tableState) error
}

// modelWatcher keeps a follower fed through every fault.
type modelWatcher struct {
	table, query string
	// resumes makes it keep its rows and go from proxy to proxy, at faults and now and then by itself. Any other starts afresh.
	resumes bool

	mu sync.Mutex
	follower
}

func (w *modelWatcher) run(ctx context.Context, s *randomFixture, turn int, random *rand.Rand) {
	retry := time.NewTicker(4 * writePace)
	defer retry.Stop()
	for lastID := ""; ctx.Err() == nil; <-retry.C {
		var headers []string
		if w.resumes && lastID != "" {
			turn, headers = turn+1, []string{"Last-Event-ID", lastID}
		}
		p, begun := s.proxies[turn%len(s.proxies)], false
		for event, err := range p.Events(ctx, "/v1/sow/"+s.Name(w.table)+"/watch?"+w.query, headers...) {
			if err != nil || s.drains && event.Name == "end" && strings.Contains(event.Data, `"reason":"unavailable"`) {
				break // the proxy is down, or still loading
			}
			w.mu.Lock()
			if !begun {
				w.begin(headers != nil)
			}
			begun, lastID, err = true, cmp.Or(event.ID, lastID), errors.Join(w.take(event), s.noteResume(event))
			w.mu.Unlock()
			if err != nil {
				s.t.Errorf("the watcher of %s?%s on %s, with the headers %q: %v", w.table, w.query, p.Addr, headers, err)
				return
			}
			if w.resumes && random.IntN(100) == 0 {
				retry.Reset(4 * writePace) // so that it misses some writes
				break
			}
		}
	}
}

func (w *modelWatcher) check(want map[string]tableState) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.follower.check(want)
}

// noteResume counts the resumes that had something to tell, and refuses a reset for which nothing here gives cause.
func (s *randomFixture) noteResume(event harness.Event) error {
	var data struct {
		Reason  string
		Changes int
	}
	_ = json.Unmarshal([]byte(event.Data), &data) // a heartbeat has none
	if event.Name == "resumed" && data.Changes > 0 {
		s.resumes.Add(1)
	}
	if event.Name != "reset" || slices.Contains([]string{"incomplete", "page", "unavailable"}, data.Reason) {
		return nil
	}
	return fmt.Errorf("it had to start afresh: %s", event.Data)
}

// rowFollower follows a plain watch.
type rowFollower struct {
	// shows is the table whose rows it should end with, less those that fail keep, if that is set.
	shows string
	keep  func(modelRow) bool
	// exact is as in replica.
	exact func(key string) bool

	replica *replica
	// whole is false until the snapshot has ended.
	whole bool
}

func (f *rowFollower) begin(resuming bool) {
	if resuming {
		f.replica.catchingUp = true
		return
	}
	f.replica, f.whole = newReplica(f.exact), false
}

func (f *rowFollower) take(event harness.Event) error {
	r := f.replica
	var row watchedRow
	_ = json.Unmarshal([]byte(event.Data), &row) // a heartbeat has none
	_, held := r.state[row.Key]
	switch {
	case event.Name == "record" && (held || f.whole), event.Name == "remove" && !held && !r.catchingUp, event.Name == "end", event.Name == "resumed" && !f.whole:
		return fmt.Errorf("got %+v, while holding %q", event, r.state[row.Key])
	case event.Name == "record", event.Name == "update":
		return r.put(row.Key, row.Value, row.Delta)
	case event.Name == "remove":
		r.remove(row.Key)
	case event.Name == "snapshot_end":
		f.whole = true
	case event.Name == "resumed":
		r.caughtUp()
	case event.Name == "reset":
		f.begin(false)
	}
	return nil
}

func (f *rowFollower) check(want map[string]tableState) error {
	if !f.whole {
		return errors.New("it has had no snapshot")
	}
	rows := maps.Clone(want[f.shows])
	for key, row := range rows.rows() {
		if f.keep != nil && !f.keep(row) {
			delete(rows, key)
		}
	}
	return f.replica.differs(rows)
}

// watchers gives those of one proxy.
func (s *randomFixture) watchers() []*modelWatcher {
	every := func() follower { return &rowFollower{shows: "latest", exact: s.showsEveryWrite} }
	where := func(keep func(modelRow) bool) follower { return &rowFollower{shows: "latest", keep: keep} }
	above5 := func(row modelRow) bool { return row.Q > 5 }
	all := []*modelWatcher{
		{table: "latest", follower: every()}, {table: "latest", follower: every(), query: "delta=true"},
		{table: "latest", follower: where(above5), query: "filter=/q>5"}, {table: "latest", follower: where(above5), query: "filter=/q>5&delta=true&conflate=30ms"},
		{table: "placed", follower: &rowFollower{shows: "placed"}}, {table: "cities", follower: &rowFollower{shows: "cities"}},
	}
	if s.edition.Load() == 0 {
		return all
	}
	top, middle := s.newPage(modelQuery{order: byQuantityDown, limit: 5}), s.newPage(modelQuery{filter: inShops, order: byQuantityDown, offset: 3, limit: 4})
	return append(all,
		&modelWatcher{table: "latest", resumes: true, follower: every(), query: "delta=true"},
		&modelWatcher{table: "latest", resumes: true, follower: where(func(row modelRow) bool { return row.Shop == 2 }), query: "filter=/shop%3D2"},
		&modelWatcher{table: "placed", resumes: true, follower: &rowFollower{shows: "placed"}},
		&modelWatcher{table: "latest", follower: top, query: top.query.encode() + "&delta=true"},
		&modelWatcher{table: "latest", resumes: true, follower: middle, query: middle.query.encode()})
}
