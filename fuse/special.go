package fuse

import (
	"sync"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
)

// specials keeps FIFOs and devices for as long as the kernel knows them, which
// also bounds it. The kernel opens them without telling us, and fstat must
// still work once they have been removed.
type specials struct {
	mu   sync.Mutex
	kept map[vfs.Inode]*special
}

type special struct {
	lookups uint64
	release func()
}

// sent counts an entry that is on its way to the kernel.
func (ss *specials) sent(c *vfs.Client, attr *vfs.Attr) {
	if kind := attr.Mode & syscall.S_IFMT; kind != syscall.S_IFIFO && kind != syscall.S_IFCHR && kind != syscall.S_IFBLK {
		return
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.kept == nil {
		ss.kept = map[vfs.Inode]*special{}
	}
	if ss.kept[attr.Inode] == nil {
		ss.kept[attr.Inode] = &special{release: c.Keep(attr.Inode)}
	}
	ss.kept[attr.Inode].lookups++
}

func (fs *filesystem) Forget(node, lookups uint64) {
	ss := &fs.specials
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s := ss.kept[vfs.Inode(node)]; s != nil {
		if s.lookups -= min(lookups, s.lookups); s.lookups == 0 {
			s.release()
			delete(ss.kept, vfs.Inode(node))
		}
	}
}

// inherit takes one that an earlier process kept. The kernel forgets all its lookups at once.
func (ss *specials) inherit(inode vfs.Inode, release func()) {
	if ss.kept == nil {
		ss.kept = map[vfs.Inode]*special{}
	}
	ss.kept[inode] = &special{lookups: 1, release: release}
}
