// Package seat chooses processors for the processes that commit together on one machine.
//
// A disk with one queue ends every request on the same processor, and waking a thread on another
// costs about as much as a request does. So while commits are frequent, a process that syncs them
// keeps to the disk's processor, and those that wait for them keep off it. They do so only while both
// sides have time to spare, and only among the processors that they were given.
//
// Only speed depends on this. Its mutex is taken last, and nothing that counts a commit waits for it.
package seat

import (
	"context"
	"sync"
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
	// Calls is a client's part. It wakes several threads for each commit and needs few of them,
	// so on its seat a thread that is woken lets the running one finish.
	Calls
	parts
)

const (
	// A process is busy while it has busyCommits in each step, which a machine that is slow to wake reaches too.
	// The step is short because the work that follows may need every processor.
	step, busyCommits = 25 * time.Millisecond, 5
	// glance is how often a busy process looks at the machine. The kernel counts idle time in tenths of it.
	glance = 100 * time.Millisecond
)

// watching is nil in a process that takes no seat.
var watching atomic.Pointer[watcher]

// Count counts one commit.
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

// Standing is for starting another process, which would keep the seat for good.
func Standing(start func() error) error {
	if w := watching.Load(); w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.moveLocked(w.given)
	}
	return start()
}

// place is where a thread may run, and its scheduling policy.
type place struct {
	processors unix.CPUSet
	policy     int
}

type process interface {
	place() place
	move(from, to place)
}

type watcher struct {
	process
	look    func() reading
	commits [parts]atomic.Int64
	busy    chan struct{}

	mu sync.Mutex
	// It has no seat while these are the same.
	given, seat place
	// last is the kernel's counts at the time looked, and usage their growth until then.
	last, usage reading
	looked      time.Time
}

func newWatcher(look func() reading, p process) *watcher {
	return &watcher{process: p, look: look, busy: make(chan struct{}, 1), last: look(), looked: time.Now()}
}

func (w *watcher) run(ctx context.Context) {
	watching.Store(w)
	defer watching.Store(nil)
	defer func() { _ = Standing(ctx.Err) }()
	for {
		select {
		case <-w.busy:
		case <-ctx.Done():
			return
		}
		for part := range parts { // those may have taken any time
			w.commits[part].Store(0)
		}
		for pace.Sleep(ctx, step) && w.choose() {
			continue
		}
	}
}

// choose moves the process to where it should be, and reports whether it is busy.
func (w *watcher) choose() (busy bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := w.place(); now != w.seat { // at first, or if an operator has moved it
		w.moveLocked(w.given)
		w.given = w.place()
		w.seat = w.given
	}
	var played []Part
	for part := range parts {
		if w.commits[part].Swap(0) >= busyCommits {
			played = append(played, part)
		}
	}
	if len(played) == 1 { // a NameNode that is its own journal belongs on both sides
		w.moveLocked(w.seatLocked(played[0]))
	} else {
		w.moveLocked(w.given)
	}
	return len(played) > 0
}

func (w *watcher) seatLocked(part Part) place {
	if time.Since(w.looked) >= glance {
		now := w.look()
		w.usage, w.last, w.looked = now.since(w.last), now, time.Now()
	}
	spare := spareToStay
	if w.seat == w.given {
		spare = spareToSit
	}
	near, apart, ok := w.usage.sides(w.given.processors, spare)
	switch {
	case !ok:
		return w.given
	case part == Syncs:
		return place{near, w.given.policy}
	case part == Calls && w.given.policy == unix.SCHED_NORMAL:
		return place{apart, unix.SCHED_BATCH}
	}
	return place{apart, w.given.policy}
}

func (w *watcher) moveLocked(to place) {
	w.move(w.seat, to)
	w.seat = to
}
