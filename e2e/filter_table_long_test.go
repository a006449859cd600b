//go:build kafka && long

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// compactEagerly has the broker clean both tables as soon as it can.
func (b *dealBook) compactEagerly() {
	var changes []kadm.AlterConfig
	for name, value := range map[string]string{"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "min.compaction.lag.ms": "0"} {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	altered, err := b.Admin.AlterTopicConfigs(b.Context(), changes, b.tables...)
	harness.Must(b.t, err)
	for _, topic := range altered {
		harness.Must(b.t, topic.Err)
	}
}

func TestARowThatLeftWhileItsReaderWasAwayIsRemovedAfterCompaction(t *testing.T) {
	b := beginDealBook(t, suite.Begin(t), suite.Client(t, client.FranzGo), eastDeskOnly, 1)
	leaveWhileAway(b, func() {
		b.p.Start()
		b.compactEagerly()
		for _, table := range b.tables {
			// The cleaner leaves the last segment alone, so each look starts another.
			b.Until("the cleaner to remove every version that matched of the rows that left", func() bool {
				b.write("filler west 1")
				return !slices.ContainsFunc(b.ReadAll(table, client.ReadCommitted), func(r client.Record) bool {
					return r.Key != "b" && strings.Contains(r.Value, "east")
				})
			})
		}
		b.p.Kill()
	})
}

func TestAFilteredGroupEndsWithItsTableThroughCrashesKillsAndCompaction(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		seed := harness.Seed(t)
		t.Log("seed", seed)
		random, b := rand.New(rand.NewPCG(seed, 0)), beginDealBook(t, s, c, eastDeskOnly, 3)
		b.compactEagerly()
		want, allowed := map[string]string{}, map[string]bool{}
		write := func() {
			var rows []string
			for range 40 {
				number, qty := random.IntN(60), random.IntN(10)
				key, desk := fmt.Sprint("k", number), []string{"east", "east", "west"}[random.IntN(3)]
				if number >= 45 {
					desk = "west"
				}
				row := fmt.Sprint(key, " ", desk, " ", qty)
				switch delete(want, key); {
				case qty == 0:
					row = key
				case desk == "east" && qty > 3:
					want[key] = row
				}
				rows, allowed[key] = append(rows, row), allowed[key] || desk == "east" && qty > 0
			}
			b.write(rows...)
		}
		// These rows keep every partition's commit off its beginning, from where a reader must start empty.
		for i := range 30 {
			key := fmt.Sprint("fixed", i)
			want[key], allowed[key] = key+" east 9", true
			b.write(want[key])
		}
		var earlier []client.Record
		for round := range 4 {
			write()
			r := b.read(b.p, "group", "/qty > 3")
			for step := range 4 {
				if write(); round == 1 && step == 1 {
					b.p.Kill()
					b.p.Start()
				}
				b.Eventually("the consumer to hold the filtered tables", func() error { return dealsHeld(t, b.tables, slices.Concat(earlier, r.Records()), want, allowed) })
				if step == 0 {
					b.Eventually("a commit", r.Commit)
				}
			}
			if round == 2 {
				r.Kill()
			} else {
				r.Close()
			}
			earlier = append(earlier, r.Records()...)
			write()
		}
	})
}

// dealsHeld applies records, and compares what that gives for each table.
func dealsHeld(t *testing.T, tables []string, records []client.Record, want map[string]string, allowed map[string]bool) error {
	for _, table := range tables {
		held := map[string]string{}
		for _, r := range tableRecordsOf(table, records) {
			if !allowed[r.Key] {
				t.Fatalf("the consumer heard of a key that it was never allowed: %+v", r)
			}
			if held[r.Key] = dealOf(r); r.Tombstone {
				delete(held, r.Key)
			}
		}
		if !maps.Equal(held, want) {
			return fmt.Errorf("of %s it holds %v, want %v", table, held, want)
		}
	}
	return nil
}
