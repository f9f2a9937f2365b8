package main

import (
	"fmt"
	"html"
	"strings"
)

// plotted are the measures of which less is better, and that stock has too.
var plotted = []measure{serverMemory, serverPSS, podMemory, serverCPU, serverWrites, startTime, podsTime, listTail}

// plot draws a pair of bars for each measure, scaled to the longer of the two.
func (r *results) plot() string {
	const (
		width, left, barWidth = 720, 280, 330
		top, step             = 40, 40
		grey, blue            = "#b4bcc6", "#1565c0"
	)
	var shapes strings.Builder
	text := func(x float64, y int, attributes, words string) {
		fmt.Fprintf(&shapes, `<text x="%.0f" y="%d"%s>%s</text>`+"\n", x, y, attributes, html.EscapeString(words))
	}
	bar := func(x, y int, length float64, colour, label string) {
		fmt.Fprintf(&shapes, `<rect x="%d" y="%d" width="%.1f" height="13" fill="%s"/>`+"\n", x, y, length, colour)
		text(float64(x)+length+6, y+11, "", label)
	}
	text(left-12, 23, ` text-anchor="end" font-weight="bold"`, "Shorter is better")
	bar(left, 12, 13, grey, "Stock Kubernetes")
	bar(left+150, 12, 13, blue, "Skerry")

	y := top
	for _, m := range plotted {
		ratio, measured := headline.ratio(r, m)
		base, _ := r.figure(headline.base, m)
		if !measured || base == 0 {
			continue
		}
		ours, _ := r.figure(headline.ours, m)
		scale := barWidth / max(base, ours)
		text(left-12, y+19, ` text-anchor="end"`, string(m))
		bar(left, y, base*scale, grey, number(base))
		bar(left, y+15, max(ours*scale, 1), blue, fmt.Sprintf("%s (%s×)", number(ours), number(ratio)))
		y += step
	}
	// The background keeps it readable on a dark page.
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Skerry beside stock Kubernetes</title>
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
%[3]s</svg>
`, width, y, shapes.String())
}
