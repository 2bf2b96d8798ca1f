// Package ranges maps disjoint ranges of a file to values.
//
// Ranges are half-open and never empty. A Map is not safe for concurrent use.
package ranges

import (
	"iter"
	"slices"
	"sort"
)

// leafSize bounds what an insertion moves, so that a map can be large.
const leafSize = 128

// Value describes the bytes of a range.
type Value[V any] interface {
	// Slice describes the part between two offsets from the range's start.
	Slice(from, to int64) V
	// Join describes this range, of the given length, and the next as one, if
	// that can be done.
	Join(length int64, next V) (V, bool)
}

// Span is the file offsets from From up to To.
type Span struct{ From, To int64 }

// Len is the number of bytes in the span.
func (s Span) Len() int64 { return s.To - s.From }

// Range is a span and its value.
type Range[V Value[V]] struct {
	Span
	Value V
}

// Clip returns the part of r inside s, which must overlap it.
func (r Range[V]) Clip(s Span) Range[V] {
	s = Span{max(s.From, r.From), min(s.To, r.To)}
	return Range[V]{s, r.Value.Slice(s.From-r.From, s.To-r.From)}
}

// Map is a sorted set of ranges. The zero value is empty.
type Map[V Value[V]] struct {
	leaves [][]Range[V] // none empty
	count  int
}

// Len is the number of ranges.
func (m *Map[V]) Len() int { return m.count }

// seek finds the first range that ends after offset, or else the place after
// the last range. The map must not be empty.
func (m *Map[V]) seek(offset int64) (leaf, index int) {
	leaf = sort.Search(len(m.leaves)-1, func(i int) bool { return m.leaves[i][len(m.leaves[i])-1].To > offset })
	l := m.leaves[leaf]
	return leaf, sort.Search(len(l), func(i int) bool { return l[i].To > offset })
}

// Within yields, in order, the parts of ranges that lie inside s.
func (m *Map[V]) Within(s Span) iter.Seq[Range[V]] {
	return func(yield func(Range[V]) bool) {
		if m.count == 0 || s.Len() <= 0 {
			return
		}
		for leaf, i := m.seek(s.From); leaf < len(m.leaves); leaf, i = leaf+1, 0 {
			for _, r := range m.leaves[leaf][i:] {
				if r.From >= s.To || !yield(r.Clip(s)) {
					return
				}
			}
		}
	}
}

// Cover calls visit with each part of a range inside s, and appends to gaps the
// parts of s that no range covers.
func (m *Map[V]) Cover(s Span, gaps []Span, visit func(Range[V])) []Span {
	for r := range m.Within(s) {
		if r.From > s.From {
			gaps = append(gaps, Span{s.From, r.From})
		}
		visit(r)
		s.From = r.To
	}
	if s.Len() > 0 {
		gaps = append(gaps, s)
	}
	return gaps
}

// Set makes s map to v, replacing what was there.
func (m *Map[V]) Set(s Span, v V) {
	if s.Len() <= 0 {
		return
	}
	m.Cut(s)
	if m.count > 0 {
		if leaf, i := m.seek(s.From - 1); i < len(m.leaves[leaf]) && m.leaves[leaf][i].To == s.From {
			before := &m.leaves[leaf][i]
			if joined, ok := before.Value.Join(before.Len(), v); ok {
				before.To, before.Value = s.To, joined
				return
			}
		}
	}
	m.insert(Range[V]{s, v})
}

// Cut removes all that lies inside s.
func (m *Map[V]) Cut(s Span) {
	for m.count > 0 && s.Len() > 0 {
		leaf, i := m.seek(s.From)
		l := m.leaves[leaf]
		j := i
		for j < len(l) && l[j].From < s.To {
			j++
		}
		if i == j {
			return
		}
		first, last := l[i], l[j-1]
		m.count -= j - i
		if m.leaves[leaf] = slices.Delete(l, i, j); j-i == len(l) {
			m.leaves = slices.Delete(m.leaves, leaf, leaf+1)
		}
		if first.From < s.From {
			m.insert(first.Clip(Span{first.From, s.From}))
		}
		if last.To > s.To {
			m.insert(last.Clip(Span{s.To, last.To}))
		}
	}
}

// insert adds a range that overlaps no other.
func (m *Map[V]) insert(r Range[V]) {
	if m.count++; m.count == 1 {
		m.leaves = [][]Range[V]{{r}}
		return
	}
	leaf, i := m.seek(r.From)
	l := slices.Insert(m.leaves[leaf], i, r)
	if len(l) > leafSize {
		half := len(l) / 2
		m.leaves = slices.Insert(m.leaves, leaf+1, slices.Clone(l[half:]))
		l = slices.Delete(l, half, len(l))
	}
	m.leaves[leaf] = l
}
