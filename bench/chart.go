package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The chart's dimensions, in pixels.
const (
	chartWidth = 960
	plotLeft   = 440
	plotWidth  = 460
	plotTop    = 72
	rowHeight  = 32
)

const chartHeader = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d"
 font-family="sans-serif" font-size="12" fill="#1f2328">
<title>idem's rate divided by the peer's rate</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="24" font-size="15" font-weight="bold">idem's rate divided by the peer's rate</text>
<text x="16" y="42" fill="#59636e">The scale is logarithmic. Right of 1x, idem is faster; left of it, slower.</text>`

var gridRatios = []float64{0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 200}

// drawChart returns an SVG image with a bar for the ratio of each result.
func drawChart(results []result) []byte {
	minRatio := 0.25
	maxRatio := 2.0
	for _, r := range results {
		minRatio = min(minRatio, r.medianRatio())
		maxRatio = max(maxRatio, r.medianRatio())
	}
	ratioToX := func(ratio float64) float64 {
		return plotLeft + plotWidth*math.Log(ratio/minRatio)/math.Log(maxRatio/minRatio)
	}
	plotBottom := plotTop + rowHeight*len(results)

	var svg bytes.Buffer
	writeLine := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	writeLine(chartHeader, chartWidth, plotBottom+16)
	for _, ratio := range gridRatios {
		if ratio < minRatio || ratio > maxRatio {
			continue
		}
		x := ratioToX(ratio)
		writeLine(`<path d="M%.1f %dV%d" stroke="#d1d9e0"/>`, x, plotTop, plotBottom)
		writeLine(`<text x="%.1f" y="%d" text-anchor="middle" fill="#59636e">%s</text>`,
			x, plotTop-6, formatRatio(ratio))
	}
	for i, r := range results {
		ratio := r.medianRatio()
		y := plotTop + i*rowHeight
		barLeft := ratioToX(min(ratio, 1))
		barRight := ratioToX(max(ratio, 1))
		writeLine(`<text x="16" y="%d">%s</text>`, y+14, html.EscapeString(r.benchmark.label()))
		writeLine(`<text x="16" y="%d" font-size="11" fill="#59636e">against %s</text>`,
			y+27, html.EscapeString(r.benchmark.baseline.name))
		writeLine(`<rect x="%.1f" y="%d" width="%.1f" height="16" fill="#2f6fb7"/>`,
			barLeft, y+8, max(barRight-barLeft, 1))
		writeLine(`<text x="%.1f" y="%d">%s</text>`, barRight+6, y+20, formatRatio(ratio))
	}
	writeLine("</svg>")
	return svg.Bytes()
}
