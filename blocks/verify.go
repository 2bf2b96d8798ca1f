package blocks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// ErrDisagrees marks a shard whose checksums hold, but whose bytes are not what
// the other shards imply. No reader can tell which of them is wrong.
var ErrDisagrees = errors.New("the shard disagrees with the others")

// Fault is one shard that is missing (errs.NotFound), damaged (errs.Corrupt) or
// out of reach.
type Fault struct {
	// Node is empty if the column has no location.
	Node   ids.Node
	Column ids.Column
	Err    error
}

// Verify reads every shard up to b.Length and checks checksums and parity. It
// returns the first fault of each shard, in order of column, and whether Read
// can get every byte. Nodes are told of failed checksums, as in Read.
func (c *Client) Verify(ctx context.Context, b *wire.Block) (faults []Fault, readable bool, err error) {
	if err := fetch.Validate(b); err != nil {
		return nil, false, err
	}
	v := verification{pool: c.pool, block: b, layout: b.GetLayout().Value(), faults: make([]error, len(b.GetShards()))}
	readable = true
	for from, end := 0, chunk.Count(v.layout, b.GetLength()); from < end; from += chunk.MaxRun {
		span := chunk.Span{From: from, To: min(from+chunk.MaxRun, end)}
		if !v.check(ctx, span) && readable {
			// Damage in different places of too many shards still leaves the data whole.
			want := make([]chunk.Span, chunk.Columns(v.layout))
			copy(want, slices.Repeat([]chunk.Span{span}, v.layout.Data))
			readable = c.pool.Columns(ctx, b, want, func(int, int, []byte, bool) {}) == nil
		}
		if c.pool.Life().Err() != nil {
			return nil, false, fetch.ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return nil, false, err
		}
	}
	return v.list(), readable, nil
}

type verification struct {
	pool   *fetch.Pool
	block  *wire.Block
	layout ids.Layout
	faults []error // for each location
}

func (v *verification) column(location int) ids.Column {
	return chunk.KeyOf(0, ids.Column(v.block.GetShards()[location].GetColumn()), v.layout.Replicated()).Column
}

// check compares every shard with what the lowest sound columns imply. It
// reports whether there were enough of those.
func (v *verification) check(ctx context.Context, span chunk.Span) bool {
	stored := v.fetch(ctx, span)
	implied := make([]*chunk.Buffer, chunk.Columns(v.layout))
	defer func() {
		for _, b := range slices.Concat(stored, implied) {
			b.Free()
		}
	}()
	lacking := v.layout.Data
	for c := range implied {
		for i, b := range stored {
			if lacking > 0 && b != nil && implied[c] == nil && int(v.column(i)) == c {
				implied[c], stored[i] = b, nil
				lacking--
			}
		}
	}
	if lacking > 0 {
		return false
	}
	if !v.layout.Replicated() {
		chunk.Decode(v.layout, implied, slices.Repeat([]bool{true}, len(implied)))
	}
	for i, b := range stored {
		for at := 0; b != nil && v.faults[i] == nil && at < len(b.Frames); at += chunk.FrameSize {
			if !bytes.Equal(b.Frames[at:][:chunk.Size], implied[v.column(i)].Frames[at:][:chunk.Size]) {
				offset := (span.From + at/chunk.FrameSize) * chunk.Size
				v.faults[i] = errs.Corrupt.Errorf("%w of block %d at offset %d", ErrDisagrees, v.block.GetId(), offset)
			}
		}
	}
	return true
}

func (v *verification) fetch(ctx context.Context, span chunk.Span) []*chunk.Buffer {
	ctx, cancel := context.WithTimeout(ctx, fetch.Patience)
	defer cancel()
	defer context.AfterFunc(v.pool.Life(), cancel)()
	stored := make([]*chunk.Buffer, len(v.faults))
	var running sync.WaitGroup
	for i, at := range v.block.GetShards() {
		if v.faults[i] == nil || errors.Is(v.faults[i], errs.Corrupt) {
			running.Go(func() {
				var err error
				stored[i], err = v.pool.Shard(ctx, v.block, at, span)
				v.faults[i] = cmp.Or(v.faults[i], err)
			})
		}
	}
	running.Wait()
	return stored
}

func (v *verification) list() []Fault {
	var faults []Fault
	placed := make([]bool, v.layout.Shards())
	for i, at := range v.block.GetShards() {
		placed[at.GetColumn()] = true
		if v.faults[i] != nil {
			faults = append(faults, Fault{ids.Node(at.GetNode()), ids.Column(at.GetColumn()), v.faults[i]})
		}
	}
	for c, ok := range placed {
		if !ok && v.block.GetLength() > 0 {
			faults = append(faults, Fault{Column: ids.Column(c), Err: errs.NotFound.Errorf("no node holds the shard")})
		}
	}
	slices.SortStableFunc(faults, func(a, b Fault) int { return cmp.Compare(a.Column, b.Column) })
	return faults
}
