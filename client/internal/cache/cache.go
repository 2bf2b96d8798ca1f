// Package cache remembers attributes, and names from listings, for a short time.
//
// Time counts from when the NameNode was asked, not from its answer. Absence is
// never remembered, so a name made elsewhere is found at once.
package cache

import (
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// generationSize bounds each table to twice as many entries.
	generationSize = 16 << 10
	// Directories share dirSlots records; a collision only costs a call.
	dirSlots = 1024
	// A listing is worth fetching after this many lookups in one directory,
	// and one more for every entriesPerLookup entries that it has.
	minLookups       = 4
	entriesPerLookup = 64
	// MaxListing is the largest directory whose lookups come from a listing.
	MaxListing = 8 * wire.MaxBatch
)

// table forgets its older half when the newer is full.
type table[K comparable, V any] struct{ newer, older map[K]V }

func (t *table[K, V]) get(key K) (V, bool) {
	v, ok := t.newer[key]
	if !ok {
		v, ok = t.older[key]
	}
	return v, ok
}

func (t *table[K, V]) put(key K, v V) {
	if t.newer == nil || len(t.newer) >= generationSize {
		t.newer, t.older = map[K]V{}, t.newer
	}
	t.newer[key] = v
}

func (t *table[K, V]) remove(key K) {
	delete(t.newer, key)
	delete(t.older, key)
}

// Attr is an inode's attributes, which must not be changed, and how long to
// trust them.
type Attr struct {
	*wire.Attr
	Expires time.Time
}

// Fresh reports whether there are attributes that can still be trusted.
func (a Attr) Fresh() bool { return a.Attr != nil && time.Now().Before(a.Expires) }

// Merge returns the newer of two reports on one inode.
func (a Attr) Merge(b Attr) Attr {
	if a.Attr == nil || b.Version > a.Version {
		a.Attr = b.Attr
	}
	if b.Expires.After(a.Expires) {
		a.Expires = b.Expires
	}
	return a
}

type name struct {
	dir  ids.Inode
	name string
}

type listed struct {
	inode   ids.Inode
	expires time.Time
}

type dirSlot struct {
	changes uint64
	dir     ids.Inode
	lookups uint64
	expires time.Time // of the count of lookups
	listed  bool
}

// Cache is safe for concurrent use.
type Cache struct {
	ttl time.Duration

	mu    sync.Mutex
	attrs table[ids.Inode, Attr]
	names table[name, listed]
	dirs  [dirSlots]dirSlot
}

// New returns a cache that trusts an answer for ttl.
func New(ttl time.Duration) *Cache { return &Cache{ttl: ttl} }

// Expiry is when to stop trusting an answer.
func (c *Cache) Expiry(asked time.Time) time.Time { return asked.Add(c.ttl) }

// Put records an answer and returns the newest attributes known.
func (c *Cache) Put(attr *wire.Attr, asked time.Time) Attr {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, _ := c.attrs.get(ids.Inode(attr.Inode))
	known = known.Merge(Attr{attr, asked.Add(c.ttl)})
	c.attrs.put(ids.Inode(attr.Inode), known)
	return known
}

// Get returns what is known of an inode, fresh or not.
func (c *Cache) Get(inode ids.Inode) Attr {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, _ := c.attrs.get(inode)
	return known
}

// Drop forgets an inode, and so the names that lead to it.
func (c *Cache) Drop(inode ids.Inode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.attrs.remove(inode)
}

// Changes counts this client's changes of names in a directory. A listing is
// out of date if the count has moved since it was asked for.
func (c *Cache) Changes(dir ids.Inode) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dirs[dir%dirSlots].changes
}

// Changed records that this client has changed a name, or may have.
func (c *Cache) Changed(dir ids.Inode, entry string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dirs[dir%dirSlots].changes++
	c.names.remove(name{dir, entry})
}

// PutListing records the names in a page that was asked for when Changes had
// the given value.
func (c *Cache) PutListing(dir ids.Inode, changes uint64, entries []*wire.Entry, asked time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dirs[dir%dirSlots].changes != changes {
		return
	}
	for _, e := range entries {
		c.names.put(name{dir, string(e.Name)}, listed{ids.Inode(e.Attr.Inode), asked.Add(c.ttl)})
	}
}

// Take answers a lookup from a listing, once: the caller keeps the answer until
// it expires, so asking again means that it doubts it.
func (c *Cache) Take(dir ids.Inode, entry string) (Attr, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, ok := c.names.get(name{dir, entry})
	if !ok {
		return Attr{}, false
	}
	c.names.remove(name{dir, entry})
	known, _ := c.attrs.get(l.inode)
	if l.expires.Before(known.Expires) {
		known.Expires = l.expires
	}
	return known, known.Fresh() && known.Links > 0
}

// Found counts a name that the NameNode had to look up, and reports whether a
// listing of its directory would now be cheaper. It says so at most once while
// such a listing lasts.
func (c *Cache) Found(dir ids.Inode) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	slot := &c.dirs[dir%dirSlots]
	if now := time.Now(); slot.dir != dir || !now.Before(slot.expires) {
		*slot = dirSlot{changes: slot.changes, dir: dir, expires: now.Add(c.ttl)}
	}
	slot.lookups++
	known, ok := c.attrs.get(dir)
	if !ok || slot.listed || known.Entries > MaxListing || known.Entries < 2*minLookups {
		return false
	}
	slot.listed = slot.lookups >= minLookups+known.Entries/entriesPerLookup
	return slot.listed
}
