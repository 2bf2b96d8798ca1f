package cache

import (
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// restAfter is how long after its last use a cache lets its term go. Every copy that a
// kernel was given has run out by then.
const restAfter = 2 * wire.CallbackTerm

// briskPromises between two polls are worth more of those. A kernel keeps a copy only for what
// is left of the term, and then asks again.
const briskPromises = 256

// adopt drops everything unless the callbacks are still those of this holder, and reports whether it has.
func (c *Cache) adopt(holder ids.Holder) (reset bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if holder == c.holder {
		return false
	}
	c.holder = holder
	c.emptyLocked()
	c.newer, c.older = map[subject]mark{}, nil // a new epoch may use the txids of lost records again
	return true
}

// Empty drops everything. No answer may be under way.
func (c *Cache) Empty() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.emptyLocked()
}

func (c *Cache) emptyLocked() {
	c.inodes, c.dirs, c.names, c.xattrBytes = map[ids.Inode]inode{}, map[ids.Inode]*directory{}, 0, 0
}

func (c *Cache) renew(until uptime.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.until = until
}

func (c *Cache) remaining() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.until.Sub(uptime.Now()), 0)
}

// rest ends the term if the cache is not in use, and reports whether it has.
func (c *Cache) rest() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if uptime.Since(c.used) < restAfter {
		return false
	}
	c.until = 0
	return true
}

// brisk comes before each poll, and reports whether the term should be kept nearly whole.
func (c *Cache) brisk() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.promises >= briskPromises {
		c.briskUntil = c.used.Add(wire.CallbackTerm)
	}
	c.promises = 0
	return uptime.Now().Before(c.briskUntil)
}
