package vfs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// ownIdle is how soon after its last change a directory is given back. A client that
	// goes silent with one keeps others waiting as long as any writer does.
	ownIdle = time.Second
	// ownBusy takes its place while the client goes on changing other directories, as git does.
	ownBusy = 5 * time.Second
	// maxOwned bounds the directories that a client has, and maxPrivate the inodes known to be its alone.
	maxOwned   = 1024
	maxPrivate = 64 << 10
	// fewInodes is when to ask for more numbers.
	fewInodes = 2 << 10
	// rangesInUse is well below the number of ranges that the NameNode remembers.
	rangesInUse = 4
)

// ahead is the directories that the client has exclusively, and the changes that it has
// decided in them and that are not yet committed. What is pinned here lies over the cache.
// Its mutex comes after a file's, and before the log's and the cache's.
type ahead struct {
	client *Client
	// pinCount spares the mutex while nothing is pinned.
	pinCount atomic.Int64

	mu sync.Mutex
	// decided is when the client last decided a change.
	decided uptime.Time
	owned   map[Inode]*owned
	// regranting has the directories whose grant a call under way may replace.
	regranting map[Inode]bool
	// sent counts, by directory, the changes of names under way that the NameNode decides.
	sent map[Inode]int
	// lastLeft is the highest grant that has been given back.
	lastLeft ids.Grant
	names    map[cache.Name]*pinnedName
	inodes   map[Inode]*pinnedInode
	// private has the inodes that were made in owned directories and have no name elsewhere,
	// so that no other client can reach them without a recall.
	private map[Inode]struct{}
	// spare is the numbers that numbered, a session, may give new inodes, and firsts has where
	// its last few ranges began. asking means that a call for more is under way.
	spare    []*wire.InodeRange
	firsts   []uint64
	numbered *session.Session
	asking   bool
}

type pinnedName struct {
	child cache.Child
	pins  int
}

type pinnedInode struct {
	attr *wire.Attr
	// unborn means that the NameNode does not know it yet.
	unborn bool
	// miscounted means that a directory's count of entries lacks a change that the NameNode decided.
	miscounted bool
	// overtaken means that another client has changed the file, which it had open. attr is then of no use.
	overtaken bool
	pins      map[*pin]struct{}
}

// pin is one change that has been decided and is not yet committed.
type pin struct {
	names    []cache.Name
	children []cache.Child
	inodes   []Inode
	// rider is the new file with whose first commit it goes, if any.
	rider *file
	// asks means that it asks for more numbers.
	asks bool
	// made says, once done is closed, whether it was committed.
	made bool
	done chan struct{}
}

func (a *ahead) init(c *Client) {
	a.client, a.owned, a.names, a.inodes, a.private = c, map[Inode]*owned{}, map[cache.Name]*pinnedName{}, map[Inode]*pinnedInode{}, map[Inode]struct{}{}
	a.regranting, a.sent = map[Inode]bool{}, map[Inode]int{}
}

// attr returns nil unless an inode is pinned.
func (a *ahead) attr(inode Inode) *wire.Attr {
	if a.pinCount.Load() == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.inodes[inode]; p != nil && !p.overtaken {
		return p.attr
	}
	return nil
}

// overtake follows another client's change of some inodes, or perhaps of any.
func (a *ahead) overtake(inodes ...Inode) {
	if a.pinCount.Load() == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if inodes == nil {
		inodes = slices.Collect(maps.Keys(a.inodes))
	}
	for _, inode := range inodes {
		_, private := a.private[inode]
		if p := a.inodes[inode]; p != nil && !p.unborn && !private && !isDir(p.attr) {
			p.overtaken = true
		}
	}
}

