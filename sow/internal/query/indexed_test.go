package query

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
)

// changingTable gets random writes, and indexes that come and go.
type changingTable struct {
	*rand.Rand
	t       *testing.T
	table   Table
	rows    *index.Index
	open    func() *index.Index
	indexes []*expr.Expr
	offset  int64
	starts  [2]int64
}

func (c *changingTable) pick(choices ...string) string { return choices[c.IntN(len(choices))] }

func (c *changingTable) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *changingTable) constant() string {
	return c.pick("1", "2", "2.5", "-1", "'2'", "'a'", "'ab'", "'b'", "TRUE", fmt.Sprint(c.IntN(40)))
}

func (c *changingTable) value() string {
	return c.pick("1", "1", "1", "2", "2.0", "2.5", "-1", `"2"`, `"a"`, `"ab"`, `"b"`, "true", "null", `{"x":1}`, "[]", `[1,2,"2"]`, `["a",["ab"],-1]`, fmt.Sprint(c.IntN(40)))
}

func (c *changingTable) write() {
	partition := c.Int32N(2)
	var records []*kgo.Record
	for range 1 + c.IntN(120) {
		c.offset++
		record := &kgo.Record{Partition: partition, Offset: c.offset, Key: fmt.Append(nil, "k", c.IntN(300))}
		if n := c.IntN(20); n > 2 {
			record.Value = fmt.Appendf(nil, `{"a":%s,"b":%d}`, c.value(), c.IntN(200))
		} else if n == 0 {
			record.Value = []byte(`{"a":1,"b":`)
		}
		records = append(records, record)
	}
	if c.IntN(10) == 0 {
		c.starts[partition] = max(c.starts[partition], c.offset-600)
	}
	c.must(c.rows.Apply(c.t.Context(), partition, records, nil, c.starts[partition], c.offset+1))
}

func (c *changingTable) changeIndexes() {
	c.indexes = nil
	for _, source := range []string{"/a", "/b", "/b % 3"} {
		if e, _ := expr.Compile(source); c.IntN(5) > 0 {
			c.indexes = append(c.indexes, e)
		}
	}
	c.must(c.rows.SetIndexes(c.table, c.indexes))
}

func (c *changingTable) step() {
	switch c.write(); c.IntN(6) {
	case 0:
		c.changeIndexes()
	case 1:
		if c.rows.Disk() != nil {
			before := slices.Collect(c.rows.Snapshot().Rows())
			c.rows.Close(errLimitReached, true)
			c.rows = c.open()
			c.must(c.rows.SetIndexes(c.table, c.indexes))
			if after := c.rows.Snapshot(); !slices.Equal(slices.Collect(after.Rows()), before) || after.Len() != len(before) {
				c.t.Fatalf("%d rows came back from disk, of %d", after.Len(), len(before))
			}
		}
	default:
		_, err := c.rows.Build(c.t.Context())
		c.must(err)
	}
}

func (c *changingTable) condition() string {
	return c.pick("/a = "+c.constant(), "/a "+c.pick("<", "<=", ">", ">=")+" "+c.constant(), "/a IN ("+c.constant()+", "+c.constant()+")", "/a IS NULL",
		"/a LIKE 'a%'", fmt.Sprint("/b = ", c.IntN(200)), fmt.Sprint("/b BETWEEN ", c.IntN(100), " AND ", 50+c.IntN(100)), "/b % 3 = 1",
		"KEY() LIKE 'k1%'", "KEY() >= 'k28'", "/a != 1")
}

func (c *changingTable) answer(limits *Limits, plan Plan, sources ...Source) (rows []Record) {
	c.must(runPlan(c.t, limits, plan, sources, func(record Record) error {
		rows = append(rows, Record{Table: record.Table, Row: record.Row})
		return nil
	}))
	return rows
}

