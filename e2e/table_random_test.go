package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// randomTablesConfig has only what the last release knows, since the upgrade test shares it.
const randomTablesConfig = `
sow:
  - {name: shops-$ID}
  - {name: latest-$ID, source: orders-$ID, key: [/id], version: /v}
  - {name: wide-$ID, source: latest-$ID, filter: /q > 5, conflate: 50ms}
  - name: placed-$ID
    source: latest-$ID
    join: {table: shops-$ID, key: [/shop], as: at}
    select: {v: /v, q: /q, city: /at/city}
  - {name: cities-$ID, source: placed-$ID, group_by: [/city], select: {n: COUNT(*), q: SUM(/q), most: MAX(/q)}}
`

const (
	// Each writer has keysEach keys to itself. The last writes over HTTP, where a retry may repeat a write.
	keysEach, httpWriter = 20, 2
	writePace            = 50 * time.Millisecond
)

// randomFixture is writers and readers of the same tables on several proxies.
type randomFixture struct {
	*harness.Scenario
	t       *testing.T
	proxies []*harness.Proxy
	writes  atomic.Int64
	// drains says that proxies are shut down in order, which ends their watches.
	drains bool
	seed   uint64
	// edition is that of the config. From 1 on, the readers use indexes, pages and resumes too.
	edition atomic.Int64
	// rekeyed says that "latest" itself has been changed. The writes that come meanwhile are folded into its differences.
	rekeyed atomic.Bool
	// resumes and pagedQueries count those that were checked while writes went on.
	resumes, pagedQueries atomic.Int64

	mu     sync.Mutex
	orders map[int]modelRow
	cities map[int]string
	// written has every row that "latest" may ever show.
	written map[modelRow]bool
	// deletes has the versions that are deletes, by key.
	deletes map[string][]int
}

func newRandomFixture(t *testing.T, s *harness.Scenario) *randomFixture {
	s.Topic("orders", 3)
	s.Topic("shops", 2, "cleanup.policy=compact")
	return &randomFixture{Scenario: s, t: t, orders: map[int]modelRow{}, cities: map[int]string{}, written: map[modelRow]bool{}, deletes: map[string][]int{}}
}

func maintainerOf(table string) string { return "sow/" + table }

func (s *randomFixture) awaitWrites(count int) {
	before := s.writes.Load()
	s.Until("more writes", func() bool { return s.writes.Load() >= before+int64(count) || s.t.Failed() })
}

// play starts the readers and the writers. audit stops the writers, and compares every reader with the model.
func (s *randomFixture) play(every time.Duration) (audit func()) {
	t := s.t
	s.awaitReady()
	reading, stopReading := context.WithCancel(t.Context())
	writing, stopWriting := context.WithCancel(reading)
	var readers, writers sync.WaitGroup
	defer t.Cleanup(func() { stopReading(); writers.Wait(); readers.Wait() })
	checks := s.startConsumers()
	for turn, p := range s.proxies {
		for _, w := range s.watchers() {
			random := rand.New(rand.NewPCG(uint64(len(checks)), s.seed))
			readers.Go(func() { w.run(reading, s, turn, random) })
			checks[fmt.Sprintf("watcher %d, of %s?%s, first on %s", len(checks), w.table, w.query, p.Addr)] = w.check
		}
	}
	if s.edition.Load() > 0 {
		writers.Go(func() { s.queryAtRandom(writing) })
		checks["the queries by index"] = s.checkEveryQuery
	}
	for number, step := range []func(*rand.Rand) error{s.plainWriter(), s.transactionalWriter(), s.httpWriter(), s.shopWriter()} {
		writers.Go(func() {
			random, pace := rand.New(rand.NewPCG(uint64(number), s.seed)), time.NewTicker(every)
			defer pace.Stop()
			for ; writing.Err() == nil; <-pace.C {
				if err := step(random); err != nil && reading.Err() == nil {
					t.Errorf("writer %d: %v", number, err)
					return
				}
			}
		})
	}
	return func() {
		stopWriting()
		writers.Wait()
		s.expectModel(checks)
	}
}

