package cache

import (
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// MaxListing is the largest directory whose listing is kept.
	MaxListing = 64 * wire.MaxBatch
	// A listing is worth fetching after this many lookups in one directory, and one more
	// for every entriesPerLookup entries that it has.
	minLookups       = 4
	entriesPerLookup = 32
)

// Child is what a name leads to. The zero Child means that the name is absent.
type Child struct {
	Inode ids.Inode
	// Type is the type bits of its mode.
	Type uint32
}

// ChildOf describes the inode that has these attributes, which are nil for none.
func ChildOf(attr *wire.Attr) Child {
	return Child{ids.Inode(attr.GetInode()), attr.GetMode() & syscall.S_IFMT}
}

// Entry is a name in a listing.
type Entry struct {
	Name string
	Child
}

// directory is the names that have callbacks of their own. That it has all the names up
// to some point rests on the callback on its inode.
type directory struct {
	names map[string]Child
	// It has every name up to listedUntil, or every name if it is complete.
	listedUntil string
	complete    bool
	// sorted is nil until a complete directory is listed, and again after a change.
	sorted  []Entry
	lookups uint64
}

func (d *directory) unlist() {
	if d != nil {
		*d = directory{names: d.names}
	}
}

func (c *Cache) dirLocked(number ids.Inode) *directory {
	d := c.dirs[number]
	if d == nil {
		d = &directory{names: map[string]Child{}}
		c.dirs[number] = d
		c.names++ // an empty one takes room too
		c.trimLocked(d)
	}
	return d
}

// trimLocked drops whole directories, and last of all the names of the one in use.
func (c *Cache) trimLocked(inUse *directory) {
	if c.names <= maxNames {
		return
	}
	for number, d := range c.dirs {
		if d != inUse {
			c.names -= 1 + len(d.names)
			delete(c.dirs, number)
			return
		}
	}
	c.names -= len(inUse.names)
	*inUse = directory{names: map[string]Child{}}
}

func (c *Cache) setLocked(dir ids.Inode, name string, child Child) {
	d := c.dirLocked(dir)
	if old, had := d.names[name]; !had {
		c.names++
	} else if old == child {
		return
	}
	d.names[name], d.sorted = child, nil
	c.trimLocked(d)
}

func (c *Cache) dropNameLocked(dir ids.Inode, name string) {
	d := c.dirs[dir]
	if d.unlist(); d != nil {
		if _, had := d.names[name]; had {
			c.names--
			delete(d.names, name)
		}
	}
}

// putNameLocked reports whether it has kept the name. attr has no inode if it is absent.
func (c *Cache) putNameLocked(t Ticket, dir ids.Inode, name string, attr *wire.Attr) bool {
	kept := attr.NameCallback && !c.nameOvertakenLocked(t, subject{dir, name})
	if kept {
		c.setLocked(dir, name, ChildOf(attr))
	}
	if attr.Inode != 0 {
		c.putLocked(t, attr)
	}
	return kept
}

// PutLookup takes in the answer to a lookup. It reports whether a listing of the
// directory would now be cheaper than more lookups.
func (c *Cache) PutLookup(t Ticket, dir ids.Inode, name string, attr *wire.Attr) (list bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.inodes[dir]
	if !c.putNameLocked(t, dir, name, attr) || !ok || known.attr.Entries > MaxListing {
		return false
	}
	d := c.dirLocked(dir)
	if d.lookups++; d.lookups < minLookups+known.attr.Entries/entriesPerLookup {
		return false
	}
	d.lookups = 0
	return true
}

// Lookup reports whether it knows a name: with its inode's attributes, or with nil that it is absent.
func (c *Cache) Lookup(dir ids.Inode, name string) (attr *wire.Attr, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.liveLocked() {
		return nil, false
	}
	return c.lookupLocked(dir, name)
}

// LookupAll is Lookup for entries of a listing. It gives nil for each that does not lead to its inode.
func (c *Cache) LookupAll(dir ids.Inode, entries []Entry) []*wire.Attr {
	attrs := make([]*wire.Attr, len(entries))
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.liveLocked() {
		return attrs
	}
	for i, e := range entries { // in a loop this short, the processor waits for several at once
		attrs[i] = c.inodes[e.Inode].attr
	}
	preload(attrs)
	for i, e := range entries {
		if child, _ := c.childLocked(dir, e.Name); child != e.Inode {
			attrs[i] = nil
		}
	}
	return attrs
}

// preload has the processor fetch attributes from memory together, rather than wait for each of their
// eight or so cache lines in turn.
func preload(attrs []*wire.Attr) {
	var sum uint64
	for _, a := range attrs {
		sum += a.GetInode() + a.GetVersion() + uint64(a.GetXattrBytes()) + a.GetOriginal()
	}
	for _, a := range attrs {
		sum += uint64(a.GetAtime().GetSeconds() + a.GetMtime().GetSeconds() + a.GetCtime().GetSeconds() + a.GetBtime().GetSeconds())
	}
	runtime.KeepAlive(sum)
}

func (c *Cache) childLocked(dir ids.Inode, name string) (to ids.Inode, known bool) {
	d := c.dirs[dir]
	if d == nil || c.changing[subject{dir, name}] > 0 {
		return 0, false
	}
	child, has := d.names[name]
	return child.Inode, has || d.complete
}

func (c *Cache) lookupLocked(dir ids.Inode, name string) (attr *wire.Attr, known bool) {
	child, known := c.childLocked(dir, name)
	if child == 0 {
		return nil, known
	}
	attr = c.inodes[child].attr
	return attr, attr != nil
}

