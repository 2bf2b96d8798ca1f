package delta

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/client/internal/pages"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const stripe = 3000

// file is a plain model.
type file []byte

func (f *file) grow(size int64) { *f = append(*f, make([]byte, max(size-int64(len(*f)), 0))...) }

func (f *file) truncate(size int64) {
	f.grow(size)
	*f = (*f)[:size]
}

func (f *file) write(offset int64, p []byte) {
	f.grow(offset + int64(len(p)))
	copy((*f)[offset:], p)
}

func (f *file) punch(s ranges.Span) {
	size := int64(len(*f))
	clear((*f)[min(s.From, size):min(s.To, size)])
}

// commit does what the NameNode would.
func (f *file) commit(t *testing.T, plan Plan) {
	if plan.Truncate != nil {
		f.truncate(*plan.Truncate)
	}
	for _, e := range plan.Extents {
		switch {
		case e.Hole():
			f.punch(ranges.Span{From: e.Offset, To: e.End()})
		case e.Length > wire.MaxInline:
			t.Fatalf("%d bytes are inline", e.Length)
		default:
			f.write(e.Offset, e.Inline)
		}
	}
	for _, s := range plan.Striped.Spans {
		if s.Len()%stripe != 0 {
			t.Fatalf("%v is not whole stripes", s)
		}
	}
	for _, load := range []Load{plan.Striped, plan.Packed} {
		data := bytes.NewBuffer(bytes.Join(load.Data, nil))
		for _, s := range load.Spans {
			f.write(s.From, data.Next(int(s.Len())))
		}
	}
	f.grow(plan.Size)
}

// under reads all of a file through a delta.
func (f *file) under(d *Delta) []byte {
	p := bytes.Repeat([]byte{0xff}, int(d.Size(int64(len(*f)))))
	for _, s := range ZeroFrom(int64(len(*f)), p, 0, d.Read(p, 0, []ranges.Span{{To: int64(len(p))}})) {
		copy(p[s.From:s.To], (*f)[s.From:])
	}
	return p
}

func TestReadsAndCommitsMatchAPlainFile(t *testing.T) {
	for seed := range uint64(30) {
		dice, budget := rand.New(rand.NewPCG(seed, 0)), pages.NewBudget(1<<30)
		number := func() int64 { return dice.Int64N([]int64{10, 2000, 20000}[dice.IntN(3)]) }
		var want, committed file
		d, at := New(budget), int64(0)
		for step := range 200 {
			switch op := dice.IntN(13); op {
			case 0, 1, 2, 3, 4:
				if op < 2 {
					at = number()
				}
				p := make([]byte, 1+number())
				_, _ = rand.NewChaCha8([32]byte{byte(step)}).Read(p)
				if len(p)%2 == 1 {
					d.Adopt(at, bytes.Clone(p), func() {})
				} else {
					d.Write(at, p)
				}
				want.write(at, p)
				at += int64(len(p))
			case 5:
				s := ranges.Span{From: number()}
				s.To = min(s.From+number(), int64(len(want)))
				if d.Punch(s); s.Len() > 0 {
					want.punch(s)
				}
			case 6:
				size := number()
				d.Truncate(size)
				want.truncate(size)
			case 7:
				size := number()
				d.Extend(size)
				want.grow(size)
			case 10, 11, 12:
				if !d.Small() {
					continue
				}
				ahead := New(budget)
				d.Stage(ahead)
				committed.commit(t, ahead.Plan(stripe, int64(len(want))))
				if ahead.Free(); !bytes.Equal(committed, want) || !d.Staged() {
					t.Fatalf("seed %d, step %d: staging left a change behind", seed, step)
				}
			default:
				if d.Staged() && !bytes.Equal(committed, want) {
					t.Fatalf("seed %d, step %d: a delta with changes passes as staged", seed, step)
				}
				next, moved := New(budget), false
				if op == 8 {
					moved = d.MoveTail(next, stripe)
				} else {
					d.KeepTail(next, stripe)
				}
				committed.commit(t, d.Plan(stripe, int64(len(want))))
				if !moved && (!bytes.Equal(committed, want) || !bytes.Equal(committed.under(d), want)) {
					t.Fatalf("seed %d, step %d: the commit, or the delta over it, is not the file", seed, step)
				}
				d.Free()
				d = next
			}
			if !bytes.Equal(committed.under(d), want) {
				t.Fatalf("seed %d, step %d: a read is not the file", seed, step)
			}
		}
		if d.Free(); budget.Used() != 0 {
			t.Errorf("seed %d: %d bytes were not given back", seed, budget.Used())
		}
	}
}

func TestAKeptTailIsWrittenAgainOnlyWithItsStripe(t *testing.T) {
	const start = 10 * stripe
	for more, want := range map[int][]ranges.Span{
		100:    {{From: start + 500, To: start + 600}},
		stripe: {{From: start, To: start + stripe}, {From: start + stripe, To: start + stripe + 500}},
	} {
		budget := pages.NewBudget(1 << 30)
		d, next := New(budget), New(budget)
		d.Write(0, make([]byte, start+500))
		d.KeepTail(next, stripe)
		next.Write(start+500, make([]byte, more))
		plan := next.Plan(stripe, int64(start+500+more))
		if diff := cmp.Diff(want, slices.Concat(plan.Striped.Spans, plan.Packed.Spans)); diff != "" {
			t.Errorf("after %d more bytes (-want +got):\n%s", more, diff)
		}
	}
}