// name reports whether what is pinned says where a name leads.
func (a *ahead) name(n cache.Name) (child cache.Child, known bool) {
	if a.pinCount.Load() == 0 {
		return child, false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.nameLocked(n)
}

// pins reports whether a change of a name is pinned, and has it lead to an inode or to none.
func (a *ahead) pins(n cache.Name, to Inode) bool {
	if a.pinCount.Load() == 0 {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.names[n] != nil && a.names[n].child.Inode == to
}

func (a *ahead) nameLocked(n cache.Name) (child cache.Child, known bool) {
	if p := a.names[n]; p != nil {
		return p.child, true
	}
	dir := a.inodes[n.Dir]
	return child, dir != nil && dir.unborn
}

// pinLocked lays a change over the cache. attrs are as it leaves them.
func (a *ahead) pinLocked(names []cache.Name, children []cache.Child, attrs ...*wire.Attr) *pin {
	p := &pin{names: names, children: children, done: make(chan struct{})}
	a.pinCount.Add(1)
	for i, n := range names {
		if a.names[n] == nil {
			a.names[n] = new(pinnedName)
		}
		a.names[n].child = children[i]
		a.names[n].pins++
	}
	for _, attr := range attrs {
		inode := Inode(attr.Inode)
		if a.inodes[inode] == nil {
			a.inodes[inode] = &pinnedInode{unborn: attr.Version == 0, pins: map[*pin]struct{}{}}
		}
		a.inodes[inode].attr, a.inodes[inode].pins[p], p.inodes = attr, struct{}{}, append(p.inodes, inode)
	}
	return p
}

// unpin follows a change's answer, which is nil if it failed, once the cache has it.
func (a *ahead) unpin(p *pin, changed *wire.Changed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range p.names {
		if a.names[n].pins--; a.names[n].pins == 0 {
			delete(a.names, n)
		}
	}
	for _, inode := range p.inodes {
		if pinned := a.inodes[inode]; pinned != nil {
			pinned.unborn = pinned.unborn && uint64(inode) != changed.GetAttr().GetInode()
			if delete(pinned.pins, p); len(pinned.pins) == 0 {
				delete(a.inodes, inode)
			}
		}
	}
	a.pinCount.Add(-1)
	a.asking = a.asking && !p.asks
	p.made = changed != nil
	close(p.done)
}

// sending notes a change of names that the NameNode decides. Call done once the cache has its answer.
func (a *ahead) sending(names []cache.Name) (done func()) {
	count := func(by int) {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, n := range names {
			if a.sent[n.Dir] += by; a.sent[n.Dir] == 0 {
				delete(a.sent, n.Dir)
			}
			if p := a.inodes[n.Dir]; p != nil && by < 0 {
				p.miscounted = true
			}
		}
	}
	count(1)
	return func() { count(-1) }
}

// countsLocked reports whether a directory's count of entries can be relied on.
func (a *ahead) countsLocked(dir Inode) bool {
	return a.sent[dir] == 0 && (a.inodes[dir] == nil || !a.inodes[dir].miscounted)
}

// committed takes a commit into a pinned file. Only its names can have changed since.
func (a *ahead) committed(attr *wire.Attr) {
	if a.pinCount.Load() == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.inodes[Inode(attr.Inode)]; p != nil {
		attr = attr.CloneVT()
		if attr.Links = p.attr.Links; p.attr.Ctime.Value().After(attr.Ctime.Value()) {
			attr.Ctime = p.attr.Ctime
		}
		p.attr = attr
	}
}

// settle returns once the changes that have been decided about some inodes are committed or
// have failed. It comes before the NameNode is asked about them.
func (a *ahead) settle(ctx context.Context, inodes ...Inode) error {
	if a.pinCount.Load() == 0 {
		return nil
	}
	var pins []*pin
	a.mu.Lock()
	for _, inode := range inodes {
		if p := a.inodes[inode]; p != nil {
			pins = slices.AppendSeq(pins, maps.Keys(p.pins))
		}
	}
	a.mu.Unlock()
	for _, p := range pins {
		if f := p.rider; f != nil {
			f.submitRider(p)
		}
	}
	if len(pins) > 0 {
		a.client.changeLog.hurry()
	}
	for _, p := range pins {
		if err := await(ctx, p.done); err != nil {
			return err
		}
	}
	return nil
}

func (a *ahead) pinned() []Inode {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.inodes))
}

// riders lists the creates in a directory that go with their files' first commits.
func (a *ahead) riders(dir Inode) (riders []*pin) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if pinned := a.inodes[dir]; pinned != nil {
		for p := range pinned.pins {
			if p.rider != nil {
				riders = append(riders, p)
			}
		}
	}
	return riders
}
