package report

import (
	_ "embed" // the page
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"whole":  humanize.Comma,
	"figure": figure,
}).Parse(pageText))

// figure writes about four digits, and never an exponent.
func figure(value float64) string {
	digits := min(max(3-int(math.Floor(math.Log10(max(math.Abs(value), 1e-6)))), 0), 6)
	scale := math.Pow10(digits)
	return humanize.Commaf(math.Round(value*scale) / scale)
}

// The charts' geometry, in SVG units. page.html knows it too.
const (
	plotWidth  = 1000
	plotHeight = 120
	laneHeight = 16
	maxPoints  = 250
	// letterWidth is the mean in a label.
	letterWidth = 5.6
	maxLabel    = 44
)

type view struct {
	*Result
	// shown is how many seconds the charts cover.
	shown      float64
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
	LabelX       float64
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
	v := view{Result: r, shown: r.lastEvent()}
	v.addCharts()
	v.addSpans()
	v.addBars()
	return page.Execute(w, v)
}

// lastEvent ends the charts, or checkers that wait long would squeeze all else.
func (r *Result) lastEvent() float64 {
	last := float64(len(r.Timeline.Slots)) * SlotWidth.Seconds()
	for _, f := range r.Faults {
		last = max(last, f.At, f.Until)
	}
	for _, t := range r.Timeline.Terms {
		last = max(last, t.At)
	}
	return max(min(last+1, r.Seconds), 0.1)
}

func (v *view) x(seconds float64) float64 { return math.Round(seconds/v.shown*plotWidth*10) / 10 }

func (v *view) addCharts() {
	step := roundUp(v.shown/10, 1, 2, 5)
	for at := 0.0; at <= v.shown; at += step {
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
	top := roundUp(slices.Max(values), 1, 1.5, 2, 3, 4, 6, 8)
	var points strings.Builder
	fmt.Fprintf(&points, "0,%d", plotHeight)
	for i, value := range values {
		y := plotHeight * (1 - value/top)
		fmt.Fprintf(&points, " %g,%.1f %g,%.1f", v.x(float64(i)*width), y, v.x(float64(i+1)*width), y)
	}
	fmt.Fprintf(&points, " %g,%d", v.x(float64(len(values))*width), plotHeight)
	return chart{title, points.String(), []tick{{0, figure(top)}, {plotHeight / 2, figure(top / 2)}, {plotHeight, "0"}}}
}

// roundUp returns the next of steps times a power of ten, from 0.1.
func roundUp(value float64, steps ...float64) float64 {
	for scale := 0.1; ; scale *= 10 {
		for _, step := range steps {
			if step*scale >= value {
				return step * scale
			}
		}
	}
}

func (v *view) addSpans() {
	var names []string
	for i, t := range v.Timeline.Terms {
		until := v.shown
		if i+1 < len(v.Timeline.Terms) {
			until = v.Timeline.Terms[i+1].At
		}
		if !slices.Contains(names, t.Name) {
			names = append(names, t.Name)
		}
		s := span{X: v.x(t.At), Width: v.x(until - t.At), Label: fmt.Sprintf("%s, epoch %d", t.Name, t.Epoch), Colour: slices.Index(names, t.Name) % 3}
		if s.Title = fmt.Sprintf("%s, from %.2f s", s.Label, t.At); s.Width < letterWidth*float64(len(s.Label)+1) {
			s.Label = t.Name
		}
		v.Terms = append(v.Terms, s)
	}
	// Each fault takes the first lane with room for it and its label.
	var taken []float64
	for _, f := range v.Faults {
		s := span{X: v.x(f.At), Width: max(v.x(f.Until-f.At), 2), Label: f.Kind + " " + f.Target}
		s.Title = fmt.Sprintf("%s at %.2f s", s.Label, f.At)
		if len(s.Label) > maxLabel {
			s.Label = s.Label[:maxLabel-1] + "…"
		}
		// The label goes in the box, else after it, else before it.
		room := letterWidth*float64(len(s.Label)) + 6
		if s.Width < room {
			if s.LabelX = s.Width; s.X+s.Width+room > plotWidth {
				s.LabelX = -room
			}
		}
		lane := slices.IndexFunc(taken, func(end float64) bool { return end <= s.X+min(s.LabelX, 0) })
		if lane < 0 {
			lane, taken = len(taken), append(taken, 0)
		}
		s.Y, taken[lane] = float64(lane*laneHeight), s.X+max(s.Width, s.LabelX+room)+4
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
		if count > 0 || len(v.Bars) > 0 {
			v.Bars = append(v.Bars, bar{fmt.Sprintf("%s–%s ms", humanize.Comma(1<<i/2), humanize.Comma(1<<i)), count, math.Round(width)})
		}
	}
}