func (s *randomFixture) expectModel(checks map[string]modelCheck) {
	t, want := s.t, edition(s.edition.Load()).recompute(s.orders, s.cities)
	s.awaitReady()
	for _, p := range s.proxies {
		for table, rows := range want {
			if err := s.query(p, table).differs(rows); err != nil {
				t.Errorf("a query of %s: %v", table, err)
			}
		}
	}
	for name, check := range s.startConsumers() {
		checks["late, "+name] = check
	}
	checks["the brokers' log"] = func(want map[string]tableState) (err error) {
		for table, rows := range want {
			err = errors.Join(err, s.replay(s.ReadAll(s.Name(table), client.ReadCommitted)).differs(rows))
		}
		return err
	}
	if t.Failed() {
		t.FailNow() // A reader that has given up would only be waited for.
	}
	for name, check := range checks {
		s.Eventually(name, func() error { return check(want) })
	}
	all, committed := s.ReadAll(s.Name("latest"), client.ReadUncommitted), s.ReadAll(s.Name("latest"), client.ReadCommitted)
	s.expectEveryWrite()
	t.Logf("%d writes, %d readers; the table has %d committed records and %d aborted", s.writes.Load(), len(checks), len(committed), len(all)-len(committed))
}

func (s *randomFixture) expectEveryWrite() {
	s.replayInto(newReplica(s.showsEveryWrite), s.ReadAll(s.Name("latest"), client.ReadCommitted))
}

func (s *randomFixture) awaitReady() {
	for _, p := range s.proxies {
		for _, table := range modelTables {
			p.AwaitStatus("/v1/sow/"+s.Name(table)+"?limit=0", http.StatusOK)
		}
	}
}

func (s *randomFixture) query(p *harness.Proxy, table string) *replica {
	var answer struct{ Records []watchedRow }
	harness.Must(s.t, json.Unmarshal([]byte(p.AwaitStatus("/v1/sow/"+s.Name(table), http.StatusOK)), &answer))
	r := newReplica(nil)
	for _, row := range answer.Records {
		harness.Must(s.t, r.put(row.Key, row.Value, false))
	}
	return r
}

// nextWrite changes the model, and gives the record that does the same to the table.
func (s *randomFixture) nextWrite(random *rand.Rand, writer int, versions map[int]int) *kgo.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes.Add(1)
	id := writer*keysEach + random.IntN(keysEach)
	versions[id]++
	row, exists := s.orders[id]
	row.ID, row.Version, row.Q = id, versions[id], random.IntN(10)
	record := &kgo.Record{Topic: s.Name("orders"), Key: []byte(strconv.Itoa(id))}
	op := func(name string) { record.Headers = []kgo.RecordHeader{{Key: "penstock-op", Value: []byte(name)}} }
	switch luck := random.IntN(10); {
	case exists && luck < 2 && writer != httpWriter:
		s.deletes[string(record.Key)] = append(s.deletes[string(record.Key)], row.Version)
		if delete(s.orders, id); luck == 0 {
			op("delete")
			record.Value = fmt.Appendf(nil, `{"id":%d}`, id)
		}
		return record
	case exists && luck < 6:
		op("merge")
		record.Value = fmt.Appendf(nil, `{"id":%d,"v":%d,"q":%d}`, id, row.Version, row.Q)
	default:
		row.Shop = random.IntN(6)
		record.Value = []byte(canonical(row))
	}
	s.orders[id], s.written[row] = row, true
	return record
}

func (s *randomFixture) patience() (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.t.Context(), client.Patience)
}

// produceOrClose ends with ctx, which a record that may have reached a broker would ignore.
func produceOrClose(ctx context.Context, producer *kgo.Client, records ...*kgo.Record) error {
	defer context.AfterFunc(ctx, producer.Close)()
	return producer.ProduceSync(ctx, records...).FirstErr()
}

