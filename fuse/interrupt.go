package fuse

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/fuse/internal/proc"
)

const (
	// pollEvery is how soon a caller that has been killed gets its answer.
	pollEvery = 100 * time.Millisecond
	// unseenPatience is how long a request waits, after a signal, for a caller that this
	// process cannot see. The signal may be harmless, so this outlasts any failover.
	unseenPatience = 5 * time.Second
)

// requests ends the context of a slow request whose caller is dying.
//
// The kernel sends one interrupt for a request, for any signal, and then waits
// for the answer even through SIGKILL. Programs do not expect EINTR from most
// calls, so an interrupt only starts a poll for a fatal signal.
type requests struct {
	mu      sync.Mutex
	pending map[*request]bool // true once it has been seen pending
	// slow has those that were seen pending twice, and are polled.
	slow   map[*request]bool
	counts counts
	// resting means that the watcher sleeps until it is told of a request.
	resting bool
	wake    chan struct{}
}

// counts are for monitoring.
type counts struct {
	requests, read, written, failed atomic.Uint64
	waiting                         atomic.Int64
}

// request is the context of one request.
type request struct {
	context.Context
	cancel      context.CancelFunc
	fs          *filesystem
	opcode      uint32
	unique      uint64
	inode       vfs.Inode
	interrupted <-chan struct{}
	// arrival counts the requests up to this one.
	arrival uint64
	began   time.Time
	// pid is the calling thread; zero if it is outside the mount's PID namespace.
	pid uint32
	// once marks a request that would do something else if it were repeated.
	once bool
	// closing marks a close, which a killed process makes with no interrupt.
	closing bool
	// across marks a rename between directories, of which the kernel runs one at a time.
	across bool
	// reply is nil until it has given the kernel a copy, or expects to.
	reply *reply
}

func newRequests() *requests {
	return &requests{pending: map[*request]bool{}, slow: map[*request]bool{}, wake: make(chan struct{}, 1)}
}

func (fs *filesystem) admit(r *request, header *gofuse.InHeader) *request {
	if header.NodeId == device.RootAlias {
		header.NodeId = uint64(vfs.Root)
	}
	if u := fs.top.Everyone; u != nil {
		header.Uid, header.Gid = u.UID, u.GID
	}
	r.fs, r.opcode, r.unique, r.inode, r.pid = fs, header.Opcode, device.RequestOf(header), vfs.Inode(header.NodeId), header.Pid
	r.Context, r.cancel = context.WithCancel(vfs.WithCaller(vfs.WithUser(fs.life, header.Uid), r))
	rs := fs.requests
	r.arrival, r.began = rs.counts.requests.Add(1), time.Now()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.pending[r] = false; rs.resting {
		rs.resting = false
		rs.wake <- struct{}{}
	}
	return r
}

// begin returns a request's context. End it.
func (fs *filesystem) begin(interrupted <-chan struct{}, header *gofuse.InHeader) *request {
	return fs.admit(&request{interrupted: interrupted}, header)
}

// beginOnce is begin for a request that must not be repeated.
func (fs *filesystem) beginOnce(interrupted <-chan struct{}, header *gofuse.InHeader) *request {
	return fs.admit(&request{interrupted: interrupted, once: true}, header)
}

func (r *request) end() {
	r.cancel()
	r.fs.requests.mu.Lock()
	defer r.fs.requests.mu.Unlock()
	delete(r.fs.requests.pending, r)
	delete(r.fs.requests.slow, r)
}

// slowChanges lists the slow requests during which the kernel may have their directories locked.
func (rs *requests) slowChanges() []*request {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(rs.slow)), func(r *request) bool { return !r.once })
}

// changing reports whether there is any request during which the kernel may have its directory locked.
func (rs *requests) changing() bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	all := slices.AppendSeq(slices.Collect(maps.Keys(rs.pending)), maps.Keys(rs.slow))
	return slices.ContainsFunc(all, func(r *request) bool { return r.once })
}

// watch looks for slow requests until stop is called; quick ones cost it nothing.
func (rs *requests) watch() (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.After(pollEvery); ; {
			select {
			case <-tick:
			case <-rs.wake:
				tick = time.After(pollEvery)
				continue
			case <-done:
				return
			}
			rs.mu.Lock()
			for r, seen := range rs.pending {
				if rs.pending[r] = true; seen {
					delete(rs.pending, r)
					rs.slow[r] = true
					running.Go(r.poll)
				}
			}
			if rs.resting = len(rs.pending) == 0; !rs.resting {
				tick = time.After(pollEvery)
			}
			rs.mu.Unlock()
		}
	})
	return func() {
		close(done)
		running.Wait()
	}
}

// poll has a goroutine to itself, as reading /proc can wait for the caller.
func (r *request) poll() {
	r.fs.requests.counts.waiting.Add(1)
	defer r.fs.requests.counts.waiting.Add(-1)
	if !r.closing && !r.fs.device.HandedOver(r.unique) || r.pid == 0 {
		select {
		case <-r.interrupted:
		case <-r.Done():
		}
	}
	for since := time.Now(); r.Err() == nil; {
		if r.pid == 0 && time.Since(since) >= unseenPatience || r.pid != 0 && proc.Dying(r.pid) {
			r.cancel()
		}
		select {
		case <-time.After(pollEvery):
		case <-r.Done():
		}
	}
}
