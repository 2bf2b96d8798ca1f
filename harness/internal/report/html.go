package report

import (
	_ "embed" // the page
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
	"time"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Parse(pageText))

// The charts' geometry, in SVG units. page.html knows it too.
const (
	plotWidth  = 1000
	plotHeight = 120
	laneHeight = 16
	maxPoints  = 500
)

type view struct {
	*Result
	Charts     []chart
	Ticks      []tick
	Terms      []span
	Lanes      []span
	LaneHeight float64
	Bars       []bar
}

type chart struct {
	Title, Points string
	Levels        []tick
}

type tick struct {
	At    float64
	Label string
}

// span is a stretch of time, drawn as a labelled box.
type span struct {
	X, Y, Width  float64
	Label, Title string
	Colour       int
}

type bar struct {
	Label string
	Count int64
	Width float64
}

// WriteHTML draws the run as a page that needs no other file and no script.
func (r *Result) WriteHTML(w io.Writer) error {
	v := view{Result: r}
	v.addCharts()
	v.addSpans()
	v.addBars()
	return page.Execute(w, v)
}

func (v *view) x(seconds float64) float64 {
	return math.Round(seconds/max(v.Seconds, 0.1)*plotWidth*10) / 10
}

func (v *view) addCharts() {
	step := roundUp(v.Seconds / 10)
	for at := 0.0; at <= v.Seconds; at += step {
		v.Ticks = append(v.Ticks, tick{v.x(at), fmt.Sprintf("%.4g s", at)})
	}
	if len(v.Timeline.Slots) == 0 {
		return
	}
	group := len(v.Timeline.Slots)/maxPoints + 1
	width := float64(group) * SlotWidth.Seconds()
	var calls, mebibytes, slowest []float64
	for slots := range slices.Chunk(v.Timeline.Slots, group) {
		var sum Slot
		for _, s := range slots {
			sum = sum.plus(s)
		}
		calls = append(calls, float64(sum.Calls)/width)
		mebibytes = append(mebibytes, float64(sum.Bytes)/(1<<20)/width)
		slowest = append(slowest, sum.Slowest.Seconds()*1000)
	}
	v.Charts = []chart{v.chart("Calls a second", calls, width), v.chart("MiB a second", mebibytes, width), v.chart("Slowest call, in ms, drawn where it returned", slowest, width)}
}

func (v *view) chart(title string, values []float64, width float64) chart {
	top := roundUp(slices.Max(values))
	var points strings.Builder
	fmt.Fprintf(&points, "0,%d", plotHeight)
	for i, value := range values {
		y := plotHeight * (1 - value/top)
		fmt.Fprintf(&points, " %g,%.1f %g,%.1f", v.x(float64(i)*width), y, v.x(float64(i+1)*width), y)
	}
	fmt.Fprintf(&points, " %g,%d", v.x(float64(len(values))*width), plotHeight)
	return chart{title, points.String(), []tick{{0, fmt.Sprintf("%.6g", top)}, {plotHeight / 2, fmt.Sprintf("%.6g", top/2)}, {plotHeight, "0"}}}
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on, from 0.1.
func roundUp(value float64) float64 {
	for scale := 0.1; ; scale *= 10 {
		for _, step := range []float64{1, 2, 5} {
			if step*scale >= value {
				return step * scale
			}
		}
	}
}

func (v *view) addSpans() {
	var names []string
	for i, t := range v.Timeline.Terms {
		until := v.Seconds
		if i+1 < len(v.Timeline.Terms) {
			until = v.Timeline.Terms[i+1].At
		}
		if !slices.Contains(names, t.Name) {
			names = append(names, t.Name)
		}
		v.Terms = append(v.Terms, span{X: v.x(t.At), Width: v.x(until - t.At), Label: t.Name, Title: fmt.Sprintf("%s, epoch %d, from %.2f s", t.Name, t.Epoch, t.At), Colour: slices.Index(names, t.Name) % 3})
	}
	// Each fault takes the first lane with room for it and its label.
	var taken []float64
	for _, f := range v.Faults {
		s := span{X: v.x(f.At), Width: max(v.x(f.Until-f.At), 2), Label: f.Kind + " " + f.Target}
		s.Title = fmt.Sprintf("%s at %.2f s", s.Label, f.At)
		if len(s.Label) > 28 {
			s.Label = s.Label[:27] + "…"
		}
		lane := slices.IndexFunc(taken, func(end float64) bool { return end <= s.X })
		if lane < 0 {
			lane, taken = len(taken), append(taken, 0)
		}
		s.Y, taken[lane] = float64(lane*laneHeight), s.X+max(s.Width, 5.6*float64(len(s.Label)))+8
		v.Lanes = append(v.Lanes, s)
	}
	v.LaneHeight = float64(max(len(taken), 1) * laneHeight)
}

// addBars uses a logarithmic scale, or the rare stalls would be invisible.
func (v *view) addBars() {
	counts := v.Timeline.Latencies[:]
	for len(counts) > 0 && counts[len(counts)-1] == 0 {
		counts = counts[:len(counts)-1]
	}
	for i, count := range counts {
		width := 100 * math.Log1p(float64(count)) / math.Log1p(float64(slices.Max(counts)))
		v.Bars = append(v.Bars, bar{fmt.Sprintf("under %s", time.Millisecond<<i), count, math.Round(width)})
	}
}
