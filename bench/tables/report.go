//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// target bounds a finding's ratio, or its figure if it has no baseline. The zero value only reports.
type target struct {
	atLeast, atMost float64
	// speedUp makes the ratio that of the baseline's time to Penstock's.
	speedUp bool
}

// finding is one line of the table.
type finding struct {
	row        string
	keys       int
	work, unit string
	measured   *figure.Spread
	against    string
	reference  *figure.Spread // nil if there is no baseline
	target     target
	// growth is by how much the figure may grow from one size to the next, if that is bounded.
	growth float64
	failed bool
}

// once is a figure that has no rounds.
func once(value float64) *figure.Spread { return new(figure.SpreadOf([]float64{value})) }

// acrossSizes sets each finding whose growth is bounded against the same at the size before.
func acrossSizes(found []finding) []finding {
	var compared []finding
	before := map[string]finding{}
	for _, f := range found {
		if f.growth == 0 {
			continue
		}
		if smaller, found := before[f.work]; found {
			compared = append(compared, finding{
				row: f.row, keys: f.keys, work: f.work, unit: f.unit, measured: f.measured,
				against: humanize.Comma(int64(smaller.keys)) + " keys", reference: smaller.measured, target: target{atMost: f.growth},
			})
		}
		before[f.work] = f
	}
	return compared
}

func (f finding) cells() []string {
	keys := humanize.Comma(int64(f.keys))
	if f.failed {
		return []string{f.row, keys, "", "", "", "", "", "failed"}
	}
	judged, unit, against, ratio := f.measured.Median, " "+f.unit, "", ""
	if f.reference != nil {
		judged, unit = f.measured.Median/f.reference.Median, "×"
		if f.target.speedUp {
			judged, unit = f.reference.Median/f.measured.Median, "× as fast"
		}
		against, ratio = f.against+" "+f.reference.Format(f.unit), figure.Number(judged)+unit
	}
	bound, met := "", false
	if f.target.atLeast > 0 {
		bound, met = fmt.Sprintf("at least %g%s", f.target.atLeast, unit), judged >= f.target.atLeast
	} else if f.target.atMost > 0 {
		bound, met = fmt.Sprintf("at most %g%s", f.target.atMost, unit), judged <= f.target.atMost
	}
	verdict := ""
	switch {
	case bound == "":
	case f.measured.Median <= 0 || f.reference != nil && f.reference.Median <= 0: // Only noise can cause that.
		verdict = "unclear"
	case met:
		verdict = "met"
	default:
		verdict = "missed"
	}
	return []string{f.row, keys, f.work, f.measured.Format(f.unit), against, ratio, bound, verdict}
}

// printProgress gives findings at once, so that a run that is cut short keeps them.
func printProgress(found []finding) {
	for _, f := range found {
		fmt.Fprintln(os.Stderr, strings.Join(f.cells(), " | "))
	}
}

func markdown(o options, on lab.Machine, findings []finding) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%s\nMedians of %d rounds, with the lowest and highest in brackets; a figure with none was taken once. Latency is over windows of %g s, at %d writes a second.\n",
		on, o.rounds, o.window.Seconds(), o.rate)
	lines := [][]string{{"Row", "Keys", "Work", "Penstock", "Against", "Ratio", "Target", "Result"}}
	for _, f := range findings {
		lines = append(lines, f.cells())
	}
	figure.WriteTable(&page, lines)
	return page.String()
}
