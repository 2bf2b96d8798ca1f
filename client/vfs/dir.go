package vfs

import (
	"context"
	"encoding/binary"
	"hash/fnv"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A cookie says after which name a listing goes on. It is made from the name alone, so it
// means the same on every handle and every mount, whatever is added or removed: the name's
// first two bytes, and then a hash. Those below firstCookie are the start, "." and "..".
const (
	firstCookie = 3
	hashBits    = 47
	// maxCookies bounds the names that cookies are remembered to stand for.
	maxCookies = 64 << 10
)

func cookieOf(name string) uint64 {
	var prefix [2]byte
	copy(prefix[:], name)
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // a hash takes anything
	sum := hash.Sum64()
	return uint64(binary.BigEndian.Uint16(prefix[:]))<<hashBits | (sum^sum>>hashBits)&(1<<hashBits-1)
}

// cookies remembers the names that were listed last, which may since have been removed.
// Few listings ever need one, so adding is cheap and finding is not.
type cookies struct {
	mu sync.Mutex
	// ring has the oldest at next, once it is full.
	ring []cookieName
	next int
}

type cookieName struct {
	cookie uint64
	name   string
}

func (cs *cookies) add(name string) uint64 {
	cookie := cookieOf(name)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(cs.ring) < maxCookies {
		cs.ring = append(slices.Grow(cs.ring, maxCookies-len(cs.ring)), cookieName{cookie, name})
	} else {
		cs.ring[cs.next], cs.next = cookieName{cookie, name}, (cs.next+1)%maxCookies
	}
	return cookie
}

func (cs *cookies) name(cookie uint64) string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, newer := range [][]cookieName{cs.ring[:cs.next], cs.ring[cs.next:]} {
		for _, c := range slices.Backward(newer) {
			if c.cookie == cookie {
				return c.name
			}
		}
	}
	return ""
}

// Dir is an open directory. It is not safe for concurrent use.
//
// Reading on gives every entry that stays in the directory exactly once, in byte order.
// So does going back to a cookie, unless its entry has been removed and tens of thousands
// have been listed since: then entries with the same first two bytes may come again.
type Dir struct {
	file *file
	page *page
	// given is the entries of the page that the last Read passed on.
	given []cache.Entry
	// number is set by Keep.
	number        uint64
	kept, listing stash.Record
}

// lookupsAtOnce entries of a listing share one look at the clock and the cache.
const lookupsAtOnce = 32

// page is a run of entries.
type page struct {
	parent  Inode
	after   string
	entries []cache.Entry
	more    bool
}

// from returns the entries that follow a name.
func from(entries []cache.Entry, after string) []cache.Entry {
	return entries[sort.Search(len(entries), func(i int) bool { return entries[i].Name > after }):]
}

// Entry is a name in a directory.
type Entry struct {
	Name string
	// Attr has only the inode and the type unless Current.
	Attr Attr
	// Current means that the entry is as good as an answer from Lookup.
	Current bool
	// Next is the cookie at which to go on after this entry.
	Next uint64
}

// OpenDir opens a directory. Release it.
func (c *Client) OpenDir(inode Inode) *Dir {
	c.files.handles.Add(1)
	return &Dir{file: c.files.hold(inode)}
}

// Release closes the directory.
func (d *Dir) Release() {
	d.listing.Free()
	d.kept.Free()
	d.file.client.files.handles.Add(-1)
	d.file.client.files.drop(d.file)
}

// Read passes entries from a cookie on to add until it returns false, or until
// a page ends. No entry means the end. Cookie 0 starts afresh.
func (d *Dir) Read(ctx context.Context, cookie uint64, add func(Entry) bool) error {
	c, dir := d.file.client, d.file.inode
	after, err := d.resolve(ctx, cookie)
	if err != nil {
		return err
	}
	if p := d.page; p == nil || cookie == 0 || after < p.after || p.more && len(from(p.entries, after)) == 0 {
		if d.page, err = c.page(ctx, dir, after); err != nil {
			return err
		}
	}
	for i, dot := range []Entry{{Name: ".", Attr: Attr{Inode: dir}}, {Name: "..", Attr: Attr{Inode: c.top.parentOf(dir, d.page.parent)}}} {
		if dot.Attr.Mode, dot.Next = modeDir, uint64(i+1); cookie < dot.Next && !add(dot) {
			return nil
		}
	}
	entries := from(d.page.entries, after)
	var attrs []*wire.Attr
	for i, listed := range entries {
		if i%lookupsAtOnce == 0 {
			attrs = c.cache.LookupAll(dir, entries[i:min(i+lookupsAtOnce, len(entries))])
		}
		e := Entry{Name: listed.Name, Attr: Attr{Inode: listed.Inode, Mode: listed.Type}, Next: c.cookies.add(listed.Name)}
		_, pinned := c.ahead.name(cache.Name{Dir: dir, Name: listed.Name})
		if attr := attrs[i%lookupsAtOnce]; attr != nil && !pinned {
			e.Attr, e.Current = c.view(attr), true
		}
		if !add(e) {
			break
		}
		d.given = entries[:i+1]
	}
	if len(entries) > 0 {
		d.keepListing(after)
	}
	return nil
}

