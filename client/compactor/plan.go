package compactor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// A batch is flushed when it has batchBytes or batchPieces, and takes at most
	// maxPieces of one block.
	batchBytes  = 64 << 20
	batchPieces = 32 << 10
	maxPieces   = 128 << 10
	// reclaimBytes is smaller, as nothing is freed before a flush.
	reclaimBytes = 8 << 20
	// maxBatches bounds those that are being filled, as each volume has its own.
	maxBatches = 64
	// shortExtent is the length under which neighbours in a file are worth joining.
	shortExtent = 1 << 20
)

// piece is a range of a block to copy. Where a file has it decides its place in the copy.
type piece struct {
	ranges.Span
	block  *wire.Block
	inode  uint64
	offset int64
}

// source is the distinct ranges to copy from one block.
type source struct {
	covered extents.Map
	pieces  []piece
}

// add takes whatever of a file's extent is new.
func (s *source) add(b *wire.Block, inode uint64, e *wire.Extent) {
	span := ranges.Span{From: e.BlockOffset, To: e.BlockOffset + e.Length}
	for _, gap := range s.covered.Cover(span, nil, func(extents.Extent) {}) {
		s.pieces = append(s.pieces, piece{gap, b, inode, e.Offset + gap.From - span.From})
	}
	s.covered.Set(span, extents.Source{})
}

// batch is what will be copied together into blocks of one kind.
type batch struct {
	sources map[uint64]*source
	limit   int64
	bytes   int64
	pieces  int
}

func (b *batch) full() bool { return b.bytes >= b.limit || b.pieces >= batchPieces }

func (b *batch) add(block *wire.Block, inode uint64, e *wire.Extent) {
	s := b.sources[block.Id]
	if s == nil {
		s = new(source)
		b.sources[block.Id] = s
	}
	before := len(s.pieces)
	s.add(block, inode, e)
	b.count(s.pieces[before:])
}

func (b *batch) count(pieces []piece) {
	for _, p := range pieces {
		b.bytes += p.Len()
	}
	b.pieces += len(pieces)
}

func (b *batch) adopt(s *source) {
	b.sources[s.pieces[0].block.Id] = s
	b.count(s.pieces)
}

// inFileOrder lists the pieces so that neighbours in a file become neighbours in a block.
func (b *batch) inFileOrder() (pieces []piece) {
	for _, s := range b.sources {
		pieces = append(pieces, s.pieces...)
	}
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Or(cmp.Compare(a.inode, b.inode), cmp.Compare(a.offset, b.offset)) })
	return pieces
}

func (r *round) batch(kind pool.Kind) *batch {
	if r.batches[kind] == nil {
		r.batches[kind] = &batch{sources: map[uint64]*source{}, limit: batchBytes}
		if kind.Reclaims {
			r.batches[kind].limit = reclaimBytes
		}
	}
	return r.batches[kind]
}

// references visits every extent that names a block, in history too, with its file's policy and volume.
func (r *round) references(ctx context.Context, block uint64, visit func(*wire.Reference, pool.Kind) error) error {
	for request := (&wire.ReferencesRequest{Block: block, History: true}); ; {
		page, err := wire.References.Call(ctx, r.nameNodes, request)
		if err != nil {
			return err
		}
		for i, ref := range page.References {
			request.After = ref
			kind := pool.Kind{Policy: page.Policies[i].Value()}
			if i < len(page.Volumes) { // an earlier release has none
				kind.Volume = ids.Volume(page.Volumes[i])
			}
			if err := visit(ref, kind); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
	}
}

// liveIn returns what is live in a block, by policy and volume.
func (r *round) liveIn(ctx context.Context, block *wire.Block) (map[pool.Kind]*source, error) {
	live := map[pool.Kind]*source{}
	return live, r.references(ctx, block.Id, func(ref *wire.Reference, kind pool.Kind) error {
		if live[kind] == nil {
			live[kind] = new(source)
		}
		if s := live[kind]; len(s.pieces) < maxPieces {
			s.add(block, ref.Inode, ref.Extent)
		}
		return nil
	})
}

// inOrder lists kinds by policy, with those that make room first.
func inOrder[T any](kinds map[pool.Kind]T) []pool.Kind {
	rank := func(k pool.Kind) int {
		if k.Reclaims {
			return 2 * slices.Index(ids.Policies, k.Policy)
		}
		return 2*slices.Index(ids.Policies, k.Policy) + 1
	}
	return slices.SortedFunc(maps.Keys(kinds), func(a, b pool.Kind) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Volume, b.Volume))
	})
}

