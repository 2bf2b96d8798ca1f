// Package delta buffers the changes to one file that make one commit.
//
// A Delta lies over the file as earlier commits leave it, and means: truncate,
// then write and punch, then raise the size. Laying it over its own result
// changes nothing, so a reader need not know whether its commit has landed.
// Bytes are never changed once buffered. Callers provide the locking.
package delta

import (
	"math"

	"github.com/steadfs/steadfs/client/internal/pages"
	"github.com/steadfs/steadfs/client/internal/ranges"
)

// MaxPieces is the number of ranges past which a delta must be committed, for
// its extents to fit one request.
const MaxPieces = 400

var whole = ranges.Span{From: 0, To: math.MaxInt64}

// piece is buffered bytes, or with none a hole.
type piece struct {
	bytes []byte
	// committed bytes are kept only to be written again with their full stripe.
	committed bool
}

func (p piece) Slice(from, to int64) piece {
	if p.bytes != nil {
		p.bytes = p.bytes[from:to]
	}
	return p
}

func (p piece) Join(_ int64, next piece) (piece, bool) {
	n := len(p.bytes)
	if p.bytes == nil || next.bytes == nil {
		return p, p.bytes == nil && next.bytes == nil
	}
	if p.committed != next.committed || cap(p.bytes) == n || &p.bytes[:n+1][n] != &next.bytes[0] {
		return p, false
	}
	p.bytes = p.bytes[:n+len(next.bytes)]
	return p, true
}

// Delta is a set of changes.
type Delta struct {
	budget *pages.Budget
	pages  []*pages.Page
	spare  []byte // the unused end of the last page
	held   int64
	loans  []func() // each ends one of Adopt's

	pieces    ranges.Map[piece]
	truncated bool
	cut       int64 // the size set first, if truncated
	size      int64 // the size is raised to this even where no data reaches it
	dataEnd   int64
	lastEnd   int64 // where the last write ended

	news   news
	staged bool // some of it has been committed inline
	inline bool // it is to be committed inline
}

// New returns an empty delta. Free it.
func New(budget *pages.Budget) *Delta { return &Delta{budget: budget} }

// Free gives the delta's memory back.
func (d *Delta) Free() {
	for _, p := range d.pages {
		d.budget.Put(p)
	}
	for _, end := range d.loans {
		end()
	}
	*d = Delta{}
}

// Held is the number of bytes buffered, overwritten ones included.
func (d *Delta) Held() int64 { return d.held }

// Pieces is the number of separate ranges.
func (d *Delta) Pieces() int { return d.pieces.Len() }

// Changed yields the ranges whose bytes it sets or cuts off.
func (d *Delta) Changed(yield func(ranges.Span) bool) {
	if d.truncated && !yield(ranges.Span{From: d.cut, To: whole.To}) {
		return
	}
	for p := range d.pieces.Within(whole) {
		if !p.Value.committed && !yield(p.Span) {
			return
		}
	}
}

// Write copies p.
func (d *Delta) Write(offset int64, p []byte) { d.write(offset, p, false) }

// Adopt is Write with no copy. p must stay as it is until Free calls done.
func (d *Delta) Adopt(offset int64, p []byte, done func()) {
	d.budget.Count(len(p))
	d.loans = append(d.loans, done, func() { d.budget.Count(-len(p)) })
	d.news.add(ranges.Span{From: offset, To: offset + int64(len(p))})
	d.place(offset, piece{bytes: p[:len(p):len(p)]})
}

func (d *Delta) place(offset int64, p piece) {
	end := offset + int64(len(p.bytes))
	d.pieces.Set(ranges.Span{From: offset, To: end}, p)
	d.held += end - offset
	d.dataEnd, d.lastEnd = max(d.dataEnd, end), end
}

func (d *Delta) write(offset int64, p []byte, committed bool) {
	if !committed {
		d.news.add(ranges.Span{From: offset, To: offset + int64(len(p))})
	}
	for len(p) > 0 {
		if len(d.spare) == 0 {
			page := d.budget.Get(max(len(p), int(d.held)))
			d.pages, d.spare = append(d.pages, page), page.Bytes
		}
		n := copy(d.spare, p)
		d.place(offset, piece{d.spare[:n], committed})
		d.spare, p, offset = d.spare[n:], p[n:], offset+int64(n)
	}
}

// Punch makes a range read as zeros, leaving the size alone.
func (d *Delta) Punch(s ranges.Span) {
	d.Extend(d.dataEnd)
	d.pieces.Set(s, piece{})
}

// Extend raises the size to at least size.
func (d *Delta) Extend(size int64) { d.size, d.news.large = max(d.size, size), true }

// Truncate sets the size.
func (d *Delta) Truncate(size int64) {
	d.pieces.Cut(ranges.Span{From: size, To: whole.To})
	if !d.truncated || size < d.cut {
		d.truncated, d.cut = true, size
	}
	d.size, d.dataEnd, d.news.large = size, min(d.dataEnd, size), true
}

// Size is the file's size, given its size below the delta.
func (d *Delta) Size(below int64) int64 {
	if d.truncated {
		below = d.cut
	}
	return max(below, d.size, d.dataEnd)
}

// Allocated estimates, never too low, the bytes of the file that are not holes.
func (d *Delta) Allocated(below int64) int64 {
	if d.truncated {
		below = min(below, d.cut)
	}
	return below + d.held
}

// Read fills the parts of the wanted spans that the delta decides, and returns
// the rest. p holds the file from offset.
func (d *Delta) Read(p []byte, offset int64, wanted []ranges.Span) []ranges.Span {
	var gaps []ranges.Span
	for _, s := range wanted {
		gaps = d.pieces.Cover(s, gaps, func(r ranges.Range[piece]) {
			part := p[r.From-offset : r.To-offset]
			clear(part[copy(part, r.Value.bytes):])
		})
	}
	if d.truncated {
		return ZeroFrom(d.cut, p, offset, gaps)
	}
	return gaps
}

// ZeroFrom zeroes the parts of the spans that lie at or past end, and returns
// the rest in the same slice. p holds the file from offset.
func ZeroFrom(end int64, p []byte, offset int64, spans []ranges.Span) []ranges.Span {
	rest := spans[:0]
	for _, s := range spans {
		if s.To > end {
			clear(p[max(s.From, end)-offset : s.To-offset])
		}
		if s.From < end {
			rest = append(rest, ranges.Span{From: s.From, To: min(s.To, end)})
		}
	}
	return rest
}
