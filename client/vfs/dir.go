package vfs

import (
	"context"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A cookie is a page's number and a position in the page, where the first
// page starts with "." and "..".
const cookiesPerPage = 2 * wire.MaxBatch

// Dir is an open directory. It is not safe for concurrent use.
//
// Reading on from a recent cookie gives every entry that stays in the directory
// exactly once. It keeps two pages, and one name for each page passed.
type Dir struct {
	file   *file
	starts [][]byte // each page lists the names after this
	pages  [2]*page // by the parity of their numbers
}

type page struct {
	*wire.ReadDirReply
	number  int
	asked   time.Time
	changes uint64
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
	return &Dir{file: c.hold(inode), starts: [][]byte{nil}}
}

// Release closes the directory.
func (d *Dir) Release() { d.file.client.drop(d.file) }

// Read passes entries from a cookie on to add until it returns false, or until
// a page ends. No entry means the end. Cookie 0 starts afresh.
func (d *Dir) Read(ctx context.Context, cookie uint64, add func(Entry) bool) error {
	if cookie == 0 {
		d.starts, d.pages = d.starts[:1], [2]*page{}
	}
	number, position := int(cookie/cookiesPerPage), int(cookie%cookiesPerPage)
	for {
		p, err := d.page(ctx, number)
		if p == nil {
			return err
		}
		if d.emit(p, position, add) || !p.More {
			return nil
		}
		number, position = number+1, 0
	}
}

// emit reports whether the page has anything at or after the position.
func (d *Dir) emit(p *page, position int, add func(Entry) bool) bool {
	c := d.file.client
	var dots []Entry
	if p.number == 0 {
		dots = []Entry{
			{Name: ".", Attr: Attr{Inode: d.file.inode, Mode: modeDir}},
			{Name: "..", Attr: Attr{Inode: max(Inode(p.Dir.GetParent()), Root), Mode: modeDir}},
		}
	}
	current := c.cache.Changes(d.file.inode) == p.changes
	end := len(dots) + len(p.Entries)
	for i := position; i < end; i++ {
		var e Entry
		if i < len(dots) {
			e = dots[i]
		} else if listed := p.Entries[i-len(dots)]; current {
			e = Entry{Name: string(listed.Name), Attr: c.learn(listed.Attr, p.asked), Current: true}
			e.Attr.Expires = c.cache.Expiry(p.asked)
		} else {
			e = Entry{Name: string(listed.Name), Attr: Attr{Inode: Inode(listed.Attr.Inode), Mode: listed.Attr.Mode & modeType}}
		}
		if e.Next = uint64(p.number*cookiesPerPage + i + 1); !add(e) {
			break
		}
	}
	return position < end
}

// page returns nil for a page past the end.
func (d *Dir) page(ctx context.Context, number int) (*page, error) {
	if p := d.pages[number%2]; p != nil && p.number == number {
		return p, nil
	}
	ctx, cancel := d.file.client.bound(ctx)
	defer cancel()
	// A cookie from another handle may lie beyond the pages seen.
	for n := min(number, len(d.starts)-1); ; n++ {
		p, err := d.file.client.fetchPage(ctx, d.file.inode, d.starts[n])
		if err != nil {
			return nil, err
		}
		if other := d.pages[(n+1)%2]; other != nil && other.number > n {
			d.pages[(n+1)%2] = nil
		}
		p.number, d.pages[n%2], d.starts = n, p, d.starts[:n+1]
		if p.More {
			d.starts = append(d.starts, slices.Clone(p.Entries[len(p.Entries)-1].Name))
		}
		if n == number {
			return p, nil
		}
		if !p.More {
			return nil, nil
		}
	}
}

func (c *Client) fetchPage(ctx context.Context, dir Inode, after []byte) (*page, error) {
	p := &page{asked: time.Now(), changes: c.cache.Changes(dir)}
	var err error
	p.ReadDirReply, err = wire.ReadDir.Call(ctx, c.nameNodes, &wire.ReadDirRequest{Inode: uint64(dir), After: after})
	if err != nil {
		return nil, c.forgetIfGone(dir, err)
	}
	c.cache.Put(p.Dir, p.asked)
	for _, e := range p.Entries {
		c.cache.Put(e.Attr, p.asked)
	}
	return p, nil
}
