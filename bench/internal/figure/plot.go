package figure

import (
	"fmt"
	"os"
	"slices"

	"github.com/go-analyze/charts"
)

// Plot is a bar chart with a group of bars for each row, and in each group a bar for each series.
type Plot struct {
	Title        string
	Rows, Series []string
	// Values are by series, and then by row.
	Values [][]float64
}

// Save writes the plot as SVG.
func (p Plot) Save(file string) error {
	options := charts.NewBarChartOptionWithData(p.Values)
	options.Title.Text, options.CategoryAxis.Labels, options.Legend.SeriesNames = p.Title, p.Rows, p.Series
	options.CategoryAxis.LabelCount = len(p.Rows) // or long ones are left out
	options.Legend.Offset = charts.OffsetStr{Top: charts.PositionBottom}
	options.ValueAxis = []charts.ValueAxisOption{{Min: new(0.0), Max: new(1.2 * slices.Max(slices.Concat(p.Values...)))}}
	options.ValueAxis[0].Show = new(false)
	for i := range options.SeriesList {
		options.SeriesList[i].Label = charts.SeriesLabel{Show: new(true), ValueFormatter: func(value float64) string { return fmt.Sprintf("%.2f", value) }}
	}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: 860, Height: 340})
	if err := painter.BarChart(options); err != nil {
		return fmt.Errorf("draw %s: %w", file, err)
	}
	image, err := painter.Bytes()
	if err != nil {
		return fmt.Errorf("draw %s: %w", file, err)
	}
	return os.WriteFile(file, append(image, '\n'), 0o644)
}
