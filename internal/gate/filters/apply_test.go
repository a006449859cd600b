package filters

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/ruleset"
	"penstock/internal/ruleset/rulesettest"
	"penstock/wire/records"
)

func filterOf(t *testing.T, entry Config, own string) *Filter {
	t.Helper()
	entry.Topic, entry.ClientFilter = "t", true
	if own != "" {
		own = ownFilterMark + own
	}
	f, err := newBook(t, entry).For(Reader{"User:fx", own}, "t")
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestARecordIsShownMaskedHiddenOrWithheld(t *testing.T) {
	desk, both := Config{Filter: "/desk = PRINCIPAL()"}, Config{Ruleset: &ruleset.ListConfig{All: []string{"no-user", "eu-card"}}}
	for _, c := range []struct {
		entry            Config
		own, value, want string
	}{
		{desk, "", `{"desk":"fx"}`, `{"desk":"fx"} ann`},
		{desk, "", "\x00\x00\x00\x00\x07" + `{"desk":"fx"}`, "\x00\x00\x00\x00\x07" + `{"desk":"fx"} ann`},
		{desk, "", `{"desk":"rates"}`, "hide"},
		{desk, "", "null value", "hide"},
		{desk, "", `{"desk":"fx","desk":"rates"}`, "withhold"},
		{desk, "", `{"desk":"fx",`, "withhold"},
		{desk, "", "\x00\x00\x00\x00\x07\x04fx", "withhold"},
		{desk, "/desk = 'rates' OR TRUE", `{"desk":"rates"}`, "hide"},
		{Config{Filter: "/secret IS NULL"}, "", `secret=1`, "withhold"},
		{Config{Filter: "HEADER('user') = 'ann'"}, "", `text`, "text ann"},
		{Config{Filter: "/t MATCHES '(a|b){1000}c'"}, "", `{"t":"` + strings.Repeat("c", 1<<20) + `"}`, "withhold"},
		{Config{Ruleset: named("no-card")}, "", `{"id":1,"card":"4111"}`, `{"id":1} ann`},
		{Config{Ruleset: named("no-card")}, "/card LIKE '4%'", `{"id":1,"card":"4111"}`, "hide"},
		{Config{Ruleset: named("no-card")}, "", `card=4111`, "withhold"},
		{Config{Ruleset: named("no-card")}, "", "null value", "<nil> ann"},
		{Config{Ruleset: named("no-user")}, "", "null value", "<nil> x"},
		{Config{Ruleset: named("no-user")}, "HEADER('user') = 'ann'", "{}", "hide"},
		{Config{Ruleset: named("parsed")}, "", "null value", "<nil>"},
		{Config{Ruleset: named("eu-card")}, "", `{"region":"us","card":"4111"}`, `{"region":"us","card":"4111"} ann`},
		{Config{Ruleset: named("eu-card")}, "", `region=eu card=4111`, "withhold"},
		{both, "", `{"region":"us"}`, "withhold"}, // the miss has undone the other mask
	} {
		record := &kgo.Record{Value: []byte(c.value), Headers: []kgo.RecordHeader{{Key: "user", Value: []byte("ann")}}}
		if c.value == "null value" {
			record.Value = nil
		}
		e, err := filterOf(t, c.entry, c.own).evaluate(t.Context(), record)
		got := e.Verdict
		if got == "show" {
			if got = string(e.Record.Value); e.Record.Value == nil {
				got = "<nil>"
			}
			for _, header := range e.Record.Headers {
				got += " " + string(header.Value)
			}
		}
		if err != nil || got != c.want {
			t.Errorf("%+v with %q on %.60q: got %.60q (%s, %v), want %q", c.entry, c.own, c.value, got, e.Reason, err, c.want)
		}
	}
}

func TestAMaskDropsTheHeadersThatWereMadeFromTheValue(t *testing.T) {
	const given = "penstock-version=4111;user=ann;penstock-if-row=1:ab;__dlq.errors.message=bad card 4111¦"
	for value, want := range map[string]string{`{"region":"eu","card":4111}`: `0 user=ann¦{"region":"eu"}`, `{"region":"us"}`: `1 user=ann¦{"region":"us"}`} {
		if got, _ := rulesettest.Try(t, filterOf(t, Config{Ruleset: named("eu-card")}, "").evaluate, given+value); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAMaskThatIsTooSlowWithholdsItsRecordThoughTheReaderHasStoppedWaiting(t *testing.T) {
	j, _ := filterOf(t, Config{Ruleset: named("slow")}, "").Open()
	defer j.Close()
	ended, end := context.WithCancel(t.Context())
	end()
	record := &kgo.Record{Value: []byte(`{"t":"` + strings.Repeat("ab ", 3<<20) + `"}`)}
	if _, why := j.judge(ended, record); why == nil || isOutage(ended, why) || !strings.Contains(why.Error(), "max_record_time") {
		t.Errorf("got %v", why)
	}
}

// randomLog has every codec, both kinds of timestamp, and offsets that compaction has removed.
func randomLog(random *rand.Rand, batches int) (log []byte) {
	var compressor records.Compressor
	offset := int64(0)
	for range batches {
		var b records.Builder
		appendTime, at := random.IntN(4) == 0, random.Int64N(1<<40)
		for range 1 + random.IntN(60) {
			if offset += 1 + int64(random.IntN(8)/7); !appendTime {
				at += random.Int64N(9) - 4
			}
			value := fmt.Appendf(nil, `{"n":%d,"card":"4111","pad":"%x"}`, random.IntN(100), strings.Repeat(fmt.Sprint(random.Uint64()), random.IntN(20)))
			record := &kgo.Record{Key: fmt.Append(nil, offset), Value: value, Headers: make([]kgo.RecordHeader, random.IntN(3))}
			b.Put(offset, at, appendTime, string(records.AppendBody(nil, record)))
		}
		log = compressor.AppendBatches(log, b.Close(), kgo.CompressionCodecType(random.IntN(5)), 3)
	}
	return log
}

// decode reads as a client does, and gives where that would go on.
func decode(t *testing.T, batches []byte, from int64) (lines []string, next int64) {
	t.Helper()
	found, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from}, &kmsg.FetchResponseTopicPartition{RecordBatches: batches}, kgo.DefaultDecompressor(), nil)
	if found.Err != nil {
		t.Error(found.Err)
	}
	for _, r := range found.Records {
		lines = append(lines, fmt.Sprint(r.Offset, r.Timestamp.UnixMilli(), r.Attrs.TimestampType(), len(r.Headers), r.LeaderEpoch, " ", string(r.Key), string(r.Value)))
	}
	return lines, next
}

// readThrough fetches replies of any size, which may end in the middle of a batch.
func readThrough(t *testing.T, f *Filter, log []byte, from int64, random *rand.Rand) (got []string) {
	for end := records.End(log); from < end; {
		reply := log[len(batchesBelow(log, from)):]
		reply = reply[:min(len(reply), 64<<10+random.IntN(1<<20))]
		span := Span{Batches: reply, From: from, To: records.End(reply), Limit: random.IntN(1 << 20), Until: time.Now().Add(time.Duration(random.IntN(2)) * time.Hour)}
		shown, err := f.Apply(t.Context(), span)
		lines, next := decode(t, shown.Batches, from)
		if err != nil || shown.Next <= from || len(lines) > 0 && (next != shown.Next || !strings.HasPrefix(lines[len(lines)-1], fmt.Sprint(shown.RecordsTo-1, " "))) {
			t.Errorf("from %d: the client goes on at %d, and not %d, after %d; %v", from, next, shown.Next, shown.RecordsTo, err)
			return nil
		}
		if sent, _ := decode(t, shown.Batches, 0); len(sent) != len(lines) {
			t.Errorf("from %d: %d records before that were sent unjudged", from, len(sent)-len(lines))
		}
		got, from = append(got, lines...), shown.Next
	}
	return got
}

func TestAReaderGetsJustItsRecordsHoweverTheLogIsCut(t *testing.T) {
	for seed, below := range []int{0, 1, 50, 100, 100} {
		random, entry := rand.New(rand.NewPCG(uint64(seed), 1)), Config{Filter: Source(fmt.Sprint("/n < ", below))}
		if seed%2 == 0 {
			entry.Ruleset = named("no-card")
		}
		f, log := filterOf(t, entry, ""), randomLog(random, 200)
		for _, from := range []int64{0, random.Int64N(3000)} {
			want, _ := decode(t, log, from)
			want = slices.DeleteFunc(want, func(line string) bool {
				var n int
				_, rest, _ := strings.Cut(line, `{"n":`)
				_, _ = fmt.Sscanf(rest, "%d", &n)
				return n >= below
			})
			for i := range want {
				if f.Masks() {
					want[i] = strings.Replace(want[i], `"card":"4111",`, "", 1)
				}
			}
			if got := readThrough(t, f, log, from, random); !slices.Equal(got, want) {
				t.Errorf("seed %d, from %d: got %d records, want %d, or they differ", seed, from, len(got), len(want))
			}
		}
	}
}

func TestReadersWithOneFilterShareItsWork(t *testing.T) {
	f, log := filterOf(t, Config{Filter: "/n = 0"}, ""), randomLog(rand.New(rand.NewPCG(7, 1)), 600)
	all, _ := decode(t, log, 0)
	var readers sync.WaitGroup
	for i := range int64(10) {
		readers.Go(func() {
			if _, err := f.Apply(t.Context(), Span{Batches: log, From: i * 7, To: records.End(log), Limit: 1 << 30, Until: time.Now().Add(time.Hour)}); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	if judged := int(testutil.ToFloat64(f.counters[resultShown]) + testutil.ToFloat64(f.counters[resultHidden])); judged < len(all) || judged > 4*len(all) {
		t.Errorf("ten readers from different offsets had %d records judged, of %d", judged, len(all))
	}
}

func TestADamagedBatchIsWithheldAndTheRestIsRead(t *testing.T) {
	f, log := filterOf(t, Config{Filter: "TRUE"}, ""), randomLog(rand.New(rand.NewPCG(8, 1)), 3)
	all, _ := decode(t, log, 0)
	var lost int
	for header, batch := range records.Batches(log) {
		batch[len(batch)-1]++
		lost = int(header.Records)
		break
	}
	got := readThrough(t, f, log, 0, rand.New(rand.NewPCG(8, 2)))
	if withheld := int(testutil.ToFloat64(f.counters[resultWithheld])); !slices.Equal(got, all[lost:]) || withheld != lost {
		t.Errorf("got %d of %d records, and %d withheld of %d", len(got), len(all), withheld, lost)
	}
}

func TestATablesHiddenRecordIsABareTombstone(t *testing.T) {
	book := newBook(t, Config{Topic: "t", Filter: "/ok"})
	book.SetTables(map[string]Table{"t": {}})
	f, _ := book.For(Reader{Principal: "User:fx"}, "t")
	header := func(name string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte("expired")} }
	log, _ := records.Append(nil, kmsg.RecordBatch{}, []*kgo.Record{
		{Key: []byte("a"), Value: []byte(`{"ok":true}`), Headers: []kgo.RecordHeader{header("own"), header("penstock-progress")}},
		{Key: []byte("b"), Value: []byte(`{"ok":false}`), Headers: []kgo.RecordHeader{header("own"), header("__key_schema_id"), header("penstock-reason")}},
		{Key: []byte("c"), Headers: []kgo.RecordHeader{header("own"), header("penstock-reason")}},
		{Key: []byte("never shown")},
	}, 1<<20)
	picked := int64(0)
	shown, err := f.Apply(t.Context(), Span{Batches: log, To: 6, Limit: 1 << 20, Until: time.Now().Add(time.Hour), Pick: func(changes []Change, from, to int64) ([]Change, error) {
		if from == picked {
			picked = to
		}
		return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return len(c.Key) > 1 }), nil
	}})
	var got []string
	found, _, _ := (&records.Reader{Batches: shown.Batches, MaxRecord: 1 << 20}).Read(1 << 20)
	for _, r := range found {
		got = append(got, fmt.Sprintf("%s %s %s", r.Key, r.Value, r.Headers))
	}
	want := []string{`a {"ok":true} [{own expired}]`, "b  [{__key_schema_id expired} {penstock-reason match}]", "c  [{penstock-reason expired}]"}
	if err != nil || !slices.Equal(got, want) || picked != 6 || shown.RecordsTo != 3 {
		t.Errorf("got %q, picked up to %d, records up to %d, and %v", got, picked, shown.RecordsTo, err)
	}
}