func (s *randomFixture) plainWriter() func(*rand.Rand) error {
	producer, versions := s.Franz(client.Conn{Bootstrap: s.proxies[0].Addr + "," + s.proxies[1].Addr}), map[int]int{}
	return func(random *rand.Rand) error {
		ctx, cancel := s.patience()
		defer cancel()
		return produceOrClose(ctx, producer, s.nextWrite(random, 0, versions), s.nextWrite(random, 0, versions))
	}
}

func (s *randomFixture) transactionalWriter() func(*rand.Rand) error {
	// With no proxy, franz-go keeps a frozen broker as its coordinator until its metadata is renewed.
	connect := func() *kgo.Client {
		return s.Franz(s.Direct, kgo.TransactionalID(s.Name("writer")), kgo.TransactionTimeout(client.Patience), kgo.MetadataMaxAge(5*time.Second))
	}
	producer, versions := connect(), map[int]int{}
	transact := func(end kgo.TransactionEndTry, records []*kgo.Record) error {
		ctx, cancel := s.patience()
		defer cancel()
		return errors.Join(producer.BeginTransaction(), produceOrClose(ctx, producer, records...), producer.EndTransaction(ctx, end))
	}
	return func(random *rand.Rand) error {
		end, records := kgo.TryAbort, []*kgo.Record{{Topic: s.Name("orders"), Value: fmt.Appendf(nil, `{"id":%d,"v":1e9,"aborted":true}`, keysEach)}}
		if random.IntN(4) > 0 {
			end, records = kgo.TryCommit, []*kgo.Record{s.nextWrite(random, 1, versions), s.nextWrite(random, 1, versions)}
		}
		err := transact(end, records)
		// Kafka can say so around a coordinator's thaw, and leave the transaction open. A new producer aborts that.
		if errors.Is(err, kerr.ProducerFenced) {
			s.t.Logf("the transactional writer starts again after: %v", err)
			producer.Close()
			producer = connect()
			err = transact(end, records)
		}
		return err
	}
}

func (s *randomFixture) httpWriter() func(*rand.Rand) error {
	versions := map[int]int{}
	return func(random *rand.Rand) error {
		ctx, cancel := s.patience()
		defer cancel()
		record, headers := s.nextWrite(random, httpWriter, versions), map[string]string{}
		for _, header := range record.Headers {
			headers[header.Key] = string(header.Value)
		}
		body := canonical(map[string]any{"records": []any{map[string]any{"key": string(record.Key), "value": string(record.Value), "headers": headers}}})
		for turn := random.IntN(len(s.proxies)); ; turn++ {
			status, answer, err := s.proxies[turn%len(s.proxies)].Try(http.MethodPost, "/v1/topics/"+record.Topic+"/records", body)
			if err == nil && status == http.StatusOK {
				return nil
			}
			if ctx.Err() != nil || err == nil && status != http.StatusServiceUnavailable {
				return errors.Join(err, fmt.Errorf("status %d: %s", status, answer))
			}
		}
	}
}

func (s *randomFixture) shopWriter() func(*rand.Rand) error {
	producer := s.Franz(s.Direct)
	return func(random *rand.Rand) error {
		if random.IntN(10) > 0 {
			return nil
		}
		ctx, cancel := s.patience()
		defer cancel()
		shop := random.IntN(6)
		record := &kgo.Record{Topic: s.Name("shops"), Key: []byte(strconv.Itoa(shop))}
		s.mu.Lock()
		if delete(s.cities, shop); random.IntN(4) > 0 {
			s.cities[shop] = fmt.Sprint("city", random.IntN(3))
			record.Value = fmt.Appendf(nil, `{"city":%q}`, s.cities[shop])
		}
		s.mu.Unlock()
		return produceOrClose(ctx, producer, record)
	}
}
