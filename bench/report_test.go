package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-analyze/charts"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const docs = "../docs"

var write = flag.Bool("write", false, "rewrite docs/performance.md and its charts; ignored with -rows")

func writing() bool { return *write && *full && *rows == "" }

// A table replaces what stands between its markers in the page.
type table struct {
	name  string
	lines []string
}

func newTable(name string, columns ...string) *table {
	tb := &table{name: name}
	tb.add(columns...)
	tb.lines = append(tb.lines, "| ---"+strings.Repeat(" | ---:", len(columns)-1)+" |")
	return tb
}

func (tb *table) add(cells ...string) {
	tb.lines = append(tb.lines, "| "+strings.Join(cells, " | ")+" |")
}

func (tb *table) publish(t *testing.T) {
	text := strings.Join(tb.lines, "\n")
	if *full {
		fmt.Printf("\n%s\n%s\n", tb.name, text)
	}
	if !writing() {
		return
	}
	path := filepath.Join(docs, "performance.md")
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	begin, end := "<!-- "+tb.name+" -->\n", "\n<!-- end -->"
	before, rest, begins := strings.Cut(string(page), begin)
	_, after, ends := strings.Cut(rest, end)
	require.True(t, begins && ends, "%s has no place for the table %s", path, tb.name)
	require.NoError(t, os.WriteFile(path, []byte(before+begin+"\n"+text+"\n"+end+after), 0o644))
}

// chart draws a bar for each series in each category.
func chart(t *testing.T, file, title string, categories, series []string, values [][]float64) {
	opt := charts.NewBarChartOptionWithData(values)
	opt.Title.Text = title
	opt.CategoryAxis.Labels, opt.CategoryAxis.LabelCount = categories, len(categories)
	opt.CategoryAxis.LabelFontStyle.FontSize, opt.Legend.FontStyle.FontSize = 10, 10
	opt.Legend.SeriesNames = series
	opt.Legend.Offset = charts.OffsetStr{Top: charts.PositionBottom}
	opt.ValueAxis = []charts.ValueAxisOption{{Min: new(0.0), Show: new(false)}}
	for i := range opt.SeriesList {
		opt.SeriesList[i].Label = charts.SeriesLabel{Show: new(true), ValueFormatter: number}
	}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: 880, Height: 380})
	require.NoError(t, painter.BarChart(opt))
	svg, err := painter.Bytes()
	require.NoError(t, err)
	if writing() {
		require.NoError(t, os.WriteFile(filepath.Join(docs, "charts", file), svg, 0o644))
	}
}

// number rounds to three digits, which is more than a run repeats.
func number(v float64) string {
	scale := 1.0
	for v/scale >= 1000 {
		scale *= 10
	}
	if v < 10 {
		return fmt.Sprintf("%.1f", v)
	}
	return message.NewPrinter(language.English).Sprintf("%.0f", float64(int64(v/scale+0.5))*scale)
}

func ratio(v float64) string {
	if v < 10 {
		return fmt.Sprintf("%.2fx", v)
	}
	return number(v) + "x"
}

func millis(d time.Duration) string {
	if d < time.Millisecond {
		return fmt.Sprintf("%.2f", d.Seconds()*1000)
	}
	return number(d.Seconds() * 1000)
}
