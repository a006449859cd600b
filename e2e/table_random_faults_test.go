package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// Each edition moves the filter of "wide", renames a column of "placed", and adds or drops an index.
// The last gives "latest" another key that means the same.
const editionConfig = `
data_dir: $FOLDER
cluster: {heartbeat_timeout: 4s}
sow:
  - {name: shops-$ID, storage: $ONE}
  - {name: latest-$ID, storage: $OTHER, source: orders-$ID, key: [$KEY], version: /v, index: [/q, /shop $INDEX]}
  - {name: wide-$ID, storage: $ONE, source: latest-$ID, filter: /q > $ABOVE, conflate: 50ms}
  - name: placed-$ID
    storage: $ONE
    source: latest-$ID
    join: [{table: shops-$ID, key: [/shop], as: at}, {table: shops-$ID, key: [/q], as: near}]
    select: {v: /v, q: /q, city: /at/city, near: /near/city, id$EDITION: /id}
  - {name: cities-$ID, storage: $OTHER, source: placed-$ID, group_by: [/city], select: {n: COUNT(*), q: SUM(/q), most: MAX(/q)}}
`

// faultSchedule strikes two proxies.
type faultSchedule struct {
	*randomFixture
	random   *rand.Rand
	upstream string
	folders  []string
}

// It runs alone, since four jobs that never rest are all that a small cluster can bear.
func TestTablesEqualTheirModelWhileMaintainersAreKilledAndFrozen(t *testing.T) {
	s := &faultSchedule{randomFixture: newRandomFixture(t, suite.Alone(t)), folders: []string{t.TempDir(), t.TempDir()}}
	s.seed = harness.Seed(t)
	t.Logf("SEED=%d", s.seed)
	relay, upstream := s.NewRelay()
	s.random, s.upstream, s.proxies = rand.New(rand.NewPCG(s.seed, 0)), upstream, []*harness.Proxy{s.NewProxy(), s.NewProxy()}
	s.writeNextEdition()
	for _, p := range s.proxies {
		p.Start()
	}
	audit := s.play(writePace)
	// The first has a source, and the second is a view whose rows sum up others.
	for _, table := range []string{s.Name("latest"), s.Name("cities")} {
		s.awaitWrites(60)
		s.FreezeOwner(relay, maintainerOf(table), table, s.proxies...).AwaitStatus("/readyz", http.StatusOK)
	}
	rounds := 4
	if harness.Long {
		rounds = 16
	}
	for round := 0; round < rounds && !t.Failed(); round++ {
		s.awaitWrites(60)
		victim := s.Owner(maintainerOf(s.Name(modelTables[round/2%len(modelTables)])), s.proxies...)
		if round == rounds-1 {
			s.expectEveryWrite()
			s.rekeyed.Store(true)
		}
		if round%2 == 1 {
			s.changeDefinitions()
		}
		s.kill(victim, round%2 == 0)
	}
	s.awaitChanges()
	s.Until("a resume and a paged query among the writes", func() bool { return s.resumes.Load() > 0 && s.pagedQueries.Load() > 0 || t.Failed() })
	audit()
	s.expectOnlyDifferences()
	t.Logf("%d resumes that brought changes, %d paged queries among the writes", s.resumes.Load(), s.pagedQueries.Load())
}

// writeNextEdition leaves it to the seed which tables are on disk.
func (s *faultSchedule) writeNextEdition() {
	e, storage := edition(s.edition.Add(1)), []string{"memory", "disk"}
	key := "/id"
	if s.rekeyed.Load() {
		key = "/id + 0"
	}
	for i, p := range s.proxies {
		p.Configure(s.upstream + strings.NewReplacer(
			"$FOLDER", s.folders[i], "$ONE", storage[s.seed%2], "$OTHER", storage[1-s.seed%2], "$EDITION", fmt.Sprint(e), "$ABOVE", fmt.Sprint(e.wideAbove()),
			"$KEY", key, "$INDEX", []string{", /v", ""}[e%2],
		).Replace(editionConfig))
	}
}

// changeDefinitions reloads one proxy or both. The other finds its file changed a moment later, or starts with it.
func (s *faultSchedule) changeDefinitions() {
	s.writeNextEdition()
	for _, i := range s.random.Perm(2)[s.random.IntN(2):] {
		s.reload(s.proxies[i])
	}
}

func (s *faultSchedule) reload(p *harness.Proxy) {
	if status, answer := p.HTTP(http.MethodPost, "/v1/reload", ""); status != http.StatusOK {
		s.t.Fatalf("reload: %d %s", status, answer)
	}
}

// kill strikes within about half a second, and perhaps again while the victim starts and loads.
func (s *faultSchedule) kill(victim *harness.Proxy, twice bool) {
	s.awaitWrites(s.random.IntN(50))
	if victim.Kill(); twice {
		victim.Launch()
		s.awaitWrites(s.random.IntN(50))
		victim.Kill()
	}
	latest := "/v1/sow/" + s.Name("latest") + "?limit=0"
	s.proxies[1-slices.Index(s.proxies, victim)].AwaitStatus(latest, http.StatusOK)
	victim.Start()
	victim.AwaitStatus(latest, http.StatusOK)
}

// awaitChanges waits until the topics have the rows of the last edition.
func (s *faultSchedule) awaitChanges() {
	for _, p := range s.proxies {
		s.reload(p)
		s.Eventually("the change of definition", func() error {
			if tables := p.AwaitStatus("/v1/sow", http.StatusOK); strings.Contains(tables, `"change":`) {
				return fmt.Errorf("the tables are %s", tables)
			}
			return nil
		})
	}
}

// expectOnlyDifferences looks at tables from which no edition takes a row. So one may go only if a writer
// deleted it, though a change that finds that out first gives its own reason.
func (s *faultSchedule) expectOnlyDifferences() {
	for _, table := range []string{"latest", "placed"} {
		had, gone := map[string]int{}, map[string]bool{}
		deletedBefore := func(key string, version int) bool {
			return slices.ContainsFunc(s.deletes[key], func(deleted int) bool { return had[key] < deleted && deleted < version })
		}
		for _, record := range s.ReadAll(s.Name(table), client.ReadCommitted) {
			row := modelRow{Version: math.MaxInt}
			if !record.Tombstone {
				harness.Must(s.t, json.Unmarshal([]byte(record.Value), &row))
			}
			if (record.Tombstone || gone[record.Key]) && !deletedBefore(record.Key, row.Version) {
				s.t.Fatalf("%s lost a row after version %d, which nobody deleted; see %+v", table, had[record.Key], record)
			}
			if table == "latest" && writtenOnce(record.Key) && row.Version == had[record.Key] {
				s.t.Fatalf("a row that had not changed was written again: %+v", record)
			}
			if gone[record.Key] = record.Tombstone; !record.Tombstone {
				had[record.Key] = row.Version
			}
		}
	}
}