// compare runs one random query on the indexes and on the plain rows, and gives its access.
func (c *changingTable) compare(limits *Limits, snapshot index.Snapshot) string {
	filter := c.pick("", c.condition(), c.condition(), c.condition()+c.pick(" AND ", " OR ")+c.condition())
	order := c.pick("", "", "/a", "/a DESC", "/b DESC", "/b", "/a DESC, /b", "/b % 3 DESC", "/b % 3, /a DESC", "KEY() DESC")
	plan, err := Compile(filter, order, "")
	c.must(err)
	stored, plain := []Source{Stored(c.table, snapshot)}, []Source{InMemory(c.table, slices.Values(slices.Collect(snapshot.Rows())))}
	if other := (Table{Name: "u"}); c.IntN(8) == 0 {
		stored, plain = append(stored, Stored(other, snapshot)), append(plain, Source{Table: other, Pages: plain[0].Pages})
	}
	want := c.answer(limits, plan, plain...)
	if unordered := plan; order == "" {
		if unordered.RowsOnly = true; len(c.answer(limits, unordered, stored...)) != len(want) {
			c.t.Fatalf("%q does not count %d rows", filter, len(want))
		}
	}
	if len(want) > 0 && c.IntN(2) == 0 {
		at := c.IntN(len(want))
		cursor, err := limits.CursorAt(c.t.Context(), &plan, &Table{Name: want[at].Table}, want[at].Row)
		c.must(err)
		plan.After, err = plan.ParseCursor(cursor.String())
		c.must(err)
		want = want[at+1:]
	}
	if c.IntN(3) > 0 {
		plan.Offset, plan.Limit = c.IntN(2)*c.IntN(len(want)+2), 1+c.IntN(50)
		want = want[min(plan.Offset, len(want)):min(plan.end(), len(want))]
	}
	explained := (&Pin{limits: limits}).Explain(&plan, stored)[0]
	if got := c.answer(limits, plan, stored...); !slices.EqualFunc(got, want, func(a, b Record) bool { return a.Table == b.Table && a.Row == b.Row }) {
		c.t.Fatalf("%q by %q, %d from %d after %+v (%s): got %d rows, want %d", filter, order, plan.Limit, plan.Offset, plan.After, explained.Summary, len(got), len(want))
	}
	return fmt.Sprint(explained.Access, " ", explained.Sorts)
}

func TestEveryIndexedAnswerIsThatOfAScan(t *testing.T) {
	for seed, kind := range []struct{ onDisk, inPlace bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprintf("%+v", kind), func(t *testing.T) {
			t.Parallel()
			dir, limits := disk.NewDir(t.TempDir(), zap.NewNop()), NewLimits(nil)
			limits.heavyBytes = 8 << 10
			c := &changingTable{Rand: rand.New(rand.NewPCG(uint64(seed), 1)), t: t, table: Table{Name: "t"}}
			c.open = func() *index.Index {
				if kind.onDisk {
					rows, err := index.Open(dir, "t", "topic", kind.inPlace, nil, 1<<30)
					c.must(err)
					return rows
				} else if kind.inPlace {
					return index.NewInPlace(nil, 1<<30)
				}
				return index.New(nil, 1<<30)
			}
			c.rows = c.open()
			defer func() { c.rows.Close(errLimitReached, false) }()
			c.rows.Grow(2)
			c.changeIndexes()
			used := map[string]int{}
			for range 30 {
				// The writes after a snapshot must not reach its indexes.
				c.step()
				snapshot := c.rows.Snapshot()
				c.write()
				for range 12 {
					used[c.compare(limits, snapshot)]++
				}
			}
			if len(used) < 6 || used["index false"] < 20 {
				t.Errorf("the plans were too few kinds: %v", used)
			}
		})
	}
}

func FuzzACursorIsRefusedOrUsable(f *testing.F) {
	plan, _ := Compile("", "/a DESC, /b", "")
	f.Add((&Cursor{Values: []byte{1, 2, 3}, FirstBytes: 2, Table: "t", Key: []byte("k"), Order: plan.orderDigest()}).String())
	f.Add(cursorPrefix + "e30")
	f.Fuzz(func(t *testing.T, text string) {
		cursor, err := plan.ParseCursor(text)
		if err != nil || cursor == nil {
			return
		}
		if again, err := plan.ParseCursor(cursor.String()); err != nil || !slices.Equal(again.indexKey(true), cursor.indexKey(true)) {
			t.Errorf("%q is not the same when written again: %v", text, err)
		}
	})
}
