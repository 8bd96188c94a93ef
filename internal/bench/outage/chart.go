package outage

import (
	"image/color"
	"io"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Column is one scenario of the chart, with a run per library.
type Column struct {
	Title         string
	From, To, End time.Duration // the fault, and the end of the axis
	Names         []string
	Runs          []*Run
}

// The colours are Okabe and Ito's, which the colour-blind can tell apart.
var (
	colours = []color.Color{
		color.RGBA{0, 114, 178, 255},
		color.RGBA{213, 94, 0, 255},
		color.RGBA{0, 158, 115, 255},
		color.RGBA{204, 121, 167, 255},
	}
	dashes = [][]vg.Length{nil, {5, 2}, {2, 2}, {7, 2, 1, 2}}
)

// Chart draws load above success, for each column, as SVG.
func Chart(w io.Writer, columns ...Column) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	grid := make([][]*plot.Plot, 2)
	for i, c := range columns {
		loads, err := c.panel("attempts a second", 1300, i == 0, func(r *Run) float64 {
			return float64(len(r.Attempts))
		})
		if err != nil {
			return err
		}
		successes, err := c.panel("requests that succeed, %", 104, false, (*Run).Success)
		if err != nil {
			return err
		}
		loads.Title.Text, successes.X.Label.Text = c.Title, "seconds (the fault is shaded)"
		grid[0], grid[1] = append(grid[0], loads), append(grid[1], successes)
	}
	svg := vgsvg.New(11*vg.Inch, 5.5*vg.Inch)
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	const gap = 10
	tiles := draw.Tiles{Rows: 2, Cols: len(columns), PadX: 2 * gap, PadY: gap, PadTop: gap, PadBottom: gap, PadLeft: gap, PadRight: gap}
	for i, row := range plot.Align(grid, tiles, page) {
		for j, canvas := range row {
			grid[i][j].Draw(canvas)
		}
	}
	_, err := svg.WriteTo(w)
	return err
}

func (c Column) panel(label string, top float64, legend bool, value func(*Run) float64) (*plot.Plot, error) {
	p := plot.New()
	p.Y.Label.Text, p.Legend.Top, p.Legend.Left = label, true, true
	p.Legend.Padding, p.Legend.TextStyle.Font.Size = 3, 11
	from, to := c.From.Seconds(), c.To.Seconds()
	fault, err := plotter.NewPolygon(plotter.XYs{{X: from}, {X: to}, {X: to, Y: top}, {X: from, Y: top}})
	if err != nil {
		return nil, err
	}
	fault.Color, fault.Width = color.Gray{Y: 235}, 0
	p.Add(fault)
	for i, run := range c.Runs {
		var points plotter.XYs
		for t := time.Duration(0); t < c.End; t += time.Second {
			points = append(points, plotter.XY{X: t.Seconds(), Y: value(run.During(t, t+time.Second))})
		}
		line, err := plotter.NewLine(append(points, plotter.XY{X: c.End.Seconds(), Y: points[len(points)-1].Y}))
		if err != nil {
			return nil, err
		}
		line.Color, line.Dashes, line.Width, line.StepStyle = colours[i], dashes[i], 1.5, plotter.PostStep
		if i == 0 {
			line.Width = 3
		}
		if p.Add(line); legend {
			p.Legend.Add(c.Names[i], line)
		}
	}
	p.X.Min, p.X.Max = 0, c.End.Seconds()
	return p, nil
}
