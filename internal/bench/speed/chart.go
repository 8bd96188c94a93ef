package main

import (
	"bytes"
	"errors"
	"fmt"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// bar is one row of the chart, in percent of the limit.
type bar struct {
	name       string
	ours, peer float64
}

func barOf(w workload, c *contest) bar {
	return bar{w.String(), 100 * c.ours.estimate(share).value, 100 * c.fastestPeer().estimate(share).value}
}

const (
	barWidth = 10
	margin   = 10
)

// chart draws the bars from the top down, as SVG.
func chart(bars []bar) ([]byte, error) {
	if len(bars) == 0 {
		return nil, errors.New("none of the chart's rows was run")
	}
	var names plotter.XYLabels
	var ours, peer plotter.Values
	for _, b := range slices.Backward(bars) {
		names.XYs, names.Labels = append(names.XYs, plotter.XY{Y: float64(len(ours))}), append(names.Labels, b.name)
		ours, peer = append(ours, b.ours), append(peer, b.peer)
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.X.Label.Text = "throughput on loopback, % of a well-tuned bare net/http transport"
	p.Legend.Top, p.Legend.Left, p.Legend.Padding = true, true, 2
	p.HideY()
	// The colours are Okabe and Ito's, which the colour-blind can tell apart.
	err := errors.Join(
		addLabels(p, names, vg.Point{Y: barWidth * 1.6}), // above the bars, where a viewer's wider font does no harm
		addSeries(p, "httpretry", ours, color.RGBA{0, 114, 178, 255}, barWidth/2.0),
		addSeries(p, "the best of three peers", peer, color.RGBA{230, 159, 0, 255}, -barWidth/2.0))
	if err != nil {
		return nil, err
	}
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, max(p.X.Max, 100), -0.5, float64(len(bars))+0.7 // with room for the legend

	svg := vgsvg.New(8*vg.Inch, vg.Length(len(bars)+2)*4.2*barWidth)
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	p.Draw(draw.Crop(page, margin, -margin, margin, -margin))
	var image bytes.Buffer
	_, err = svg.WriteTo(&image)
	return image.Bytes(), err
}

func addSeries(p *plot.Plot, name string, values plotter.Values, colour color.Color, offset vg.Length) error {
	bars, err := plotter.NewBarChart(values, barWidth)
	if err != nil {
		return err
	}
	bars.Horizontal, bars.Color, bars.Offset, bars.LineStyle.Width = true, colour, offset, 0
	var ends plotter.XYLabels
	for i, value := range values {
		ends.XYs, ends.Labels = append(ends.XYs, plotter.XY{X: value, Y: float64(i)}), append(ends.Labels, fmt.Sprintf("%.0f", value))
	}
	p.Add(bars)
	p.Legend.Add(name, bars)
	return addLabels(p, ends, vg.Point{X: 3, Y: offset})
}

func addLabels(p *plot.Plot, at plotter.XYLabels, offset vg.Point) error {
	labels, err := plotter.NewLabels(at)
	if err != nil {
		return err
	}
	labels.Offset = offset
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	return nil
}
