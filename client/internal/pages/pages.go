// Package pages lends out reusable buffers and counts them against a cap.
package pages

import (
	"math/bits"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Pages come in the powers of two from MinSize to MaxSize.
const (
	MinSize = 4 << 10
	MaxSize = 1 << 20
)

// HugeSize is that of a processor's huge page, from which the kernel copies faster.
const HugeSize = 2 * MaxSize

var free [10]sync.Pool

// Page is a borrowed buffer. It arrives with old bytes in it.
type Page struct{ Bytes []byte }

// Budget counts the bytes on loan. Borrowers check Full before Get, so the cap
// is passed by at most what those who are running at one instant take.
type Budget struct {
	limit int64

	mu    sync.Mutex
	used  int64
	freed chan struct{} // non-nil while someone waits
}

// NewBudget returns a budget with a cap of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

func class(size int) int { return bits.Len(uint(size-1) / MinSize) }

// Get lends the smallest page that holds size bytes, or else the largest.
func (b *Budget) Get(size int) *Page {
	c := class(min(max(size, 1), MaxSize))
	p, ok := free[c].Get().(*Page)
	if !ok {
		p = &Page{make([]byte, MinSize<<c)}
	}
	b.Count(len(p.Bytes))
	return p
}

// GetHuge lends a page of HugeSize. Its bytes last only as long as the Page is referred to.
func (b *Budget) GetHuge() (*Page, error) {
	p, ok := free[class(HugeSize)].Get().(*Page)
	if !ok {
		mapped, err := unix.Mmap(-1, 0, HugeSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return nil, err
		}
		_ = unix.Madvise(mapped, unix.MADV_HUGEPAGE) // small pages serve too
		p = &Page{mapped}
		runtime.AddCleanup(p, func(mapped []byte) { _ = unix.Munmap(mapped) }, mapped)
	}
	b.Count(HugeSize)
	return p, nil
}

// Put takes a page back. Nothing may refer to its bytes any longer.
func (b *Budget) Put(p *Page) {
	size := len(p.Bytes)
	free[class(size)].Put(p)
	b.Count(-size)
}

// Count adds bytes that were borrowed elsewhere, or takes them off again.
func (b *Budget) Count(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used += int64(size); b.freed != nil && b.used < b.limit {
		close(b.freed)
		b.freed = nil
	}
}

// Used is the number of bytes on loan.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// HalfFull reports whether half of the cap is on loan.
func (b *Budget) HalfFull() bool { return b.Used() >= b.limit/2 }

// Full returns nil if there is room, and otherwise a channel that is closed
// when there may be.
func (b *Budget) Full() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used < b.limit {
		return nil
	}
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	return b.freed
}