// evacuate plans to copy all that is live in a block.
func (r *round) evacuate(ctx context.Context, work *wire.BlockWork) error {
	live, err := r.liveIn(ctx, work.Block)
	if err != nil {
		return err
	}
	for _, kind := range inOrder(live) {
		s, stays := live[kind], kind.Policy == work.Policy.Value()
		kind.Reclaims = work.Reclaims && stays
		if b := r.batches[kind]; work.OnlySmall && stays && (b == nil || b.pieces == 0) && r.lone[kind] == nil {
			r.lone[kind] = s
		} else if err := r.plan(ctx, kind, s); err != nil {
			return err
		}
	}
	return nil
}

// plan adds a source to its batch, with the small block that has waited for company.
func (r *round) plan(ctx context.Context, kind pool.Kind, s *source) error {
	b := r.batch(kind)
	if lone := r.lone[kind]; lone != nil {
		b.adopt(lone)
		delete(r.lone, kind)
	}
	if b.adopt(s); len(r.batches) > maxBatches {
		return r.flushAll(ctx)
	} else if b.full() {
		return r.flush(ctx, kind)
	}
	return nil
}

// rewrite copies those parts of files that are fragmented or have another policy.
func (r *round) rewrite(ctx context.Context, files []*wire.FileVersion, fallback ids.Layout) error {
	var planned []*wire.FileVersion
	r.unfinished = map[uint64]bool{}
	for _, file := range files {
		r.unfinished[file.Inode] = false
		switch err := r.planFile(ctx, file.Inode, fallback); {
		case err == nil:
			planned = append(planned, file)
		case !errors.Is(err, errs.Stale) && !errors.Is(err, errs.Corrupt):
			return err
		}
		if len(r.batches) > maxBatches {
			if err := r.flushAll(ctx); err != nil {
				return err
			}
		}
	}
	if err := r.flushAll(ctx); err != nil {
		return err
	}
	planned = slices.DeleteFunc(planned, func(file *wire.FileVersion) bool { return r.unfinished[file.Inode] })
	if len(planned) == 0 {
		return nil
	}
	if err := r.startWriting(ctx); err != nil {
		return err
	}
	_, err := wire.Swap.Call(ctx, r.session, &wire.SwapRequest{Rewritten: planned})
	return err
}

func (r *round) leaveBehind(inode uint64) {
	if _, rewriting := r.unfinished[inode]; rewriting {
		r.unfinished[inode] = true
	}
}

func (r *round) planFile(ctx context.Context, inode uint64, fallback ids.Layout) error {
	var before *wire.Extent // the last extent, if it was short
	var beforeBlock *wire.Block
	for offset := int64(0); ; {
		page, err := wire.GetExtents.Call(ctx, r.nameNodes, &wire.ExtentsRequest{Inode: inode, Offset: offset})
		if err != nil {
			return err
		}
		policy, named := cmp.Or(page.Attr.Policy.Value(), fallback), map[uint64]*wire.Block{}
		for _, b := range page.Blocks {
			if named[b.Id] = b; b.Lost {
				return errs.Corrupt
			}
		}
		kind := pool.Kind{Policy: policy, Volume: ids.Volume(page.Attr.Volume)}
		b, next := r.batch(kind), page.Until
		for _, e := range page.Extents {
			block := named[e.Block]
			short := block != nil && e.Length < shortExtent
			joins := short && before != nil && before.End() == e.Offset
			if joins {
				b.add(beforeBlock, inode, before)
			}
			if joins || (block != nil && block.Policy.Value() != policy) {
				b.add(block, inode, e)
			}
			if before, beforeBlock = nil, block; short {
				before = e
			}
			if b.full() { // a flush can move the rest of the page too
				before, next = nil, e.End()
				if err := r.flush(ctx, kind); err != nil {
					return err
				}
				break
			}
		}
		if offset = next; offset >= page.Attr.Size {
			return nil
		}
	}
}
