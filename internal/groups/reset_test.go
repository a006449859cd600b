package groups

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"penstock/internal/kafka"
)

func TestTimesAndDurationsAreReadInEverySpelling(t *testing.T) {
	now := time.Date(2020, 9, 5, 0, 0, 0, 0, time.UTC)
	for given, want := range map[string]string{
		"to-datetime 2020-09-02T03:32:31.298": "09-02 03:32:31.298", "to-datetime 2020-09-02 03:32:31": "09-02 03:32:31",
		"to-datetime 2020-09-02t03:32:31z": "09-02 03:32:31", "to-datetime 2020-09-02T03:32:31.298+02:00": "09-02 01:32:31.298",
		"to_datetime 2020-09-02T03:32:31-0130": "09-02 05:02:31", "to-datetime 2020-09-02T03:32:31+02": "09-02 01:32:31",
		"by-duration P2DT3H4M": "09-02 20:56:00", "by-duration PT20S": "09-04 23:59:40", "by-duration 90m": "09-04 22:30:00",
		"By-Duration p1d": "09-04 00:00:00", "by-duration PT0,5S": "09-04 23:59:59.5",
		"to-datetime 2020-09-02": "", "to-datetime 02/09/2020 03:32:31": "", "to-datetime ": "",
		"by-duration P": "", "by-duration P1DT": "", "by-duration P1M": "", "by-duration -5m": "", "by-duration 90": "", "by-duration P99999DT2000000H": "",
		"to-latest now": "", "to-offset 1.5": "", "sideways 1": "",
	} {
		strategy, value, _ := strings.Cut(given, " ")
		got := ""
		if target, err := ParseTarget(Strategy(strategy), value, now); err == nil {
			got = time.UnixMilli(target.number).UTC().Format("01-02 15:04:05.999")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", given, got, want)
		}
	}
}

func TestAnOffsetOutsideTheLogGivesTheValidRange(t *testing.T) {
	log := Log{Topic: kafka.Topic{Name: "t"}, Starts: []int64{10}, Ends: []int64{20}}
	for target, want := range map[Target]string{
		{toOffset, 10}: "10", {toOffset, 20}: "20", {shiftBy, -5}: "10", {shiftBy, 5}: "20", {toEarliest, 0}: "10", {toDatetime, 7}: "20",
		{toOffset, 9}: "range is 10 to 20", {toOffset, 21}: "range is 10 to 20", {shiftBy, -6}: "range is 10 to 20",
		{shiftBy, math.MaxInt64}: "range is 10 to 20", {shiftBy, math.MinInt64}: "range is 10 to 20",
	} {
		moves, err := target.plan(log, nil, map[int32]int64{0: 15}, nil)
		if err == nil && fmt.Sprint(moves[0].To) != want || err != nil && !strings.HasSuffix(err.Error(), want+"; nothing was changed") {
			t.Errorf("%v: got %v, %v; want %s", target, moves, err, want)
		}
	}
}

func TestRetentionIsJudgedInItsLastFifth(t *testing.T) {
	byTime, bySize := map[string]string{"cleanup.policy": "delete", "retention.ms": "100000"}, map[string]string{"cleanup.policy": "compact,delete", "retention.bytes": "9"}
	for i, c := range []struct {
		configs       map[string]string
		offset, start int64
		age           time.Duration
		want          Risk
	}{
		{byTime, 0, 0, 80 * time.Second, ""}, {byTime, 0, 0, 81 * time.Second, AtRisk}, {byTime, 4, 5, 0, Overtaken},
		{bySize, 0, 0, 0, ""}, {bySize, 59, 50, 0, AtRisk}, {bySize, 60, 50, 0, ""},
		{map[string]string{"cleanup.policy": "compact", "retention.ms": "1"}, 0, 0, time.Hour, ""},
		{map[string]string{"cleanup.policy": "delete", "retention.ms": "9223372036854775807"}, 0, 0, time.Hour, ""},
	} {
		if got, _ := readRetention(c.configs).assess(c.offset, c.start, 100, c.age); got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}
