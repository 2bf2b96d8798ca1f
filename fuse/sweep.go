package fuse

import (
	"context"
	"sync"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
)

// The kernel asks again for each name whose timeout has passed, so a program that removes files from a
// list pays two requests for each. One listing renews all of a directory's names for far less. So once a
// thread has removed many, the courier lists the directory that it is in. Only speed depends on this.
//
// The listing needs the directory's lock, and would make an unmount fail. So it is made while that thread
// waits in a request that comes with no lock: the one for the attributes that let it search the directory.
// Should that one come with the lock after all, the thread is let go after a moment.

const (
	// Each removal earns the listing of so many entries, which takes about half as long as a lookup.
	earnedEntries = 8
	// errandEntries is what sending the courier costs, in entries. A smaller directory would not repay it.
	errandEntries = 128
	// maxSwept bounds the entries that are listed at once, and those that are saved up for.
	maxSwept = 4 << 10
	// sweepPause ends a sweep.
	sweepPause = time.Second
)

// sweep follows the thread that last removed a file.
type sweep struct {
	mu      sync.Mutex
	thread  uint32
	removed time.Time
	credit  int
	// asked is the name that it last looked up, if the kernel could keep that.
	asked subject
	// missedIn is the directory of its last removal, if that needed a lookup.
	missedIn vfs.Inode
	// due is the directory to list, if it next asks for that one's attributes, and soon.
	due vfs.Inode
}

func (s *sweep) lookedUp(r *request, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.pid == s.thread {
		s.asked = subject{r.inode, name}
	}
}

// earn follows a removal, and reports whether its directory is to be listed. entries says how many that has.
func (s *sweep) earn(r *request, name string, entries func(vfs.Inode) int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.pid != s.thread || r.began.Sub(s.removed) > sweepPause {
		s.thread, s.credit = r.pid, 0
	}
	s.removed, s.credit, s.due = r.began, min(s.credit+earnedEntries, errandEntries+maxSwept), 0
	before := s.missedIn
	if s.missedIn = 0; s.asked == (subject{r.inode, name}) {
		s.missedIn = r.inode
	}
	// Callers that cannot be seen all have the number zero.
	if r.pid == 0 || s.missedIn != r.inode || before != r.inode {
		return false
	}
	if n := entries(r.inode); n >= errandEntries && errandEntries+n <= s.credit {
		s.due, s.credit = r.inode, s.credit-errandEntries-n
	}
	return s.due != 0
}

// takeDue reports whether a request for attributes is the one during which to list.
func (s *sweep) takeDue(r *request) (due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.pid == s.thread {
		due, s.due = r.inode == s.due && r.began.Sub(s.removed) < slack, 0
	}
	return due
}

// swept follows a removal.
func (fs *filesystem) swept(r *request, name string) {
	if fs.top.Everyone == nil && fs.sweep.earn(r, name, fs.client.CachedEntries) { // or else no search asks for attributes
		_ = fs.device.DropAttrs(r.inode) // it fails only as the mount ends
	}
}

// renewNames comes before the answer to a request for attributes.
func (fs *filesystem) renewNames(r *request) {
	if !fs.sweep.takeDue(r) {
		return
	}
	briefly, cancel := context.WithTimeout(r, slack)
	defer cancel()
	if at, err := fs.spot(briefly, r.inode); err == nil {
		_ = fs.device.List(briefly, at) // the kernel then goes on asking for each name
	}
}