// TrustName is Trust for a name that leads to an inode, or to zero for none.
func (c *Cache) TrustName(dir ids.Inode, name string, to ids.Inode, now uptime.Time) uptime.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.dirs[dir]; d != nil {
		if child, has := d.names[name]; has && child.Inode == to {
			return c.promiseLocked(now)
		}
	}
	return 0
}

// PutPage takes in the part of a listing that follows a name.
func (c *Cache) PutPage(t Ticket, after string, page *wire.ReadDirReply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	dir := ids.Inode(page.Dir.Inode)
	if page.Dir.Entries > maxInodes {
		c.dropPassedLocked(dir)
	}
	whole, before := c.putLocked(t, page.Dir), c.dirs[dir]
	if before == nil && whole {
		before = c.dirLocked(dir)
	}
	var count int
	if before != nil {
		count = len(before.names)
	}
	for _, e := range page.Entries {
		whole = c.putNameLocked(t, dir, string(e.Name), e.Attr) && whole
	}
	// Making room may have cost the directory its callback or its names.
	d := c.dirs[dir]
	if !whole || d != before || len(d.names) < max(count, len(page.Entries)) || c.inodes[dir].attr.GetVersion() != page.Dir.Version || page.Dir.Entries > MaxListing || after > d.listedUntil {
		return
	}
	if page.More {
		d.listedUntil = max(d.listedUntil, string(page.Entries[len(page.Entries)-1].Name))
	} else {
		d.complete = true
	}
}

// dropPassedLocked keeps the listing of a directory that cannot fit from pushing all else out.
func (c *Cache) dropPassedLocked(dir ids.Inode) {
	const pagesKept = 4
	d := c.dirs[dir]
	if d == nil || len(d.names) < pagesKept*wire.MaxBatch {
		return
	}
	for _, child := range d.names {
		c.dropLocked(child.Inode)
	}
	c.names -= len(d.names)
	*d = directory{names: map[string]Child{}}
}

// Listing returns a directory's attributes and its entries in byte order, or nil if it lacks any.
func (c *Cache) Listing(dir ids.Inode) (*wire.Attr, []Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.dirs[dir]
	if !c.liveLocked() || d == nil || !d.complete {
		return nil, nil
	}
	if d.sorted == nil {
		d.sorted = make([]Entry, 0, len(d.names))
		for name, child := range d.names {
			if child.Inode != 0 {
				d.sorted = append(d.sorted, Entry{name, child})
			}
		}
		slices.SortFunc(d.sorted, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	}
	return c.inodes[dir].attr, d.sorted
}

// Name is a name in a directory.
type Name struct {
	Dir  ids.Inode
	Name string
}

// Changing comes before a change that the client makes, which recalls nothing from it.
// Until Changed, the names are left to the NameNode, which may already be showing them to others.
func (c *Cache) Changing(names []Name) Ticket {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range names {
		c.changing[subject{n.Dir, n.Name}]++
	}
	return Ticket{uint64(c.holder), c.sequence}
}

// Outcome is the answer to a change, which is nil if it failed, and what each of the names
// that were changing now leads to.
type Outcome struct {
	Changed  *wire.Changed
	Names    []Name
	Children []Child
}

// Changed takes in the outcomes of the changes, in order, that one call has made.
func (c *Cache) Changed(t Ticket, outcomes ...Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range outcomes {
		for _, attr := range append([]*wire.Attr{o.Changed.GetAttr()}, o.Changed.GetOthers()...) {
			if attr != nil {
				c.putLocked(t, attr)
				c.markLocked(subject{inode: ids.Inode(attr.Inode)}, ids.Txid(attr.Version))
			}
		}
		for i, n := range o.Names {
			s := subject{n.Dir, n.Name}
			if c.changing[s]--; c.changing[s] == 0 {
				delete(c.changing, s)
			}
			switch {
			case o.Changed == nil:
			case o.Changed.Attr.NameCallback && !c.nameOvertakenLocked(t, s):
				c.setLocked(n.Dir, n.Name, o.Children[i])
			default:
				c.dropNameLocked(n.Dir, n.Name)
			}
		}
	}
	for _, o := range outcomes {
		for _, n := range o.Names {
			if o.Changed != nil {
				c.markLocked(subject{n.Dir, n.Name}, unknownTxid)
			}
		}
	}
}

// allNames is no name, and stands for every name of a directory.
const allNames = "/"

func (c *Cache) nameOvertakenLocked(t Ticket, s subject) bool {
	return c.overtakenLocked(t, s, 0) || c.overtakenLocked(t, subject{s.inode, allNames}, 0)
}

// Recall drops what a notice names.
func (c *Cache) Recall(txid ids.Txid, n *wire.Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := subject{ids.Inode(n.Inode), string(n.Name)}
	if n.Names {
		c.markLocked(subject{s.inode, allNames}, unknownTxid)
		if d := c.dirs[s.inode]; d != nil {
			c.names -= 1 + len(d.names)
			delete(c.dirs, s.inode)
		}
		return
	}
	if c.markLocked(s, txid); s.name == "" {
		c.dropLocked(s.inode)
	} else {
		c.dropNameLocked(s.inode, s.name)
	}
}

// HasName reports whether there is a callback on a name.
func (c *Cache) HasName(dir ids.Inode, name string) (has bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.dirs[dir]; d != nil {
		_, has = d.names[name]
	}
	return has
}

// Child is what a name last led to, whether or not that can be trusted.
func (c *Cache) Child(n Name) (child Child) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.dirs[n.Dir]; d != nil {
		child = d.names[n.Name]
	}
	return child
}
