package fuse

import (
	"maps"
	"sync"
	"sync/atomic"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
)

// The stages of a mount.
const (
	serving int32 = iota
	// draining takes only the pages of mappings.
	draining
	// sealed takes nothing more.
	sealed
)

// stopped is what programs get from the kernel too, once the process has ended.
const stopped = gofuse.Status(syscall.ENOTCONN)

// gate stands before every request that can leave a change in a buffer. A
// change is reported as done only if it was buffered before the gate was sealed,
// so one commit after that covers them all, with no waiting for slow requests.
type gate struct {
	*filesystem
	stage atomic.Int32

	mu sync.Mutex
	// mappable has the handles that are open for both reading and writing, as a
	// mapping that can be written to needs.
	mappable map[uint64]vfs.Inode
	// refused has the files of which a mapping's page was not taken.
	refused map[vfs.Inode]error
}

func newGate(fs *filesystem) *gate {
	return &gate{filesystem: fs, mappable: map[uint64]vfs.Inode{}, refused: map[vfs.Inode]error{}}
}

// drain returns the files that may have dirty pages.
func (g *gate) drain() map[vfs.Inode]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stage.Store(draining)
	inodes := map[vfs.Inode]bool{}
	for _, inode := range g.mappable {
		inodes[inode] = true
	}
	return inodes
}

func (g *gate) refusedPages() map[vfs.Inode]error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.refused)
}

// pass lets a change through if the mount is at the given stage or before it.
func (g *gate) pass(until int32, change func() gofuse.Status) gofuse.Status {
	if g.stage.Load() > until {
		return stopped
	}
	status := change()
	if status.Ok() && g.stage.Load() == sealed {
		return stopped
	}
	return status
}

func (g *gate) Write(cancel <-chan struct{}, in *gofuse.WriteIn, data []byte) (n uint32, status gofuse.Status) {
	write := func() (status gofuse.Status) {
		n, status = g.filesystem.Write(cancel, in, data)
		return status
	}
	if in.WriteFlags&gofuse.WRITE_CACHE == 0 {
		status = g.pass(serving, write)
	} else if status = g.pass(draining, write); !status.Ok() && g.stage.Load() != serving {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.refused[vfs.Inode(in.NodeId)] = syscall.Errno(status)
	}
	return n, status
}

// Read fails from the start, so that a store to a mapping whose page has been
// taken gets SIGBUS rather than a new page that nobody would collect.
func (g *gate) Read(cancel <-chan struct{}, in *gofuse.ReadIn, buf []byte) (gofuse.ReadResult, gofuse.Status) {
	if g.stage.Load() != serving {
		return nil, stopped
	}
	return g.filesystem.Read(cancel, in, buf)
}

func (g *gate) SetAttr(cancel <-chan struct{}, in *gofuse.SetAttrIn, out *gofuse.AttrOut) gofuse.Status {
	return g.pass(serving, func() gofuse.Status { return g.filesystem.SetAttr(cancel, in, out) })
}

func (g *gate) Fallocate(cancel <-chan struct{}, in *gofuse.FallocateIn) gofuse.Status {
	return g.pass(serving, func() gofuse.Status { return g.filesystem.Fallocate(cancel, in) })
}

func (g *gate) CopyFileRange(cancel <-chan struct{}, in *gofuse.CopyFileRangeIn) (n uint32, status gofuse.Status) {
	status = g.pass(serving, func() (status gofuse.Status) {
		n, status = g.filesystem.CopyFileRange(cancel, in)
		return status
	})
	return n, status
}

func (g *gate) Open(cancel <-chan struct{}, in *gofuse.OpenIn, out *gofuse.OpenOut) gofuse.Status {
	return g.pass(serving, func() gofuse.Status {
		status := g.filesystem.Open(cancel, in, out)
		return g.opened(status, in.Flags, out.Fh, in.NodeId)
	})
}

func (g *gate) Create(cancel <-chan struct{}, in *gofuse.CreateIn, name string, out *gofuse.CreateOut) gofuse.Status {
	return g.pass(serving, func() gofuse.Status {
		status := g.filesystem.Create(cancel, in, name, out)
		return g.opened(status, in.Flags, out.Fh, out.NodeId)
	})
}

func (g *gate) Tmpfile(cancel <-chan struct{}, in *gofuse.CreateIn, out *gofuse.CreateOut) gofuse.Status {
	return g.Create(cancel, in, "", out)
}

// opened withholds a mappable handle that drain has missed.
func (g *gate) opened(status gofuse.Status, flags uint32, handle, inode uint64) gofuse.Status {
	if !status.Ok() || flags&syscall.O_ACCMODE != syscall.O_RDWR {
		return status
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stage.Load() != serving {
		return stopped
	}
	g.mappable[handle] = vfs.Inode(inode)
	return status
}

// Release keeps handles open during a stop, as they remember failed writes.
func (g *gate) Release(cancel <-chan struct{}, in *gofuse.ReleaseIn) {
	if g.stage.Load() != serving {
		return
	}
	g.mu.Lock()
	delete(g.mappable, in.Fh)
	g.mu.Unlock()
	g.filesystem.Release(cancel, in)
}
