package fuse

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// slack is how long the kernel may take to act on a reply, whose timeouts count from then.
	slack = 100 * time.Millisecond
	// foughtFor is how long after another client's change the kernel is given no copy of a
	// name, nor of its directory's files. Dropping one waits for this mount's own calls in
	// that directory, which may be waiting for the other client.
	foughtFor = 10 * time.Second
	// Inodes share so many slots. Nothing that the kernel has of one without a slot is trusted.
	slots = 256 << 10
	// minPrune is how many copies there may be before those that have run out are looked for.
	minPrune = 4 << 10
	// maxUnfiled bounds the gifts that a recall may have to file first, and the room kept for them.
	maxUnfiled = 16 << 10
)

// copies tracks what the kernel has been given. Its maps hold what was given in the last
// second or two, and what is open. Its mutex comes after a vfs file's, and before the cache's.
type copies struct {
	client    *vfs.Client
	cacheTime time.Duration
	// late is told of a copy that reached the kernel too late for its timeout.
	late func(subject)

	mu     sync.Mutex
	timed  map[subject]*timedCopy
	fought map[subject]uptime.Time
	// Until entangled no file's name is given, and until dirsEntangled no directory's. Two mounts that
	// have waited for each other in one directory would otherwise do so in each that they go on to.
	entangled, dirsEntangled uptime.Time
	// pruneAt is the size of timed and fought at which to prune them.
	pruneAt int
	// replies has, by request, what is on its way to the kernel.
	replies map[uint64]*reply
	// written has the replies that reached it and are not yet filed, oldest first. They have unfiled gifts.
	written []*reply
	unfiled int
	open    map[vfs.Inode]*openInode
	slots   *[slots]slot
	// inherited means that an earlier server may have given the kernel anything.
	inherited bool
	// hidesAppends means that a write with O_APPEND has had its flags hidden.
	hidesAppends atomic.Bool
}

// subject is an inode's attributes, or with a name an entry in that directory.
type subject struct {
	inode vfs.Inode
	name  string
}

// timedCopy is a copy that the kernel uses without asking, for a time.
type timedCopy struct {
	// unsent counts the replies with it that are not yet written. The last was written at sent.
	unsent      int
	sent, until uptime.Time
	// version is a txid that it is known to include. Of a name none is known.
	version uint64
	// named is until when a name of the inode is used without asking.
	named uptime.Time
}

func (k *timedCopy) live(now uptime.Time) bool {
	return k != nil && (k.unsent > 0 || now.Before(k.until))
}

// reply's gifts are filed under their subjects only when somebody needs to know of them.
// Most run out before that.
type reply struct {
	gifts []gift
	filed int
	sent  uptime.Time
	// Its gifts that are trusted until the same time share a reading of the clock, which was now.
	now, trusted uptime.Time
	// asksFor is the open file whose attributes it will give, if any.
	asksFor *openInode
}

type gift struct {
	subject
	// child is the inode that a name leads to.
	child   vfs.Inode
	version uint64
	timeout time.Duration
	trusted uptime.Time
	copy    *timedCopy
}

// slot is what the kernel keeps of an inode with no time limit.
type slot struct {
	inode vfs.Inode
	// place is where it has a directory.
	place subject
	// pages is a version that none of its pages is older than; zero if that is not known.
	pages uint64
	// access sums up the mode, owner and ACL that it was last given. Until doubted it may
	// have checked a permission against others.
	access  uint64
	doubted uptime.Time
	xattrs  bool
	// size is the last that it was given, or has written up to. For a while after resized it may go by an earlier one.
	size    int64
	resized uptime.Time
	// exact means that it can have no other size. It counts only while the inode is not open.
	exact bool
	// nextTouch is mayTouch's.
	nextTouch uptime.Time
	// oldACL means that it may have an older ACL, which it drops when it next asks for
	// attributes to check a permission.
	oldACL bool
}

func newCopies(client *vfs.Client, cacheTime time.Duration, late func(subject)) *copies {
	return &copies{
		client: client, cacheTime: cacheTime, late: late, pruneAt: minPrune, slots: new([slots]slot),
		timed: map[subject]*timedCopy{}, fought: map[subject]uptime.Time{}, replies: map[uint64]*reply{}, open: map[vfs.Inode]*openInode{},
	}
}

func (c *copies) slotLocked(inode vfs.Inode) *slot {
	s := &c.slots[inode%slots]
	if s.inode != inode {
		*s = slot{inode: inode, exact: s.inode == 0 && !c.inherited}
	}
	return s
}

