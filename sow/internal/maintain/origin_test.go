package maintain

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/krecord"
	"penstock/internal/testkit"
	"penstock/sow/internal/index"
)

const sampleTime = 1_700_000_000_000

func sampleSources() *applied {
	tag := sourceTag([16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9})
	return &applied{tags: []string{tag}, byTag: map[string]int{tag: 0}}
}

func sampleRow(live bool, progress string) *kgo.Record {
	row := &kgo.Record{Key: []byte("k"), Timestamp: time.UnixMilli(sampleTime)}
	if addHeader(row, krecord.ProgressHeader, []byte(progress)); live {
		row.Value = []byte("v")
	}
	return row
}

func TestStoredOriginsAndConditionsKeepTheirMeaning(t *testing.T) {
	samples, a, from := testkit.ReadSamples(t, "origins1.txt"), sampleSources(), sourceRecord{sourcePartition{0, 3}, 41}
	for name, want := range map[string]origin{
		"replaced": {from, sampleTime, 0, replaced, 0},
		"revived":  {from, sampleTime, 0, replaced, sampleTime - 4},
		"merged":   {from, sampleTime + 5, 0, merged, 0},
		"deleted":  {from, sampleTime + 5, sampleTime + 9, deleted, 0},
		"nulled":   {sourceRecord{sourcePartition{unknownSource, 0}, 0}, sampleTime + 5, sampleTime + 9, nulled, 0},
	} {
		header := strings.Trim(samples.Value(name), `"`) + " AQIDBAUGBwgJ:0:42"
		row := sampleRow(want.isLive(), header)
		if got := a.originOf(row); got != want {
			t.Errorf("%s is %+v", name, got)
		}
		a.addOrigin(row, want)
		samples.ExpectWhole(name, strconv.Quote(string(row.Headers[1].Value)), marks{}.merge([]byte(header)))
	}
	row := sampleRow(true, "1")
	addHeader(row, "trace", []byte("t-1"))
	header, _ := Condition(index.NewRow(row))
	_, err := parseCondition(header)
	samples.ExpectWhole(ConditionHeader, strconv.Quote(string(header)), err)
	addHeader(row, versionHeader, []byte(`"a:1"`))
	header, _ = Condition(index.NewRow(row))
	meant, err := parseCondition(header)
	samples.ExpectWhole(ConditionHeader+"-version", strconv.Quote(string(header)), err)
	if got := string(meant.version.AppendJSON(nil)); got != `"a:1"` {
		t.Errorf("the condition's version is %s", got)
	}
}

func FuzzOrigins(f *testing.F) {
	f.Add(true, "1 @AQIDBAUGBwgJ:3:41:m:5:0 AQIDBAUGBwgJ:0:42")
	f.Fuzz(func(t *testing.T, live bool, header string) {
		a, row := sampleSources(), sampleRow(live, header)
		first := a.originOf(row)
		if a.addOrigin(row, first); a.originOf(row) != first || first.isLive() != live {
			t.Fatalf("%+v came back as %+v", first, a.originOf(row))
		}
	})
}
