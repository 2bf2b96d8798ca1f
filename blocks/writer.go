package blocks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// pieceChunks of each column are encoded at a time, which fits a core's cache.
	pieceChunks = 64
	// Appends lead the slowest node by at most maxAhead chunks, so that one long append is encoded while the last is synced.
	// Once a client holds pressedFrom bytes it is pressedAhead, so that blocks on a stalled node leave room for others.
	maxAhead, pressedAhead = 4 * chunk.MaxRun, 2 * chunk.MaxRun
	pressedFrom            = maxUnsent / 3
	// An append of longAppend bytes has a sync of its own. Sharing a later one's would stop the
	// whole stream at once, and leave the processors idle while the disks work.
	longAppend = 4 << 20
)

// ErrFull means that the data does not fit the block. Nothing was written, and
// the Writer still takes smaller appends.
var ErrFull = errors.New("the block is full")

var errWriterClosed = errs.Unavailable.Errorf("the block's writer is closed")

// WriteError names the nodes that failed a write. A node that refuses because
// the block is sealed has not failed. One that finds the token expired has: its
// clock may be wrong, and it would then refuse every block.
type WriteError struct {
	Nodes []ids.Node
	Err   error
}

func (e *WriteError) Error() string {
	if len(e.Nodes) == 0 {
		return e.Err.Error()
	}
	return fmt.Sprintf("cannot write to %v: %v", e.Nodes, e.Err)
}

func (e *WriteError) Unwrap() error { return e.Err }

// Writer appends to one newly allocated block. It is safe for concurrent use.
// After a *WriteError every later append fails with one.
type Writer struct {
	client     *Client
	block      ids.Block
	generation ids.Generation
	layout     ids.Layout
	reclaims   bool
	borrows    bool
	token      []byte
	life       context.Context // ends at Close or the first failure
	end        context.CancelFunc
	running    sync.WaitGroup
	turn       chan struct{} // held while an append queues its pieces

	mu       sync.Mutex
	lanes    []*lane
	queued   progress      // what has been asked of every node
	changed  chan struct{} // closed and replaced when the slowest node advances
	failure  error
	watchdog *time.Timer // nil while every lane is idle
}

// progress counts chunks of a shard.
type progress struct{ written, synced int }

func (p progress) covers(q progress) bool { return p.written >= q.written && p.synced >= q.synced }

// Write returns the block's only writer, without waiting. Close it.
func (c *Client) Write(b *wire.Block) *Writer {
	w := &Writer{
		client:     c,
		block:      ids.Block(b.GetId()),
		generation: ids.Generation(b.GetGeneration()),
		layout:     b.GetLayout().Value(),
		reclaims:   b.GetReclaims(),
		borrows:    b.GetBorrows(),
		token:      b.GetToken(),
		turn:       make(chan struct{}, 1),
		changed:    make(chan struct{}),
	}
	w.life, w.end = context.WithCancel(c.pool.Life())
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure = validateNew(b); w.failure != nil {
		w.end()
		return w
	}
	for _, at := range b.GetShards() {
		w.startLaneLocked(at)
	}
	return w
}

func validateNew(b *wire.Block) error {
	if err := fetch.Validate(b); err != nil {
		return err
	}
	if b.GetSealed() {
		return &WriteError{Err: errs.Sealed}
	}
	ok := len(b.GetShards()) == b.GetLayout().Value().Shards() && b.GetLength() == 0
	for c, at := range b.GetShards() {
		ok = ok && int(at.GetColumn()) == c
	}
	if !ok {
		return errs.Invalid.Errorf("block %d is not newly allocated: it must be empty and have each column once, in order", b.GetId())
	}
	return nil
}

// Append adds the concatenation of data, padded with zeros to whole stripes, and
// returns where it starts. It returns once the bytes are on their way, or with
// sync once they and all before them are durable on every node. It keeps no hold
// on data. If ctx ends, some of the bytes may have been added.
func (w *Writer) Append(ctx context.Context, data [][]byte, sync bool) (offset int64, err error) {
	span, err := w.queue(ctx, data, sync)
	if err == nil && sync {
		err = w.await(ctx, progress{synced: span.To})
	}
	if err != nil {
		return 0, err
	}
	return w.length(span.From), nil
}

