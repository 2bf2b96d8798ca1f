// Package seat chooses processors for the daemons that commit together on one machine.
//
// A disk with one queue ends every request on the same processor, and waking a thread on another
// costs about as much as a request does. So while commits are frequent, a process that syncs them
// keeps to the disk's processor, and one that waits for them keeps off it. It does so only while both
// sides have time to spare, and only among the processors that it was given.
//
// Only speed depends on this. It takes no lock.
package seat

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/pace"
)

// Part is what a process does for a commit.
type Part int

const (
	// Syncs is the part of one that waits for the disk.
	Syncs Part = iota
	// Leads is the part of one that waits for those.
	Leads
	parts
)

const (
	// glance is how often a busy process chooses again. The kernel counts idle time in tenths of it.
	glance = 100 * time.Millisecond
	// A process is busy while it has so many commits in each glance.
	busyCommits = 32
)

// watching is nil in a process that takes no seat.
var watching atomic.Pointer[watcher]

// Count counts one commit. It never waits.
func (p Part) Count() {
	if w := watching.Load(); w != nil && w.commits[p].Add(1) == busyCommits {
		select {
		case w.busy <- struct{}{}:
		default:
		}
	}
}

// Run takes a seat whenever that pays, until ctx ends. Set GOMAXPROCS first, or Go would fit it to the seat.
func Run(ctx context.Context) { newWatcher(look, threads{}).run(ctx) }

// process has processors.
type process interface {
	processors() unix.CPUSet
	move(from, to unix.CPUSet)
}

type watcher struct {
	process
	look    func() reading
	commits [parts]atomic.Int64
	busy    chan struct{}
	last    reading
}

func newWatcher(look func() reading, p process) *watcher {
	return &watcher{process: p, look: look, busy: make(chan struct{}, 1), last: look()}
}

func (w *watcher) run(ctx context.Context) {
	watching.Store(w)
	defer watching.Store(nil)
	for {
		select {
		case <-w.busy:
			w.sitWhileBusy(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (w *watcher) sitWhileBusy(ctx context.Context) {
	given := w.processors()
	seat := given
	defer func() { w.move(seat, given) }()
	for {
		syncs, leads := w.commits[Syncs].Swap(0) >= busyCommits, w.commits[Leads].Swap(0) >= busyCommits
		if !syncs && !leads || w.processors() != seat { // an operator may have given it others
			return
		}
		now, next, spare := w.look(), given, spareToStay
		if seat == given {
			spare = spareToSit
		}
		// A NameNode that is its own journal plays both parts.
		if near, apart, ok := now.since(w.last).sides(given, spare); ok && !leads {
			next = near
		} else if ok && !syncs {
			next = apart
		}
		w.move(seat, next)
		if w.last, seat = now, next; !pace.Sleep(ctx, glance) {
			return
		}
	}
}