func (c *copies) replyLocked(r *request) *reply {
	if r.reply == nil {
		r.reply = cmp.Or(c.replies[r.unique], new(reply))
		c.replies[r.unique] = r.reply
	}
	return r.reply
}

func (c *copies) copyLocked(s subject, now uptime.Time) *timedCopy {
	if len(c.timed)+len(c.fought) >= c.pruneAt {
		maps.DeleteFunc(c.timed, func(_ subject, k *timedCopy) bool { return !k.live(now) && !now.Before(k.named) })
		maps.DeleteFunc(c.fought, func(_ subject, until uptime.Time) bool { return until.Before(now) })
		c.pruneAt = max(2*(len(c.timed)+len(c.fought)), minPrune)
	}
	k := c.timed[s]
	if k == nil {
		k = new(timedCopy)
		c.timed[s] = k
	}
	return k
}

// giveLocked returns a copy's timeout, which never outlasts the client's own trust in it. A
// frozen mount sends no notice, so that is all that makes its kernel's copies go.
func (c *copies) giveLocked(r *request, g gift, now uptime.Time) time.Duration {
	if reply := r.reply; reply != nil && reply.trusted != 0 && g.trusted != 0 {
		if now = reply.now; g.trusted != reply.trusted {
			now = uptime.Now() // the term has been renewed
		}
	}
	if g.timeout = min(g.trusted.Sub(now)-slack, c.cacheTime); g.timeout <= 0 {
		return 0
	}
	reply := c.replyLocked(r)
	reply.gifts, reply.now, reply.trusted = append(reply.gifts, g), now, g.trusted
	return g.timeout
}

// nowLocked may be as old as a gift that the reply has already. The rest reach the kernel with that one, and are no later.
func (r *request) nowLocked() uptime.Time {
	if r.reply != nil && r.reply.trusted != 0 {
		return r.reply.now
	}
	return uptime.Now()
}

// expect makes room for a reply's gifts.
func (c *copies) expect(r *request, gifts int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := c.replyLocked(r)
	reply.gifts = slices.Grow(reply.gifts, gifts)
}

func (c *copies) fileLocked(reply *reply, now uptime.Time) {
	for ; reply.filed < len(reply.gifts); reply.filed++ {
		g := &reply.gifts[reply.filed]
		if g.copy = c.copyLocked(g.subject, now); !g.copy.live(now) || g.version < g.copy.version {
			g.copy.version = g.version
		}
		if g.copy.unsent++; g.child != 0 {
			k := c.copyLocked(subject{inode: g.child}, now)
			k.named = max(k.named, now.Add(g.timeout+slack))
		}
	}
}

// fileWrittenLocked files all but the newest replies that were written, which may have so many gifts.
func (c *copies) fileWrittenLocked(but int, now uptime.Time) {
	for len(c.written) > 0 {
		oldest := c.written[0]
		if over := now.Sub(oldest.sent) > wire.CallbackTerm+slack; !over && c.unfiled <= but {
			return
		} else if !over {
			c.fileSentLocked(oldest)
		}
		c.written[0], c.written, c.unfiled = nil, c.written[1:], c.unfiled-cap(oldest.gifts)
	}
}

func (c *copies) fileSentLocked(reply *reply) {
	c.fileLocked(reply, reply.sent)
	for _, g := range reply.gifts {
		g.copy.unsent--
		g.copy.sent, g.copy.until = max(g.copy.sent, reply.sent), max(g.copy.until, reply.sent.Add(g.timeout+slack))
	}
}

// knownLocked is the kernel's copy of a subject, with all that is on its way there.
func (c *copies) knownLocked(s subject, now uptime.Time) *timedCopy {
	c.fileWrittenLocked(0, now)
	for _, reply := range c.replies {
		c.fileLocked(reply, now)
	}
	return c.copyLocked(s, now)
}

// replied follows the writing of a reply.
func (c *copies) replied(unique uint64) {
	c.mu.Lock()
	reply := c.replies[unique]
	if delete(c.replies, unique); reply == nil || len(reply.gifts) == 0 {
		c.mu.Unlock()
		return
	}
	if reply.sent = uptime.Now(); reply.filed > 0 { // somebody may be waiting for it
		c.fileSentLocked(reply)
	} else {
		c.written, c.unfiled = append(c.written, reply), c.unfiled+cap(reply.gifts)
		c.fileWrittenLocked(maxUnfiled, reply.sent)
	}
	var late []subject
	for i := range reply.gifts {
		if g := &reply.gifts[i]; reply.sent.Add(g.timeout).After(g.trusted) {
			late = append(late, g.subject)
		}
	}
	c.mu.Unlock()
	for _, s := range late {
		c.late(s)
	}
}