// resolve returns the name after which a cookie goes on.
func (d *Dir) resolve(ctx context.Context, cookie uint64) (string, error) {
	if cookie < firstCookie || cookie>>hashBits == 0 { // no name has such a cookie, and all come after it
		return "", nil
	}
	for _, e := range slices.Backward(d.given) {
		if cookieOf(e.Name) == cookie {
			return e.Name, nil
		}
	}
	if name := d.file.client.cookies.name(cookie); name != "" {
		return name, nil
	}
	// This comes just before the first that can have the cookie.
	prefix := binary.BigEndian.AppendUint16(nil, uint16(cookie>>hashBits)-1)
	start := string(prefix) + strings.Repeat("\xff", wire.MaxName)
	for after := start; ; {
		p, err := d.file.client.page(ctx, d.file.inode, after)
		if err != nil {
			return "", err
		}
		for _, e := range p.entries {
			if after = e.Name; cookieOf(e.Name) == cookie {
				return e.Name, nil
			} else if cookieOf(e.Name)>>hashBits > cookie>>hashBits {
				return start, nil
			}
		}
		if !p.more {
			return start, nil
		}
	}
}

func (c *Client) page(ctx context.Context, dir Inode, after string) (*page, error) {
	if err := c.beforeListing(ctx, dir); err != nil {
		return nil, err
	}
	if attr, entries := c.cache.Listing(dir); attr != nil {
		return &page{max(Inode(attr.Parent), Root), after, from(entries, after), false}, nil
	}
	reply, err := c.fetchPage(ctx, dir, after)
	if err != nil {
		return nil, err
	}
	p := &page{max(Inode(reply.Dir.Parent), Root), after, make([]cache.Entry, len(reply.Entries)), reply.More}
	for i, e := range reply.Entries {
		p.entries[i] = cache.Entry{Name: string(e.Name), Child: cache.ChildOf(e.Attr)}
	}
	return p, nil
}

func (c *Client) beforeListing(ctx context.Context, dir Inode) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	c.wake(ctx)
	return c.ahead.settle(ctx, dir)
}

func (c *Client) fetchPage(ctx context.Context, dir Inode, after string) (*wire.ReadDirReply, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	ticket := c.cache.Ticket()
	reply, err := wire.ReadDir.Call(ctx, c.nameNodes, &wire.ReadDirRequest{Inode: uint64(dir), After: []byte(after), Holder: ticket.Holder})
	if err != nil {
		return nil, c.forgetIfGone(dir, err)
	}
	c.cache.PutPage(ticket, after, reply)
	return reply, nil
}

// List returns a page of the entries whose names come after a name, in byte order. All are Current.
func (c *Client) List(ctx context.Context, dir Inode, after string) (entries []Entry, more bool, err error) {
	if err := c.beforeListing(ctx, dir); err != nil {
		return nil, false, err
	}
	if attr, listed := c.cache.Listing(dir); attr != nil {
		listed = from(listed, after)
		wanted := min(len(listed), wire.MaxBatch)
		for _, e := range listed[:wanted] {
			if attr, _ := c.cache.Lookup(dir, e.Name); attr != nil {
				entries = append(entries, Entry{Name: e.Name, Attr: c.view(attr), Current: true})
			}
		}
		if len(entries) == wanted {
			return entries, wanted < len(listed), nil
		}
	}
	reply, err := c.fetchPage(ctx, dir, after)
	entries = entries[:0]
	for _, e := range reply.GetEntries() {
		entries = append(entries, Entry{Name: string(e.Name), Attr: c.view(e.Attr), Current: true})
	}
	return entries, reply.GetMore(), err
}
