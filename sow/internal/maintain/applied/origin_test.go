package applied

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/testkit"
	"penstock/sow/internal/rowheader"
)

const sampleTime = 1_700_000_000_000

func sampleSources() *Tracker {
	tag := Tag([16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9})
	return &Tracker{tags: []string{tag}, byTag: map[string]int{tag: 0}}
}

func sampleRow(live bool, progress string) *kgo.Record {
	row := &kgo.Record{Key: []byte("k"), Timestamp: time.UnixMilli(sampleTime)}
	if rowheader.Add(row, headers.Progress, []byte(progress)); live {
		row.Value = []byte("v")
	}
	return row
}

func TestStoredOriginsAndConditionsKeepTheirMeaning(t *testing.T) {
	samples, a, from := testkit.ReadSamples(t, "origins1.txt"), sampleSources(), Position{Partition{0, 3}, 41}
	for name, want := range map[string]Origin{
		"replaced": {from, sampleTime, 0, Replaced, 0},
		"revived":  {from, sampleTime, 0, Replaced, sampleTime - 4},
		"merged":   {from, sampleTime + 5, 0, Merged, 0},
		"deleted":  {from, sampleTime + 5, sampleTime + 9, Deleted, 0},
		"nulled":   {Position{Partition{UnknownSource, 0}, 0}, sampleTime + 5, sampleTime + 9, Unversioned, 0},
	} {
		header := strings.Trim(samples.Value(name), `"`) + " AQIDBAUGBwgJ:0:42"
		row := sampleRow(want.IsLive(), header)
		if got := a.OriginOf(row); got != want {
			t.Errorf("%s is %+v", name, got)
		}
		a.AddOrigin(row, want)
		samples.ExpectWhole(name, strconv.Quote(string(row.Headers[1].Value)), marks{}.merge([]byte(header)))
	}
	row := sampleRow(true, "1")
	rowheader.Add(row, "trace", []byte("t-1"))
	header := rowheader.ConditionFor(row)
	_, err := rowheader.ParseCondition(header)
	samples.ExpectWhole(rowheader.IfRow, strconv.Quote(string(header)), err)
	rowheader.Add(row, rowheader.Version, []byte(`"a:1"`))
	header = rowheader.ConditionFor(row)
	meant, err := rowheader.ParseCondition(header)
	samples.ExpectWhole(rowheader.IfRow+"-version", strconv.Quote(string(header)), err)
	if got := string(meant.Version.AppendJSON(nil)); got != `"a:1"` {
		t.Errorf("the condition's version is %s", got)
	}
}

func FuzzOrigins(f *testing.F) {
	f.Add(true, "1 @AQIDBAUGBwgJ:3:41:m:5:0 AQIDBAUGBwgJ:0:42")
	f.Fuzz(func(t *testing.T, live bool, header string) {
		a, row := sampleSources(), sampleRow(live, header)
		first := a.OriginOf(row)
		if a.AddOrigin(row, first); a.OriginOf(row) != first || first.IsLive() != live {
			t.Fatalf("%+v came back as %+v", first, a.OriginOf(row))
		}
	})
}
