// Package cache keeps what the NameNode has given callbacks on: attributes, xattrs, and
// names, absent ones too.
//
// All that it gives is true now, not merely recently, by three rules:
//
//  1. It takes in only what came with a callback, and that no recall and no change of
//     the client's own has overtaken since it was asked for.
//  2. It gives nothing once the term has run out.
//  3. The term is renewed only after the recalls that came with the renewal are dropped.
//
// Cache.mu is a leaf.
package cache

import (
	"sync"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// Past these bounds, which come to about 100 MiB, something is dropped at random.
	maxInodes = 128 << 10
	maxNames  = 256 << 10
	// maxXattrBytes bounds the xattrs of all inodes together.
	maxXattrBytes = 16 << 20
	// maxMarks bounds each half of the marks. An answer that takes longer than so many recalls is not kept.
	maxMarks = 16 << 10
)

// subject is an inode, or with a name an entry in it.
type subject struct {
	inode ids.Inode
	name  string
}

// mark says that a subject has changed, for the answers that were under way.
type mark struct {
	sequence uint64
	txid     ids.Txid
	// unknownAt is the sequence of the last change whose txid is not known.
	unknownAt uint64
}

type inode struct {
	attr *wire.Attr
	// xattrs is nil until they have been fetched.
	xattrs []*wire.Xattr
}

// Cache is safe for concurrent use. What it takes and gives must not be changed.
type Cache struct {
	mu     sync.Mutex
	holder ids.Holder
	until  uptime.Time
	used   uptime.Time
	// promises counts those since the last poll. Enough of them make polls brisk until briskUntil.
	promises   int
	briskUntil uptime.Time

	inodes     map[ids.Inode]inode
	xattrBytes int
	dirs       map[ids.Inode]*directory
	names      int
	// changing counts the client's own changes of each name that are under way.
	changing map[subject]int

	// sequence counts the marks. Tickets from before floor are refused.
	sequence, floor, olderUntil uint64
	newer, older                map[subject]mark
}

// New returns a cache with no term.
func New() *Cache {
	return &Cache{inodes: map[ids.Inode]inode{}, dirs: map[ids.Inode]*directory{}, changing: map[subject]int{}, newer: map[subject]mark{}}
}

// Ticket is taken before a question is asked, and shown with its answer.
type Ticket struct {
	// Holder goes in the request.
	Holder   uint64
	sequence uint64
}

// Ticket never waits.
func (c *Cache) Ticket() Ticket {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Ticket{uint64(c.holder), c.sequence}
}

func (c *Cache) markLocked(s subject, txid ids.Txid) {
	m := c.lastMarkLocked(s)
	if len(c.newer) >= maxMarks {
		c.newer, c.older, c.floor, c.olderUntil = map[subject]mark{}, c.newer, max(c.floor, c.olderUntil), c.sequence
	}
	c.sequence++
	if txid == unknownTxid {
		m.unknownAt = c.sequence
	} else {
		m.sequence, m.txid = c.sequence, max(m.txid, txid)
	}
	c.newer[s] = m
}

func (c *Cache) lastMarkLocked(s subject) mark {
	if m, marked := c.newer[s]; marked {
		return m
	}
	return c.older[s]
}

// overtakenLocked reports whether an answer may be older than a change that has been
// heard of. version is the last txid that the answer is known to include.
func (c *Cache) overtakenLocked(t Ticket, s subject, version uint64) bool {
	m := c.lastMarkLocked(s)
	return t.Holder != uint64(c.holder) || t.sequence < c.floor || m.unknownAt > t.sequence || m.sequence > t.sequence && uint64(m.txid) > version
}

// unknownTxid marks a change that no answer can be shown to include.
const unknownTxid ids.Txid = 0

// liveLocked reports whether the term runs, and notes that the cache is in use.
func (c *Cache) liveLocked() bool { return c.liveAtLocked(uptime.Now()) }

func (c *Cache) liveAtLocked(now uptime.Time) bool {
	c.used = max(c.used, now)
	return c.used.Before(c.until)
}

