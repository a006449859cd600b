package delivery

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"penstock/internal/job"
	"penstock/policy/route/internal/stream"
)

func noting(text string) job.Progress { return job.Progress{Notes: map[string]string{"route": text}} }

func TestProgressOfEachFormatIsReadWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/progress1.json")
	if err != nil {
		t.Fatal(err)
	}
	want := Progress{
		Format: 1, SourceID: "000102030405060708090a0b0c0d0e0f", Position: stream.Position{From: 40, Next: 57}, Copied: 44,
		Counts:    Counts{Routed: map[string]int64{"large": 30, "small": 5}, Discarded: 3, Ignored: 2, RolledBack: 4},
		LastError: &LastError{At: time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC), Message: "partition 0, offset 9: no key"},
	}
	got, err := ReadProgress(noting(string(stored)))
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
	if stored, err = os.ReadFile("testdata/progress2.json"); err != nil {
		t.Fatal(err)
	}
	want.Format, want.Writer = 2, "routes:3"
	for _, notes := range []job.Progress{noting(string(stored)), {Notes: got.notes("routes:3")}} {
		got, err := ReadProgress(notes)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}

func TestTheCountOfUnmatchedRecordsIsStoredAsItAlwaysWas(t *testing.T) {
	stored, err := os.ReadFile("testdata/progress2_unmatched.json")
	if err != nil {
		t.Fatal(err)
	}
	got, err := ReadProgress(noting(string(stored)))
	if again := got.notes("")[progressNote]; err != nil || got.Unmatched != 6 || again != strings.TrimSpace(string(stored)) {
		t.Errorf("got %s, %v", again, err)
	}
}

func TestProgressThatCannotBeReadIsNeverTakenForAFreshStart(t *testing.T) {
	for text, want := range map[string]string{`{"format":3,"next":{}}`: "upgrade this proxy", `{}`: "damaged", ``: "damaged", `{"format":1,"next":"x"}`: "damaged"} {
		if _, err := ReadProgress(noting(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestARollbackUnderWayEndsOnlyIfTheSourceHasLostWhatItCopied(t *testing.T) {
	for end, want := range map[int64]int64{43: 0, 44: 44, 90: 44} {
		p := Progress{Position: stream.Position{From: 10, Next: 20}, Copied: 44}
		if p.clamp(0, end); p.Copied != want {
			t.Errorf("with the end at %d, the records below %d count as copied", end, p.Copied)
		}
	}
}

func TestARollbackUnderWayEndsWhenTheLastOfItsStreamHasBeenDeleted(t *testing.T) {
	for start, want := range map[int64]int64{30: 44, 50: 44, 60: 44, 61: 0} {
		p := Progress{Position: stream.Position{From: 10, Next: 20}, Copied: 44, CopyEnd: 60}
		if p.clamp(start, 90); p.Copied != want {
			t.Errorf("with the start at %d, the records below %d count as copied", start, p.Copied)
		}
	}
}