func (w *Writer) queue(ctx context.Context, data [][]byte, sync bool) (chunk.Span, error) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return chunk.Span{}, ctx.Err()
	}
	if err := w.err(ctx); err != nil {
		return chunk.Span{}, err
	}
	var size int64
	for _, p := range data {
		size += int64(len(p))
	}
	start, stripe := w.Length(), w.layout.StripeSize()
	if size > w.layout.Capacity()-start {
		return chunk.Span{}, ErrFull
	}
	span := chunk.Span{From: chunk.Count(w.layout, start), To: chunk.Count(w.layout, start+(size+stripe-1)/stripe*stripe)}
	if size == 0 && sync {
		w.requestSync()
	}
	source := chunk.NewSource(data)
	for from := span.From; from < span.To; from += pieceChunks {
		part := chunk.Span{From: from, To: min(from+pieceChunks, span.To)}
		syncs := sync && part.To == span.To
		if err := w.queuePiece(ctx, &piece{span: part, syncs: syncs, urgent: syncs && size >= longAppend}, source); err != nil {
			return span, err
		}
	}
	return span, nil
}

// piece is encoded stripes that some lanes have yet to send.
type piece struct {
	span    chunk.Span
	columns []*chunk.Buffer
	holders int
	// syncs asks for a sync after it, and urgent for one before any later piece.
	syncs, urgent bool
}

func (w *Writer) weight(span chunk.Span) int64 {
	return int64(span.Len()*chunk.Columns(w.layout)) * chunk.FrameSize
}

func (w *Writer) queuePiece(ctx context.Context, p *piece, source *chunk.Source) error {
	span, ahead := p.span, maxAhead
	if w.client.held.Load() >= pressedFrom {
		ahead = pressedAhead
	}
	if err := w.await(ctx, progress{written: span.To - ahead}); err != nil {
		return err
	}
	if err := w.client.unsent.Acquire(ctx, w.weight(span)); err != nil {
		return err
	}
	w.client.held.Add(w.weight(span))
	p.columns, p.holders = chunk.Encode(w.layout, w.block, span, source), 1
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.releaseLocked(p)
	if w.life.Err() != nil {
		return w.failureLocked()
	}
	if w.queued.written = span.To; p.syncs {
		w.queued.synced = span.To
	}
	for _, l := range w.lanes {
		l.pieces = append(l.pieces, p)
		p.holders++
		l.signal()
	}
	return nil
}

func (w *Writer) releaseLocked(pieces ...*piece) {
	for _, p := range pieces {
		if p.holders--; p.holders == 0 {
			for _, b := range p.columns {
				b.Free()
			}
			w.client.held.Add(-w.weight(p.span))
			w.client.unsent.Release(w.weight(p.span))
		}
	}
}

// Sync makes every append that has returned durable, and returns the length
// that is known to be durable on every node, even with an error.
func (w *Writer) Sync(ctx context.Context) (syncedLength int64, err error) {
	err = w.await(ctx, w.requestSync())
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.length(w.slowestLocked().synced), err
}

func (w *Writer) requestSync() progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queued.synced < w.queued.written {
		w.queued.synced = w.queued.written
		for _, l := range w.lanes {
			l.signal()
		}
	}
	return w.queued
}

// await returns nil once every node has come so far, whatever failed since.
func (w *Writer) await(ctx context.Context, goal progress) error {
	for {
		err := w.err(ctx)
		w.mu.Lock()
		reached, changed := w.slowestLocked().covers(goal), w.changed
		w.mu.Unlock()
		if reached {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-w.life.Done():
		case <-ctx.Done():
		}
	}
}

func (w *Writer) slowestLocked() progress {
	slowest := w.queued
	for _, l := range w.lanes {
		slowest = progress{min(slowest.written, l.done.written), min(slowest.synced, l.done.synced)}
	}
	return slowest
}

func (w *Writer) err(ctx context.Context) error {
	if w.life.Err() == nil {
		return ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failureLocked()
}

func (w *Writer) failureLocked() error {
	if w.failure == nil {
		return errWriterClosed
	}
	return w.failure
}

// failLocked ends the writer, unless something else has.
func (w *Writer) failLocked(cause error, culprits ...*lane) {
	if w.life.Err() != nil {
		return
	}
	failure := &WriteError{Err: cause}
	for _, l := range culprits {
		if !errors.Is(cause, errs.Sealed) && !slices.Contains(failure.Nodes, l.node) {
			failure.Nodes = append(failure.Nodes, l.node)
		}
		if errors.Is(cause, errs.Unavailable) {
			w.client.pool.Shun(l.address)
		}
	}
	w.failure = failure
	w.end()
}

func (w *Writer) length(chunks int) int64 { return int64(chunks) * chunk.Size * int64(w.layout.Data) }

// Length is the block's length with every append so far, synced or not.
func (w *Writer) Length() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.length(w.queued.written)
}

// Close fails all calls and frees the connections. It neither syncs nor seals.
func (w *Writer) Close() {
	w.end()
	w.running.Wait()
}
