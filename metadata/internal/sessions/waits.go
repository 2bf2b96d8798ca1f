package sessions

import (
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// placeKept is how long a session keeps its place in a queue without asking again.
const placeKept = 2 * hold

// waits is who waits for a lease. It has at most an entry for each call
// that is waiting or has just returned.
type waits struct {
	mu sync.Mutex
	// changes has channels, each shared by many inodes, that close when a lease or
	// a lock on one of them changes.
	changes [64]chan struct{}
	queues  map[ids.Inode][]place
}

type place struct {
	session ids.Session
	// since is when it first asked, and asked when it last did.
	since, asked time.Duration
}

func (w *waits) init() {
	w.queues = map[ids.Inode][]place{}
}

// change returns a channel that closes no later than the inode's next change.
func (w *waits) change(inode ids.Inode) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := &w.changes[int(inode%ids.Inode(len(w.changes)))]
	if *c == nil {
		*c = make(chan struct{})
	}
	return *c
}

func (w *waits) signal(inode ids.Inode) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := &w.changes[int(inode%ids.Inode(len(w.changes)))]; *c != nil {
		close(*c)
		*c = nil
	}
}

// join puts a session in a lease's queue, or keeps its place there.
func (w *waits) join(inode ids.Inode, session ids.Session, now time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.queues[inode], func(p place) bool { return p.session == session }); i >= 0 {
		w.queues[inode][i].asked = now
	} else {
		w.queues[inode] = append(w.queues[inode], place{session, now, now})
	}
}

// first reports whether nobody is ahead of a session.
func (w *waits) first(inode ids.Inode, session ids.Session, now time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remove(inode, func(p place) bool { return now-p.asked > placeKept })
	return len(w.queues[inode]) == 0 || w.queues[inode][0].session == session
}

func (w *waits) leave(inode ids.Inode, session ids.Session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remove(inode, func(p place) bool { return p.session == session })
}

func (w *waits) prune(now time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for inode := range w.queues {
		w.remove(inode, func(p place) bool { return now-p.asked > placeKept })
	}
}

func (w *waits) remove(inode ids.Inode, leaves func(place) bool) {
	if queue := slices.DeleteFunc(w.queues[inode], leaves); len(queue) > 0 {
		w.queues[inode] = queue
	} else {
		delete(w.queues, inode)
	}
}
