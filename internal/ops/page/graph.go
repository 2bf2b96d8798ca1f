package page

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/ops/activity"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// A graph is drawn in a square of this side, in SVG units. page.html knows it too.
const side = 100

type graph struct {
	Title, Now, Top, Span string
	// Line and Area are SVG points.
	Line, Area string
	// Failovers are positions along the time axis.
	Failovers []string
}

func graphs(samples []sample, terms []overview.Term) []graph {
	bytes := func(n float64) string { return humanize.IBytes(uint64(n)) + "/s" }
	count := func(n float64) string { return humanize.Comma(int64(math.Ceil(n))) + "/s" }
	return []graph{
		draw("Written to DataNodes", samples, terms, 1<<20, bytes, func(s sample) float64 { return s.written }),
		draw("Read from DataNodes", samples, terms, 1<<20, bytes, func(s sample) float64 { return s.read }),
		draw("Metadata changes", samples, terms, 10, count, func(s sample) float64 { return s.changes }),
		draw("Mean time of a call", samples, terms, 1, activity.Millis, func(s sample) float64 { return s.latency }),
	}
}

// draw scales the graph to top, doubled until it holds every value.
func draw(title string, samples []sample, terms []overview.Term, top float64, format func(float64) string, value func(sample) float64) graph {
	if len(samples) == 0 {
		return graph{Title: title, Now: "…"}
	}
	first, last := samples[0], samples[len(samples)-1]
	span := max((last.at.Sub(first.at) + time.Minute - time.Second).Truncate(time.Minute), time.Minute)
	x := func(t time.Time) string { return fmt.Sprintf("%.2f", side*(1-last.at.Sub(t).Seconds()/span.Seconds())) }
	for _, s := range samples {
		for value(s) > top {
			top *= 2
		}
	}
	var points []string
	for _, s := range samples {
		points = append(points, fmt.Sprintf("%s,%.2f", x(s.at), side*(1-value(s)/top)))
	}
	g := graph{Title: title, Now: format(value(last)), Top: format(top), Span: overview.Count(int(span.Minutes()), "minute"), Line: strings.Join(points, " ")}
	g.Area = fmt.Sprintf("%s,%d %s %d,%d", x(first.at), side, g.Line, side, side)
	for _, t := range terms {
		if t.From != "" && last.at.Sub(t.Began) < span {
			g.Failovers = append(g.Failovers, x(t.Began))
		}
	}
	return g
}
