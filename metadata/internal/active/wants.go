package active

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// maxWants bounds the blocks that wait to be copied, and wantsEach those of one volume.
	maxWants, wantsEach = 4096, 16
	// wantsPage bounds the volumes in one reply, which has one block of each.
	wantsPage = 8
	// wantsHold is how long the compactor's call is held.
	wantsHold = time.Minute
	// A read fails once a copy has been tried in vain so often with no DataNode in doubt. Each pause is
	// longer by retryPause, up to that many times it.
	maxCopyTries = 20
	retryPause   = 50 * time.Millisecond
)

// wants has the bytes that clients which are limited to volumes wait for the compactor to copy
// out of blocks that are not pure: see state.View.Withhold. Its mutex is taken last.
type wants struct {
	mu sync.Mutex
	// queue has the oldest first.
	queue []*want
	// added is nil unless the compactor waits.
	added chan struct{}
}

type want struct {
	*wire.Wanted
	tried chan struct{}
}

func (ws *wants) indexLocked(w *wire.Wanted) int {
	return slices.IndexFunc(ws.queue, func(other *want) bool { return other.Block == w.Block && other.Volume == w.Volume })
}

// add returns what is closed once the first has been tried, or nil if there is no room for that.
func (ws *wants) add(wanted []*wire.Wanted) (tried <-chan struct{}) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	queued := 0
	for _, other := range ws.queue {
		if other.Volume == wanted[0].Volume {
			queued++
		}
	}
	for _, w := range wanted {
		if ws.indexLocked(w) < 0 && len(ws.queue) < maxWants && queued < wantsEach {
			ws.queue, queued = append(ws.queue, &want{w, make(chan struct{})}), queued+1
		}
	}
	if ws.added != nil {
		close(ws.added)
		ws.added = nil
	}
	if i := ws.indexLocked(wanted[0]); i >= 0 {
		return ws.queue[i].tried
	}
	return nil
}

// next ends those that have been tried. It returns the oldest, or else what is closed when there are any.
func (ws *wants) next(tried []*wire.Wanted) (page []*wire.Wanted, added <-chan struct{}) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range tried {
		if i := ws.indexLocked(w); i >= 0 {
			close(ws.queue[i].tried)
			ws.queue = slices.Delete(ws.queue, i, i+1)
		}
	}
	for _, w := range ws.queue {
		if len(page) < wantsPage && !slices.ContainsFunc(page, func(other *wire.Wanted) bool { return other.Volume == w.Volume }) {
			page = append(page, w.Wanted)
		}
	}
	if ws.added == nil {
		ws.added = make(chan struct{})
	}
	return page, ws.added
}

// copyWait is how long one read has waited for a block.
type copyWait struct {
	block         uint64
	tries, steady int
}

// awaitCopy returns when a read is to look again.
func (p *parts) awaitCopy(ctx context.Context, w *copyWait, withheld state.Withheld, tried <-chan struct{}) error {
	if w.block != withheld.First.Id {
		*w = copyWait{block: withheld.First.Id}
	}
	if p.warden.Steady() {
		w.steady++
	}
	switch {
	case withheld.First.Lost || withheld.SafeMode || w.steady > maxCopyTries:
		return errs.Corrupt.Errorf("block %d is not this volume's alone, and nothing can be copied out of it now: see 'steadfs status'", w.block)
	case tried == nil:
		return errs.Overloaded.Errorf("too many blocks are already waiting to be copied")
	case !p.pipeline.Sleep(ctx, time.Duration(min(w.tries, maxCopyTries))*retryPause, nil) || !p.pipeline.Sleep(ctx, math.MaxInt64, tried):
		return errs.NotActive.Errorf("the call or the epoch ended while a block was being copied")
	}
	w.tries++
	return nil
}

func (c *compaction) awaitWanted(ctx context.Context, r *wire.WantedRequest) (*wire.WantedReply, error) {
	wanted, added := c.wants.next(r.Tried)
	if len(wanted) == 0 && c.pipeline.Sleep(ctx, wantsHold, added) {
		wanted, _ = c.wants.next(nil)
	}
	return pipeline.Read(ctx, c.pipeline, func(v state.View) (*wire.WantedReply, error) {
		work := &wire.WorkReply{Txid: uint64(v.Txid())}
		c.planLayouts(work)
		return &wire.WantedReply{Wanted: wanted, Work: work}, nil
	})
}
