package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// answers holds each JournalNode's state, or nil where there is none.
type answers []*protocol.State

func (a answers) majority() int { return len(a)/2 + 1 }

func (a answers) count(test func(*protocol.State) bool) (n int) {
	for _, state := range a {
		if state != nil && test(state) {
			n++
		}
	}
	return n
}

func (a answers) complete() bool {
	return a.count(func(*protocol.State) bool { return true }) == len(a)
}

// recoverable reports whether these logs include every committed record. A torn
// node may have dropped one, so it helps only when no other can be hiding it.
func (a answers) recoverable() bool {
	whole := a.count(func(s *protocol.State) bool { return s.Condition == protocol.Condition_WHOLE })
	return whole >= a.majority() || (a.complete() && a.count((*protocol.State).Counts) >= a.majority())
}

// unwritten reports whether every node says that it never held a record. A
// majority is not enough: the others might hold all that is left of a journal.
func (a answers) unwritten() bool {
	return a.count(func(s *protocol.State) bool { return s.LastEpoch == 0 && s.Condition != protocol.Condition_LOST }) == len(a)
}

// best is the end of the log to adopt.
func (a answers) best() (best record.Position) {
	for _, s := range a {
		last := protocol.At(s.GetLastTxid(), s.GetLastEpoch())
		if s.Counts() && last.Epoch != 0 && best.Before(last) {
			best = last
		}
	}
	return best
}

// errAgain means that an attempt to lead came to nothing, and another may not.
var errAgain = errors.New("the attempt must be repeated")

// stragglerWait is how long a takeover that has doubts waits for the other nodes.
const stragglerWait = time.Second

// gather asks every node, again after a failure, until the answers are enough.
// A refusal or the end of patience is errAgain.
func (q *panel) gather(ctx context.Context, patience time.Duration, enough func(answers) bool,
	ask func(ctx context.Context, i int) (*protocol.State, error),
) (answers, error) {
	return q.gatherWarily(ctx, patience, enough, enough, ask)
}

// gatherWarily is gather, but gives the other nodes a while longer unless the answers are also sure.
func (q *panel) gatherWarily(ctx context.Context, patience time.Duration, enough, sure func(answers) bool,
	ask func(ctx context.Context, i int) (*protocol.State, error),
) (answers, error) {
	type result struct {
		i     int
		state *protocol.State // nil for a refusal
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	results := make(chan result, len(q.peers))
	for i := range q.peers {
		asking.Go(func() {
			for {
				if state, err := ask(ctx, i); err == nil || errors.Is(err, errs.Fenced) {
					results <- result{i, state}
					return
				}
				if !pace.Sleep(ctx, retryEvery) {
					return
				}
			}
		})
	}
	got := make(answers, len(q.peers))
	var giveUp <-chan time.Time
	for waiting := true; waiting && !got.complete() && (!enough(got) || !sure(got)); {
		if giveUp == nil && enough(got) {
			giveUp = time.After(stragglerWait)
		}
		select {
		case r := <-results:
			if got[r.i] = r.state; r.state == nil {
				return nil, errAgain
			}
		case <-giveUp:
			waiting = false
		case <-ctx.Done():
			waiting = false
		}
	}
	if !enough(got) {
		return nil, errAgain
	}
	return got, nil
}
