package bench

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	panelsAcross = 2
	panelWidth   = 440
	labelWidth   = 150
	longestBar   = 170
	lineHeight   = 20
	margin       = 16
)

const oneNodeKubernetes = "one-node Kubernetes"

var peers = []string{"kubelet", "podman", oneNodeKubernetes, "caddy", "traefik", "nginx", "coredns"}

// Chart is an SVG image with a panel of bars for each measure that was taken of a peer too.
func (r *Results) Chart() string {
	compared := slices.DeleteFunc(r.byMeasure(), func(group []Reading) bool {
		return !slices.ContainsFunc(group, func(x Reading) bool { return slices.Contains(peers, x.Subject) })
	})
	var panels strings.Builder
	top := margin
	for row := range slices.Chunk(compared, panelsAcross) {
		var bars int
		for i, group := range row {
			fmt.Fprintf(&panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+i*panelWidth, top, panel(group))
			bars = max(bars, len(group))
		}
		top += (1+bars)*lineHeight + margin
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Medians of minilet and its peers. Shorter is better.</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, 2*margin+panelsAcross*panelWidth, top, &panels)
}

// panel draws the medians on a linear scale from zero.
func panel(group []Reading) string {
	var largest float64
	for _, reading := range group {
		largest = max(largest, reading.median())
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, "<text y=\"12\" font-weight=\"bold\">%s</text>\n", html.EscapeString(group[0].Measure))
	for i, reading := range group {
		y, length, colour := (i+1)*lineHeight, 1.0, "#9aa4af"
		if largest > 0 {
			length = max(length, longestBar*reading.median()/largest)
		}
		if strings.HasPrefix(reading.Subject, "minilet") {
			colour = "#0969da"
		}
		fmt.Fprintf(&svg, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s</text>`+"\n",
			y+11, html.EscapeString(reading.Subject), labelWidth, y, length, colour, labelWidth+length+6, html.EscapeString(reading.amount()))
	}
	return svg.String()
}
