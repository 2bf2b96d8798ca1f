package blocks

import (
	"context"
	"slices"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/transfer"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The watchdog counts its own ticks and not the time, so that a pause of this
// process is never blamed on a node.
const (
	tick = 50 * time.Millisecond
	// lagTicks is how long a node may take after its peers have answered, on top
	// of twice what they took.
	lagTicks = 22
	// stuckTicks is how long it may take when they have not answered either.
	stuckTicks = 400
)

// lane feeds one node, a request at a time. All that is queued meanwhile goes
// in the next one, which groups syncs. The writer's mutex guards it.
type lane struct {
	node    ids.Node
	address string
	column  ids.Column
	wake    chan struct{}

	pieces  []*piece
	created bool
	done    progress

	// The request in flight, if busy: where it leads, its age in ticks, and for
	// how many of those its peers have been there.
	busy     bool
	goal     progress
	age, lag int
	// lastSync is the age at which its latest sync was answered.
	lastSync int
}

func (l *lane) syncing() bool { return l.goal.synced > l.done.synced }

func (l *lane) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (w *Writer) startLaneLocked(at *wire.Location) {
	l := &lane{node: ids.Node(at.GetNode()), address: at.GetAddress(), column: ids.Column(at.GetColumn()), wake: make(chan struct{}, 1)}
	w.lanes = append(w.lanes, l)
	w.beginLocked(l, progress{})
	w.running.Add(1)
	if !w.client.pool.Go(func() {
		defer w.running.Done()
		err := w.feed(l)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.failLocked(err, l)
		w.releaseLocked(l.pieces...)
		l.pieces = nil
	}) {
		w.running.Done()
	}
}

// feed runs until the writer ends or the node fails.
func (w *Writer) feed(l *lane) error {
	conn, err := w.dial(l)
	if err != nil {
		return err
	}
	context.AfterFunc(w.life, func() { _ = conn.Close() })
	r := transfer.Request{
		Op: transfer.Create, Block: w.block, Column: l.column, Replica: w.layout.Replicated(), Generation: w.generation,
		Reclaims: w.reclaims, Borrows: w.borrows,
	}
	copy(r.Token[:], w.token)
	var frames [][]byte
	for {
		refusal, err := conn.Call(r, frames, nil)
		if err != nil {
			return errs.Unavailable.Errorf("connection to %s lost: %w", l.address, err)
		}
		if refusal != nil {
			return refusal
		}
		w.finish(l, len(frames))
		for more := false; !more; {
			if frames, more = w.next(l, &r, frames[:0]); !more {
				select {
				case <-l.wake:
				case <-w.life.Done():
					return errWriterClosed
				}
			}
		}
	}
}

// dial leaves it to the watchdog to say when a silent node has had long enough.
func (w *Writer) dial(l *lane) (*transfer.Conn, error) {
	for {
		started := time.Now()
		conn, err := w.client.pool.Dial(w.life, l.address)
		if err == nil {
			return conn, nil
		}
		if w.life.Err() != nil || time.Since(started) < lagTicks*tick {
			// Not wrapped: a timeout here must not look like the caller's own.
			return nil, errs.KindOf(err).Errorf("%s", err.Error())
		}
	}
}

// next makes r the lane's next request, if it has work.
func (w *Writer) next(l *lane, r *transfer.Request, frames [][]byte) (_ [][]byte, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.done.covers(w.queued) {
		return frames, false
	}
	goal, urgent := l.done, false
	for _, p := range l.pieces {
		if p.span.To-l.done.written > chunk.MaxRun {
			break
		}
		frames, goal.written = append(frames, p.columns[r.Key().Column].Frames), p.span.To
		if urgent = p.urgent; urgent {
			break
		}
	}
	r.Op, r.Span = transfer.Append, chunk.Span{From: l.done.written, To: goal.written}
	if r.Sync = urgent || l.done.synced < w.queued.synced && goal.written >= w.queued.synced; r.Sync {
		goal.synced = goal.written
	}
	w.beginLocked(l, goal)
	return frames, true
}

func (w *Writer) beginLocked(l *lane, goal progress) {
	l.busy, l.goal, l.age, l.lag = true, goal, 0, 0
	if w.watchdog == nil {
		w.watchdog = time.AfterFunc(tick, w.watch)
	}
}

func (w *Writer) finish(l *lane, pieces int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.slowestLocked()
	w.client.lags.Note(time.Duration(l.lag) * tick)
	w.client.wrote.Store(l.address, time.Now())
	if l.syncing() {
		l.lastSync = l.age
	}
	l.busy, l.created, l.done = false, true, l.goal
	w.releaseLocked(l.pieces[:pieces]...)
	l.pieces = slices.Delete(l.pieces, 0, pieces)
	if w.slowestLocked() != before {
		close(w.changed)
		w.changed = make(chan struct{})
	}
}

// watch is one tick of the watchdog.
func (w *Writer) watch() {
	w.mu.Lock()
	defer w.mu.Unlock()
	var late []*lane
	busy, overdue := false, false
	for _, l := range w.lanes {
		if !l.busy {
			continue
		}
		busy = true
		if l.age++; w.outrunLocked(l) {
			l.lag++
		}
		limit := lagTicks + 2*w.peersTookLocked(l)
		overdue = overdue || l.lag >= limit || l.age >= stuckTicks
		// Nodes that stopped together are named together.
		if l.lag >= limit/2 || l.age >= stuckTicks-lagTicks {
			late = append(late, l)
		}
	}
	if overdue {
		w.failLocked(errs.Unavailable.Errorf("no answer in time: the node is frozen, cut off or has a stalled disk"), late...)
	}
	if busy && w.life.Err() == nil {
		w.watchdog.Reset(tick)
	} else {
		w.watchdog = nil
	}
}

// peersTookLocked is the ticks that enough peers needed for what l is doing. They may have begun a sync before l did.
func (w *Writer) peersTookLocked(l *lane) int {
	var syncs []int
	for _, peer := range w.lanes {
		if peer != l && l.syncing() && peer.done.synced > l.done.synced {
			syncs = append(syncs, peer.lastSync)
		}
	}
	if slices.Sort(syncs); len(syncs) < w.layout.Data {
		return l.age - l.lag
	}
	return max(l.age-l.lag, syncs[w.layout.Data-1])
}

// outrunLocked reports whether enough peers have done what l is doing that l
// could be one of the losses which the layout allows for.
func (w *Writer) outrunLocked(l *lane) bool {
	// A peer may have synced at a slightly different point.
	goal := progress{l.goal.written, min(l.goal.synced, l.done.synced+1)}
	ahead := 0
	for _, peer := range w.lanes {
		if peer != l && peer.created && peer.done.covers(goal) {
			ahead++
		}
	}
	return ahead >= w.layout.Data
}

// Laggards lists the nodes that keep an append waiting for longer than nodes lately
// have, when enough others have done their part. They have not failed yet.
func (w *Writer) Laggards() (nodes []ids.Node) {
	unusual := int(w.client.lags.Unusual() / tick)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.ContainsFunc(w.lanes, func(l *lane) bool { return l.busy && l.lag > unusual+2*w.peersTookLocked(l) }) {
		return nil
	}
	for _, l := range w.lanes {
		if l.busy && l.lag > unusual/2 { // nodes that stopped together are named together
			nodes = append(nodes, l.node)
		}
	}
	slices.Sort(nodes)
	return nodes
}
