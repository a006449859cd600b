package figure

import (
	"fmt"
	"strings"
)

// Comparison sets each round's figure against its baseline's. With no baseline it only reports the figure.
type Comparison struct {
	Name, Unit, Against string
	Measured, Baseline  []float64
	// AtLeast and AtMost bound the ratio of the medians, unless they are zero.
	AtLeast, AtMost float64
	// Limit bounds the median itself, unless it is zero.
	Limit float64
}

func (c Comparison) cells() []string {
	if len(c.Baseline) == 0 {
		return []string{c.Name, SpreadOf(c.Measured).Format(c.Unit), "", "", "", ""}
	}
	measured, baseline := SpreadOf(c.Measured), SpreadOf(c.Baseline)
	ratio, target, result := measured.Median/baseline.Median, "", ""
	verdicts := map[bool]string{true: "met", false: "missed"}
	switch {
	case c.AtLeast > 0:
		target, result = fmt.Sprintf("at least %g×", c.AtLeast), verdicts[ratio >= c.AtLeast]
	case c.AtMost > 0:
		target, result = fmt.Sprintf("at most %g×", c.AtMost), verdicts[ratio <= c.AtMost]
	case c.Limit > 0:
		target, result = strings.TrimSpace(fmt.Sprintf("at most %g %s", c.Limit, c.Unit)), verdicts[measured.Median <= c.Limit]
	}
	switch {
	case target != "" && ratio <= 0: // a difference that only noise can have made negative
		result = "unclear"
	case c.AtMost == 1 && ratio > 1 && measured.Min <= baseline.Max: // equal costs give such a ratio half of the time
		result = "within noise"
	}
	return []string{c.Name, measured.Format(c.Unit), c.Against + " " + baseline.Format(c.Unit), Number(ratio) + "×", target, result}
}

func (c Comparison) String() string { return strings.Join(c.cells(), " | ") }

// Page is a run's report in Markdown.
func Page(machine fmt.Stringer, rounds int, comparisons []Comparison) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%s\nMedians of %d rounds, with the lowest and highest in brackets.\n", machine, rounds)
	lines := [][]string{{"Row", "Penstock", "Against", "Ratio", "Target", "Result"}}
	for _, c := range comparisons {
		lines = append(lines, c.cells())
	}
	WriteTable(&page, lines)
	return page.String()
}
