package chunk

import (
	"sync"

	"github.com/klauspost/reedsolomon"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// The code runs over whole frames, which saves a copy. What it leaves in the
// place of the checksums is meaningless until they are stamped.

var coders sync.Map // ids.Layout to reedsolomon.Encoder, for valid layouts only

func coder(l ids.Layout) reedsolomon.Encoder {
	c, ok := coders.Load(l)
	if !ok {
		// The default matrix is part of the format. Callers run in parallel already.
		made, err := reedsolomon.New(l.Data, l.Parity, reedsolomon.WithMaxGoroutines(1))
		must(err)
		c, _ = coders.LoadOrStore(l, made)
	}
	return c.(reedsolomon.Encoder)
}

// must panics because only a wrong shape of arguments can make the code fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// Columns is the number of distinct keys in a block.
func Columns(l ids.Layout) int {
	if l.Replicated() {
		return 1
	}
	return l.Shards()
}

// Encode cuts data into the given span of whole stripes, padding with zeros. It
// returns the stamped frames of each of the block's Columns.
func Encode(l ids.Layout, block ids.Block, span Span, data *Source) []*Buffer {
	buffers := make([]*Buffer, Columns(l))
	columns := make([][]byte, len(buffers))
	for c := range buffers {
		buffers[c] = NewBuffer(span.Len())
		columns[c] = buffers[c].Frames
	}
	cell := int(l.CellSize() / Size)
	for stripe := 0; stripe < span.Len(); stripe += cell {
		for _, frames := range columns[:l.Data] {
			for i := stripe; i < stripe+cell; i++ {
				data.fill(frames[i*FrameSize:][:Size])
			}
		}
	}
	if len(columns) > l.Data {
		must(coder(l).Encode(columns))
	}
	for c, frames := range columns {
		Key{block, ids.Column(c)}.Stamp(span.From, frames)
	}
	return buffers
}

// Decode computes the wanted columns that are nil from l.Data others, all
// verified and of one span. The new ones are not stamped.
func Decode(l ids.Layout, buffers []*Buffer, wanted []bool) {
	columns := make([][]byte, len(buffers))
	frames := 0
	for c, b := range buffers {
		if b != nil {
			columns[c], frames = b.Frames, len(b.Frames)/FrameSize
		}
	}
	for c, b := range buffers {
		if b == nil && wanted[c] {
			buffers[c] = NewBuffer(frames)
			columns[c] = buffers[c].Frames[:0]
		}
	}
	must(coder(l).ReconstructSome(columns, wanted))
}

// Source yields the concatenation of slices, then zeros.
type Source struct {
	head []byte
	rest [][]byte
}

// NewSource returns a source of data, which it does not change.
func NewSource(data [][]byte) *Source { return &Source{rest: data} }

func (s *Source) fill(p []byte) {
	for {
		n := copy(p, s.head)
		if p, s.head = p[n:], s.head[n:]; len(p) == 0 || len(s.rest) == 0 {
			clear(p)
			return
		}
		s.head, s.rest = s.rest[0], s.rest[1:]
	}
}
