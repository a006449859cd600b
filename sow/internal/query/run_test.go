package query

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
)

type modelRow struct {
	table, key string
	n          int
}

func runPlan(t *testing.T, limits *Limits, plan Plan, sources []Source, visit func(Record) error) error {
	t.Helper()
	pin, err := limits.Pin(t.Context(), nil, plan.Heavy())
	if err != nil {
		return err
	}
	defer pin.Release()
	return pin.Run(t.Context(), &plan, sources, visit)
}

func twoTables(random *rand.Rand) (model []modelRow, sources []Source) {
	for _, table := range []string{"a", "b"} {
		var rows []index.Row
		for i := range 1500 {
			row := modelRow{table, fmt.Sprintf("%04d", i), random.IntN(50)}
			model, rows = append(model, row), append(rows, index.NewRow(&kgo.Record{Key: []byte(row.key), Value: fmt.Appendf(nil, `{"n":%d}`, row.n)}))
		}
		sources = append(sources, InMemory(Table{Name: table}, slices.Values(rows)))
	}
	return model, sources
}

func TestAResultIsTheSameHoweverLittleMemoryItsSortHas(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	model, sources := twoTables(random)
	for range 40 {
		least, order := random.IntN(50), []string{"", "/n DESC"}[random.IntN(2)]
		plan, err := Compile(fmt.Sprint("/n >= ", least), order, "")
		if err != nil {
			t.Fatal(err)
		}
		plan.Offset, plan.Limit = random.IntN(1200), random.IntN(2500)
		want := slices.DeleteFunc(slices.Clone(model), func(row modelRow) bool { return row.n < least })
		if order != "" {
			slices.SortStableFunc(want, func(a, b modelRow) int { return cmp.Compare(b.n, a.n) })
		}
		want = want[min(plan.Offset, len(want)):min(plan.end(), len(want))]
		limits := NewLimits(nil)
		limits.heavyBytes = 1 << (15 + random.IntN(6))
		var got []modelRow
		err = runPlan(t, limits, plan, sources, func(record Record) error {
			row := modelRow{table: record.Table, key: record.Row.Key()}
			_, err := fmt.Sscanf(string(record.Value), `{"n":%d}`, &row.n)
			got = append(got, row)
			return err
		})
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("%+v gave %d rows, not %d, and %v", plan, len(got), len(want), err)
		}
	}
}

func TestSnapshotsAreBoundedInNumberAndAge(t *testing.T) {
	_, sources := twoTables(rand.New(rand.NewPCG(1, 1)))
	plan, _ := Compile("", "", "")
	limits := NewLimits(nil)
	limits.pins, limits.wait = newLimiter(1, "queries"), time.Millisecond
	err := runPlan(t, limits, plan, sources, func(Record) error { return runPlan(t, limits, plan, nil, nil) })
	if _, busy := errors.AsType[*failure.Unavailable](err); !busy {
		t.Errorf("a second query gave %v", err)
	}
	limits.pinAge, limits.wait = 0, time.Minute
	err = runPlan(t, limits, plan, sources, func(Record) error { return nil })
	if _, old := errors.AsType[*failure.Unavailable](err); !old || len(limits.pins.all) != 0 {
		t.Errorf("an old snapshot gave %v", err)
	}
}
