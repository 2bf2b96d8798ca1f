package ranges

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// counting is a range whose bytes count up from its value.
type counting int64

func (c counting) Slice(from, _ int64) counting { return c + counting(from) }

func (c counting) Join(length int64, next counting) (counting, bool) {
	return c, c+counting(length) == next
}

func TestMapMatchesAnArray(t *testing.T) {
	const size = 4000
	for seed := range uint64(4) {
		dice := rand.New(rand.NewPCG(seed, 0))
		span := func(longest int64) Span {
			from := dice.Int64N(size)
			return Span{from, min(from+dice.Int64N(longest), size)}
		}
		var m Map[counting]
		model, mostLeaves := make([]counting, size), 0 // zero where nothing is mapped
		for step := range 2000 {
			s := span([]int64{8, size}[(step%500)/499])
			if dice.IntN(5) == 0 {
				m.Cut(s)
				clear(model[s.From:s.To])
			} else {
				v := counting(s.From + size*(1+dice.Int64N(3)))
				m.Set(s, v)
				for i := range s.Len() {
					model[s.From+i] = v + counting(i)
				}
			}
			mostLeaves = max(mostLeaves, len(m.leaves))

			s = span(300)
			got := slices.Repeat([]counting{-1}, int(s.Len()))
			for _, gap := range m.Cover(s, nil, func(r Range[counting]) {
				for i := range r.Len() {
					got[r.From-s.From+i] = r.Value + counting(i)
				}
			}) {
				clear(got[gap.From-s.From : gap.To-s.From])
			}
			if !slices.Equal(got, model[s.From:s.To]) {
				t.Fatalf("seed %d, step %d, in %v (-want +got):\n%s", seed, step, s, cmp.Diff(model[s.From:s.To], got))
			}
		}
		if n := len(slices.Collect(m.Within(Span{0, size}))); n != m.Len() || mostLeaves < 3 {
			t.Errorf("seed %d: Len is %d for %d ranges, in at most %d leaves", seed, m.Len(), n, mostLeaves)
		}
	}
}

func TestAStreamIsOneRange(t *testing.T) {
	var m Map[counting]
	for at := range int64(1000) {
		m.Set(Span{at, at + 1}, counting(at))
	}
	if diff := cmp.Diff([]Range[counting]{{Span{0, 1000}, 0}}, slices.Collect(m.Within(Span{0, 2000}))); diff != "" {
		t.Error(diff)
	}
}
