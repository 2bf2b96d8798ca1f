package active

import (
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// yieldShare makes a twentieth of the cluster the free space under which undo yields, and how
// much it gives up at a time.
const yieldShare = 20

// yielding makes undo snapshots give way, oldest first, before anyone gets errs.NoSpace. Its
// mutex is a leaf.
type yielding struct {
	mu sync.Mutex
	// refused is when a writer last found no room, and yielded when undo last gave some up.
	refused, yielded time.Time
	// returning is until when that room may yet return.
	returning time.Time
	// roomy is when nothing was last short of room, or else when the term first looked.
	roomy time.Time
	// borrowed is until when the room that the compactor's copies take may yet return. begun is
	// when it began a copy that it has not finished, or zero.
	borrowed, begun time.Time
}

// due reports whether to give up some undo now. A shortage that refuses no writer must have lasted
// a pause: it may be another program's passing one, or some DataNodes may have yet to report.
func (y *yielding) due(short bool, pause time.Duration) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	if !short || y.roomy.IsZero() {
		y.roomy = time.Now()
	}
	if time.Since(y.refused) < time.Second {
		return time.Since(y.yielded) >= pause/8
	}
	return time.Since(y.roomy) >= pause && time.Since(y.yielded) >= pause
}

// returnTime covers the sealing and compacting of blocks that live on.
func (p *parts) returnTime() time.Duration {
	const slack = 10 * time.Second // for a round that has much to copy
	return p.Config.Storage.SealIdle.Duration + 2*p.Config.Storage.CompactEvery.Duration + slack
}

// borrowTime covers deleting the blocks that a copy replaces, and the DataNodes' reporting the room.
// It ends between rounds, so that a compactor that gets nowhere holds no writer for good.
func (p *parts) borrowTime() time.Duration {
	const beats = 10
	return min(beats*p.Config.Storage.Heartbeat.Duration, p.Config.Storage.CompactEvery.Duration/2)
}

// copying keeps writers waiting for the room that a copy takes. Copies that keep failing do not.
func (p *parts) copying() {
	y := &p.yielding
	y.mu.Lock()
	defer y.mu.Unlock()
	if now := time.Now(); now.Sub(y.begun) > p.returnTime() {
		y.begun, y.borrowed = now, now.Add(p.borrowTime())
	}
}

// compacting keeps writers waiting for as long as the compactor gets on with returning room.
func (p *parts) compacting() {
	y, now := &p.yielding, time.Now()
	y.mu.Lock()
	defer y.mu.Unlock()
	y.begun, y.borrowed = time.Time{}, now.Add(p.borrowTime())
	if now.Before(y.returning) {
		y.returning = now.Add(p.returnTime())
	}
}

var errYielding = errs.Overloaded.Errorf("the cluster is full, and undo snapshots or compacted blocks are being deleted to make room")

// awaitYield turns a lack of space into a wait, while undo keeps some, or what it kept or the compactor took may yet return.
func (p *parts) awaitYield(v state.View, err error) error {
	if errs.KindOf(err) != errs.NoSpace {
		return err
	}
	kept, y := v.Totals().UndoBytes, &p.yielding
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.refused = time.Now(); writable(v) == nil && (kept > 0 || y.refused.Before(y.returning) || y.refused.Before(y.borrowed)) {
		return errYielding
	}
	return err
}

// yield deletes undo snapshots while room is short, with pauses in which it can return.
func (p *parts) yield() error {
	space, pause := p.Blocks.Space(p.policy), 2*p.Config.Storage.CompactEvery.Duration
	// History takes room on the NameNodes too, even of empty files.
	cramped := p.RefuseGrowth() != nil
	if cramped { // its callers are being refused
		pause /= 8
	}
	if !p.yielding.due(cramped || space.Free < space.Total/yieldShare, pause) {
		return nil
	}
	for target := int64(-1); ; {
		var oldest ids.Snapshot
		err := p.pipeline.Peek(func(v state.View) error {
			kept := v.Totals().UndoBytes
			if target < 0 {
				target = max(kept-max(space.Total/yieldShare, 1), 0)
			}
			if writable(v) == nil && (kept > target || cramped) {
				oldest = v.OldestUndo(cramped)
			}
			return nil
		})
		if err != nil || oldest == 0 {
			return err
		}
		p.Log.Warn("room is short, so the oldest undo snapshot is deleted early", "snapshot", oldest)
		if err := p.yieldOne(oldest, !cramped); err != nil || cramped {
			return err
		}
	}
}

func (p *parts) yieldOne(id ids.Snapshot, forDataNodes bool) error {
	note := func() {
		p.yielding.mu.Lock()
		defer p.yielding.mu.Unlock()
		if p.yielding.yielded = time.Now(); forDataNodes {
			p.yielding.returning = time.Now().Add(p.returnTime())
		}
	}
	note()
	defer note()
	err := p.unlessSafe("YieldUndo", func(tx *state.Tx) error {
		tx.Yield(id)
		return nil
	})
	if err != nil {
		return err
	}
	return p.unlessSafe("ReleaseSnapshots", (*state.Tx).ReleaseSnapshots)
}