// Live reports whether the term runs. It counts as a use.
func (c *Cache) Live() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.liveLocked()
}

// Put takes in an inode's attributes.
func (c *Cache) Put(t Ticket, attr *wire.Attr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.putLocked(t, attr)
}

// putLocked reports whether the cache now has these attributes or newer ones.
func (c *Cache) putLocked(t Ticket, attr *wire.Attr) bool {
	number := ids.Inode(attr.Inode)
	known, had := c.inodes[number]
	switch {
	case had && known.attr.Version >= attr.Version:
		return true
	case !attr.Callback || c.overtakenLocked(t, subject{inode: number}, attr.Version):
		// The callback on the older ones may stand, but a caller has now seen these.
		c.dropLocked(number)
		return false
	case !had && len(c.inodes) >= maxInodes:
		for victim := range c.inodes {
			c.dropLocked(victim)
			break
		}
	}
	if known.xattrs != nil {
		c.xattrBytes -= int(known.attr.XattrBytes)
	}
	c.inodes[number] = inode{attr: attr}
	if attr.Mode&syscall.S_IFMT == syscall.S_IFDIR && attr.Entries == 0 && !had {
		c.dirLocked(number).complete = true
	}
	return true
}

func (c *Cache) dropLocked(number ids.Inode) {
	if known := c.inodes[number]; known.xattrs != nil {
		c.xattrBytes -= int(known.attr.XattrBytes)
	}
	delete(c.inodes, number)
	c.dirs[number].unlist()
}

// Attr returns an inode's attributes, or nil.
func (c *Cache) Attr(number ids.Inode) *wire.Attr {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.liveLocked() {
		return nil
	}
	return c.inodes[number].attr
}

// Newest is Attr whether or not the term runs, for comparing with another copy.
func (c *Cache) Newest(number ids.Inode) *wire.Attr {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inodes[number].attr
}

// Drop forgets inodes, and refuses the answers about them that are under way.
func (c *Cache) Drop(numbers ...ids.Inode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, number := range numbers {
		c.dropLocked(number)
		c.markLocked(subject{inode: number}, unknownTxid)
	}
}

// PutXattrs takes in all of an inode's xattrs.
func (c *Cache) PutXattrs(t Ticket, all *wire.Xattrs) {
	c.mu.Lock()
	defer c.mu.Unlock()
	number, size := ids.Inode(all.Attr.Inode), int(all.Attr.XattrBytes)
	if !c.putLocked(t, all.Attr) || c.inodes[number].attr.Version != all.Attr.Version || c.inodes[number].xattrs != nil {
		return
	}
	for victim, known := range c.inodes {
		if c.xattrBytes+size <= maxXattrBytes {
			break
		} else if known.xattrs != nil {
			c.dropLocked(victim)
		}
	}
	c.inodes[number], c.xattrBytes = inode{all.Attr, append([]*wire.Xattr{}, all.Xattrs...)}, c.xattrBytes+size
}

// Xattrs returns all of an inode's xattrs, or nil.
func (c *Cache) Xattrs(number ids.Inode) []*wire.Xattr {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.liveLocked() {
		return nil
	}
	return c.inodes[number].xattrs
}

// Trust is until when a copy of an inode at a version may be trusted, unless it is
// recalled. It is zero if the copy is already in doubt.
func (c *Cache) Trust(number ids.Inode, version uint64, now uptime.Time) uptime.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.inodes[number]; !ok || known.attr.Version > version {
		return 0
	}
	return c.promiseLocked(now)
}

// Promise is Trust for what no other client can change.
func (c *Cache) Promise(now uptime.Time) uptime.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.promiseLocked(now)
}

// promiseLocked counts as a use, so that the client does not rest while a kernel has a copy.
func (c *Cache) promiseLocked(now uptime.Time) uptime.Time {
	if !c.liveAtLocked(now) {
		return 0
	}
	c.promises++
	return c.until
}
