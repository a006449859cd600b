package index

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/sow/internal/disk"
)

func compiled(t *testing.T, source string) *expr.Expr {
	t.Helper()
	e, err := expr.Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// Keys are written to any partition, so many have an older record in another. The logs are read after further writes.
func TestANarrowedLogHasEveryMatchingRecordOfItsPartitionInOrder(t *testing.T) {
	onDisk, err := Open(disk.NewDir(t.TempDir(), zap.NewNop()), "t", "id", true, nil, 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	defer onDisk.Close(ErrFull, false)
	for _, x := range []*Index{NewInPlace(nil, 1<<30), onDisk} {
		table, random := Table{Decoder: format.Decoder{Format: format.JSON}}, rand.New(rand.NewPCG(5, 6))
		x.Grow(3)
		if err := x.SetIndexes(table, []*expr.Expr{compiled(t, "/n"), compiled(t, "/all")}); err != nil {
			t.Fatal(err)
		}
		var offset int64
		write := func() {
			for partition := range int32(3) {
				var batch []*kgo.Record
				for range 1000 {
					next := record(partition, offset, fmt.Sprint("k", random.IntN(6000)), fmt.Appendf(nil, `{"n":[%d,%d],"all":1,"other":1}`, random.IntN(50), random.IntN(50)))
					if offset++; random.IntN(9) == 0 {
						next.Value = nil
					}
					batch = append(batch, next)
				}
				apply(t, x, 0, batch...)
			}
		}
		write()
		for source, indexed := range map[string]bool{
			"/n = 7": true, "/n IN (1, 2, 3) AND /all = 1": true, "KEY() LIKE 'k12%'": true, "/all = 1": false, "/other = 1": false,
		} {
			filter := compiled(t, source)
			matching := func(log *Log, from int64) (rows []Row, read int) {
				for row := range log.From(from) {
					var fields expr.Record
					if _, _ = table.Load(t.Context(), &fields, &row, new([]byte)); !row.isTombstone() && filter.Match(&fields) {
						rows = append(rows, row)
					}
					read++
				}
				return rows, read
			}
			whole, narrowed := x.Log(1), x.Log(1, filter.Lookups()...)
			write()
			for _, from := range []int64{0, whole.End - 500} {
				want, all := matching(whole, from)
				got, read := matching(narrowed, from)
				if len(want) == 0 || !slices.Equal(got, want) || narrowed.Narrowed() != indexed || (read < all) != indexed {
					t.Errorf("%s from %d read %d of %d rows:\n got %.300s\nwant %.300s", source, from, read, all,
						strings.Join(describe(slices.Values(got)), " "), strings.Join(describe(slices.Values(want)), " "))
				}
			}
		}
	}
}
