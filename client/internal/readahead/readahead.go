// Package readahead fetches ahead of a sequential reader.
//
// It only ever saves time: a read that it cannot answer whole, for any reason,
// is left to the caller.
package readahead

import (
	"context"
	"sync"
	"time"

	"github.com/steadfs/steadfs/client/internal/pages"
)

const (
	chunkSize = pages.HugeSize
	// startAfter is how much must be read in order before fetching ahead.
	startAfter = 256 << 10
	maxWindow  = 3 * chunkSize
	// The kernel's own read-ahead sends large reads, and they arrive out of order.
	largeRead = 64 << 10
	slack     = chunkSize
	// idleAfter is how long the chunks of a reader that has stopped are kept.
	idleAfter = 2 * time.Second
)

// Fetch reads the file; it is short only at the end.
type Fetch func(ctx context.Context, p []byte, offset int64) (int, error)

// Window follows one reader. It is safe for concurrent use.
type Window struct {
	life    context.Context
	budget  *pages.Budget
	fetch   Fetch
	running sync.WaitGroup

	mu      sync.Mutex
	stamp   uint64
	next    int64 // where the reader is expected
	streak  int64 // bytes read in order
	fetched int64 // the first chunk not yet started
	chunks  map[int64]*chunk
	idle    *time.Timer
}

type chunk struct {
	page   *pages.Page
	length int // valid once done; zero after a failure
	done   chan struct{}
	cancel context.CancelFunc
	users  int // the window, the fetch and each reader
}

// New returns a window whose fetches end with life. Close it.
func New(life context.Context, budget *pages.Budget, fetch Fetch) *Window {
	return &Window{life: life, budget: budget, fetch: fetch}
}

// Close frees the window, which no Lend may be using.
func (w *Window) Close() {
	w.reset()
	w.running.Wait()
}

func (w *Window) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resetLocked()
}

func (w *Window) resetLocked() {
	for i := range w.chunks {
		w.dropLocked(i)
	}
	w.streak, w.fetched = 0, 0
	if w.idle != nil {
		w.idle.Stop()
	}
}

func (w *Window) dropLocked(index int64) {
	c := w.chunks[index]
	delete(w.chunks, index)
	if c.users <= 2 {
		c.cancel()
	}
	w.leaveLocked(c)
}

func (w *Window) leaveLocked(c *chunk) {
	if c.users--; c.users == 0 {
		c.cancel()
		w.budget.Put(c.page)
	}
}

// Loan is bytes that lie in a window's chunks. The zero Loan has none.
type Loan struct {
	// Parts must not be changed, nor used after Return.
	Parts  [][]byte
	window *Window
	chunks []*chunk
}

// Return ends the loan. It may follow the window's Close.
func (l Loan) Return() {
	for _, c := range l.chunks {
		l.window.mu.Lock()
		l.window.leaveLocked(c)
		l.window.mu.Unlock()
	}
}

// Lend notes a read that lies inside a file of the given size, and lends all of its bytes or
// none. stamp must change whenever the file's bytes do.
func (w *Window) Lend(ctx context.Context, offset, length, size int64, stamp uint64) (loan Loan, whole bool) {
	w.follow(offset, length, size, stamp)
	for loan.window = w; length > 0; {
		part := w.borrow(ctx, &loan, offset, stamp)
		if len(part) == 0 {
			loan.Return()
			return Loan{}, false
		}
		part = part[:min(int64(len(part)), length)]
		loan.Parts, offset, length = append(loan.Parts, part), offset+int64(len(part)), length-int64(len(part))
	}
	return loan, true
}

func (w *Window) follow(offset, length, size int64, stamp uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	near := length >= largeRead && max(offset-w.next, w.next-offset) <= slack
	if stamp != w.stamp || offset != w.next && !near {
		w.resetLocked()
		w.stamp, w.next = stamp, offset+length
		return
	}
	w.next = max(w.next, offset+length)
	if w.streak += length; w.streak < startAfter {
		return
	}
	for i := range w.chunks {
		if i < (w.next-slack)/chunkSize {
			w.dropLocked(i)
		}
	}
	last := (w.next + min(2*w.streak, maxWindow, size-w.next) - 1) / chunkSize
	for w.fetched = max(w.fetched, (w.next-1)/chunkSize+1); w.fetched <= last && w.budget.Full() == nil; w.fetched++ {
		w.startLocked(w.fetched)
	}
	if w.idle == nil {
		w.idle = time.AfterFunc(idleAfter, w.reset)
	}
	w.idle.Reset(idleAfter)
}

func (w *Window) startLocked(index int64) {
	page, err := w.budget.GetHuge()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(w.life)
	c := &chunk{page: page, done: make(chan struct{}), cancel: cancel, users: 2}
	if w.chunks == nil {
		w.chunks = map[int64]*chunk{}
	}
	w.chunks[index] = c
	w.running.Go(func() {
		if n, err := w.fetch(ctx, c.page.Bytes, index*chunkSize); err == nil {
			c.length = n
		}
		close(c.done)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.leaveLocked(c)
	})
}

// borrow adds the chunk at an offset to a loan, and returns its bytes from there on.
func (w *Window) borrow(ctx context.Context, loan *Loan, offset int64, stamp uint64) []byte {
	w.mu.Lock()
	c := w.chunks[offset/chunkSize]
	if c == nil || stamp != w.stamp {
		w.mu.Unlock()
		return nil
	}
	c.users++
	w.mu.Unlock()
	loan.chunks = append(loan.chunks, c)
	select {
	case <-c.done:
		return c.page.Bytes[min(int(offset%chunkSize), c.length):c.length]
	case <-ctx.Done():
		return nil
	}
}
