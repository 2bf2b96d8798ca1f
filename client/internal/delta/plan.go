package delta

import (
	"bytes"

	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Load is bytes bound for one kind of block: Data, joined, fills Spans in order.
type Load struct {
	Spans []ranges.Span
	Data  [][]byte
}

func (l *Load) add(r ranges.Range[piece]) {
	l.Data = append(l.Data, r.Value.bytes)
	if n := len(l.Spans); n > 0 && l.Spans[n-1].To == r.From {
		l.Spans[n-1].To = r.To
	} else {
		l.Spans = append(l.Spans, r.Span)
	}
}

// Plan says how to commit a delta. Its loads borrow the delta's bytes.
type Plan struct {
	// Truncate and Size are as in wire.CommitRequest.
	Truncate *int64
	Size     int64
	// Extents are the holes and the inline bytes.
	Extents []*wire.Extent
	// Striped is the whole stripes of long runs, and Packed the rest.
	Striped, Packed Load
}

// runs returns the longest spans of unbroken data.
func (d *Delta) runs() []ranges.Span {
	var runs []ranges.Span
	for r := range d.pieces.Within(whole) {
		switch n := len(runs); {
		case r.Value.bytes == nil:
		case n > 0 && runs[n-1].To == r.From:
			runs[n-1].To = r.To
		default:
			runs = append(runs, r.Span)
		}
	}
	return runs
}

// tail is what follows the last whole stripe of a run.
func tail(run ranges.Span, stripe int64) ranges.Span {
	return ranges.Span{From: run.To - run.Len()%stripe, To: run.To}
}

// Plan divides the delta for a file that it leaves with the given size.
func (d *Delta) Plan(stripe, size int64) Plan {
	plan := Plan{Size: d.size}
	if d.truncated {
		plan.Truncate = new(d.cut)
	}
	for r := range d.pieces.Within(whole) {
		if r.Value.bytes == nil {
			plan.Extents = append(plan.Extents, &wire.Extent{Offset: r.From, Length: r.Len()})
		}
	}
	for _, run := range d.runs() {
		if d.inline || size <= wire.InlineLimit {
			var inline Load
			for r := range d.pieces.Within(run) {
				inline.add(r)
			}
			plan.Extents = append(plan.Extents, &wire.Extent{Offset: run.From, Length: run.Len(), Inline: bytes.Join(inline.Data, nil)})
			continue
		}
		rest := tail(run, stripe)
		for r := range d.pieces.Within(ranges.Span{From: run.From, To: rest.From}) {
			plan.Striped.add(r)
		}
		for r := range d.pieces.Within(rest) {
			if !r.Value.committed {
				plan.Packed.add(r)
			}
		}
	}
	return plan
}

// streamTail is the tail of the run that the last write ended, if any.
func (d *Delta) streamTail(stripe int64) (run, rest ranges.Span) {
	for _, run := range d.runs() {
		if run.To == d.lastEnd {
			return run, tail(run, stripe)
		}
	}
	return run, rest
}

// MoveTail moves the unfinished stripe at the end of a long run to next, an
// empty delta that will lie over d, and reports whether there was one.
func (d *Delta) MoveTail(next *Delta, stripe int64) bool {
	run, rest := d.streamTail(stripe)
	// Without its tail, a delta that raises the size over it would show zeros.
	if rest == run || rest.Len() == 0 || d.size > rest.From {
		return false
	}
	for r := range d.pieces.Within(rest) {
		next.write(r.From, r.Value.bytes, r.Value.committed)
	}
	d.pieces.Cut(rest)
	return true
}

// KeepTail copies that stripe to next instead, which commits it again only if
// it becomes whole.
func (d *Delta) KeepTail(next *Delta, stripe int64) {
	_, rest := d.streamTail(stripe)
	for r := range d.pieces.Within(rest) {
		next.write(r.From, r.Value.bytes, true)
	}
}