// giving says how attributes come to the kernel.
type giving int

const (
	byGetAttr giving = iota
	byLookup
	// byChange is in the reply to a change of an existing inode. The kernel takes those in
	// even if a notice has overtaken them, so they get no timeout.
	byChange
)

func accessOf(a *vfs.Attr) uint64 {
	var acl uint64
	if a.HasXattrs {
		acl = a.AccessVersion
	}
	return maphash.Comparable(accessSeed, [4]uint64{uint64(a.Mode), uint64(a.UID), uint64(a.GID), acl})
}

var accessSeed = maphash.MakeSeed()

// giveAttr returns the timeout of attributes that go in a request's reply. It may adjust them.
func (c *copies) giveAttr(r *request, a *vfs.Attr, how giving) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.giveAttrLocked(r, a, how, uptime.Now())
}

func (c *copies) giveAttrLocked(r *request, a *vfs.Attr, how giving, now uptime.Time) time.Duration {
	s := c.slotLocked(a.Inode)
	if s.size != a.Size && s.access != 0 {
		s.resized, s.exact = now, false
	}
	s.size = a.Size
	if access := accessOf(a); access != s.access {
		if s.access != 0 && how != byChange {
			s.doubted = uptime.Now().Add(time.Second)
		}
		s.access, s.oldACL, s.xattrs = access, s.oldACL || s.xattrs || a.HasXattrs, a.HasXattrs
	}
	s.oldACL = s.oldACL && how != byLookup
	if whole := c.open[a.Inode].adjust(r, a); !whole || how == byChange || s.oldACL {
		return 0
	}
	return c.giveLocked(r, gift{subject: subject{inode: a.Inode}, version: a.Version, trusted: c.client.Trust(a, now)}, now)
}

// giveEntry returns the timeouts of a name and of its inode's attributes, which are nil if it is absent.
func (c *copies) giveEntry(r *request, name subject, a *vfs.Attr, how giving) (entry, attr time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, child := r.nowLocked(), new(vfs.Attr)
	if a != nil {
		child, attr = a, c.giveAttrLocked(r, a, how, now)
	}
	withheld := c.dirsEntangled
	if !isDir(child) {
		withheld = max(c.entangled, c.fought[subject{inode: name.inode}])
	}
	if now.Before(max(withheld, c.fought[name])) {
		return 0, attr
	}
	return c.giveLocked(r, gift{subject: name, child: child.Inode, trusted: c.client.TrustName(name.inode, name.name, child.Inode, now)}, now), attr
}

// entangle follows a notice for a name that this mount's own change has held up. Directories' names
// are withheld only if it was one, as that slows every path.
func (c *copies) entangle(dir bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entangled = uptime.Now().Add(foughtFor); dir {
		c.dirsEntangled = c.entangled
	}
}

// gaveACL follows the kernel's asking for an inode's access ACL.
func (c *copies) gaveACL(inode vfs.Inode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.slotLocked(inode).oldACL = false
}

// checkedByKernel reports whether the kernel's checks of permissions were against these attributes.
func (c *copies) checkedByKernel(a *vfs.Attr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slotLocked(a.Inode)
	return s.access == accessOf(a) && s.doubted.Before(uptime.Now())
}

// moving comes before a rename, after which the kernel's copy of one name serves for the
// other. It reports whether there is such a copy.
func (c *copies) moving(from, to subject) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := uptime.Now()
	source := c.knownLocked(from, now)
	if !source.live(now) {
		return false
	}
	k := c.copyLocked(to, now)
	if k.until = max(k.until, source.until); source.unsent > 0 {
		// The kernel can act on a reply before replied has noted its timeout, which is under a term.
		k.until = max(k.until, now.Add(wire.CallbackTerm+slack))
	}
	return true
}

// removed follows this mount's own removal of a name, which the kernel forgets by itself.
func (c *copies) removed(name subject) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fileWrittenLocked(0, uptime.Now())
	if k := c.timed[name]; k != nil { // one that is yet to be written stays
		k.until = 0
	}
}

func isDir(a *vfs.Attr) bool { return a.Mode&syscall.S_IFMT == syscall.S_IFDIR }
