package journal

import (
	"context"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

const (
	// confirmLasts is how long a confirmation holds, from when it was asked for. It is
	// timed on a clock that runs through a suspend of this machine.
	confirmLasts = 100 * time.Millisecond
	// takeoverWait outlasts it even if two clocks' rates differ by a tenth.
	takeoverWait = confirmLasts + confirmLasts/10
)

// stillConfirmed is how long after these promises an earlier writer's confirmation may hold.
// Its majority has one of their nodes, which was asked for it before promising.
func (a answers) stillConfirmed() (longest time.Duration) {
	for _, state := range a {
		if state != nil {
			quiet := min(state.QuietMicroseconds, uint64(takeoverWait.Microseconds()))
			longest = max(longest, takeoverWait-time.Duration(quiet)*time.Microsecond)
		}
	}
	return longest
}

// Confirm returns nil if no other writer can have served anyone before this
// call began: a majority has confirmed the epoch since then, or in the last
// 100 ms. It never waits for a disk. A new writer first waits out its
// predecessors' confirmations.
func (w *Writer) Confirm(ctx context.Context) error {
	arrived := w.quorum.now()
	if early := time.Until(w.serveAt); early > 0 {
		wait, cancel := within(ctx, w.life)
		defer cancel()
		if !pace.Sleep(wait, early) {
			return context.Cause(wait)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// Asking at half-time spares steady readers any wait.
	if w.quorum.now().Sub(w.confirmedAt) >= confirmLasts/2 {
		w.quorum.pingAll()
	}
	for !w.confirmedAt.After(arrived.Add(-confirmLasts)) {
		if err := w.awaitLocked(ctx, &w.confirmed); err != nil {
			return err
		}
	}
	return w.Err()
}

// heardLocked takes in a node's answer to a request made at sent.
func (w *Writer) heardLocked(r *replica, sent uptime.Time, state *protocol.State) {
	if r.sound = state.Condition == protocol.Condition_WHOLE && state.Numbers; r.learner { // it neither confirms nor deposes
		r.confirmedAt = sent
		return
	}
	if ids.Epoch(state.Promised) > w.epoch {
		w.end(errs.Fenced.Errorf("epoch %d is over: %s has promised epoch %d", w.epoch, r.peer.name, state.Promised))
		return
	}
	if !state.Counts() || !sent.After(r.confirmedAt) {
		return
	}
	r.confirmedAt = sent
	for _, candidate := range w.voters() {
		since := 0
		for _, other := range w.voters() {
			if !other.confirmedAt.Before(candidate.confirmedAt) {
				since++
			}
		}
		if since > len(w.voters())/2 && candidate.confirmedAt.After(w.confirmedAt) {
			w.confirmedAt = candidate.confirmedAt
			w.confirmed.Fire()
		}
	}
}

// pinged takes in a ping's answer. renewable says that a new epoch could be
// taken now.
func (w *Writer) pinged(i int, sent uptime.Time, state *protocol.State, renewable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.replicas[i]
	w.heardLocked(r, sent, state)
	switch {
	case !state.Counts() && state.Loss != r.mends:
		if renewable && w.commit != 0 {
			w.end(fmt.Errorf("%s has lost data: %w", r.peer.name, ErrRenew))
		}
	case state.Condition != protocol.Condition_WHOLE || ids.Txid(state.Commit) < w.commit:
		r.remindLocked() // it may have restarted under an idle connection
	case state.Unvouched || state.Room != protocol.Room_AMPLE:
		r.remindLocked() // a node is vouched for, and trims, only when asked to append
	}
}
