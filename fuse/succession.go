package fuse

import (
	"context"
	"math"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/stash"
)

// FirstKind is the first kind of record in the stash that is left for this package's user.
const FirstKind stash.Kind = 128

// Succession lets a mount outlive its process. Package holder has the processes.
type Succession struct {
	// Stash is the client's too.
	Stash *stash.Stash
	// Abandoned reads as ended once no process is left that could serve the mount.
	Abandoned *os.File
	// Secret must be shown by whoever asks for a takeover.
	Secret string
	// Replace starts a program to serve the mount, and returns once that is ready or ctx ends.
	// If it succeeds, it has the process yield and exit.
	Replace func(ctx context.Context, program *os.File) error
}

func duplicate(fd int) (*os.File, error) {
	twin, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(twin), "/dev/fuse"), nil
}

// Connection is what Inherit needs of a mount that this process has made. The mount hangs,
// rather than fails, for as long as it is open and nobody serves it.
func (s *Server) Connection() *os.File { return s.connection }

// Yield stops serving, wherever each request has come to. The process must then exit.
func (s *Server) Yield() { s.gate.device.Yield() }

// Heir is a mount whose last process has ended.
type Heir struct {
	legacy       *device.Legacy
	stopRefusing func()
}

// Inherit comes before the client is connected. Calls wait until Serve, or with a timeout
// fail once that has passed.
func Inherit(connection *os.File, s *stash.Stash, timeout time.Duration) (*Heir, error) {
	fd, err := unix.FcntlInt(connection.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	legacy, err := device.Inherit(fd, s)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var refusing sync.WaitGroup
	refusing.Go(func() {
		if timeout > 0 && pace.Sleep(ctx, timeout) {
			legacy.Refuse(ctx)
		}
	})
	return &Heir{legacy, func() {
		cancel()
		refusing.Wait()
	}}, nil
}

// Broken says why the mount cannot be served, or returns nil. Its writes can still be committed.
func (h *Heir) Broken() error { return h.legacy.Broken }

// Serve is Mount for a client that has gone on with the last process's session.
func (h *Heir) Serve(c *vfs.Client, options Options) (_ *Server, err error) {
	h.stopRefusing()
	s, parts := newServer(c, options)
	fs := s.gate.filesystem
	fs.mount, fs.copies.inherited = h.legacy.Mount, true
	if fs.device, err = h.legacy.Resume(parts, s.gate, fs.protocol(options)); err != nil {
		fs.end()
		return nil, err
	}
	for _, open := range c.TakeInherited() {
		s.gate.inherit(open)
	}
	fs.inheritEnds()
	fs.makeUpForSync()
	s.start()
	kernel{fs}.Reset() // the last process may have heard of a change, and not yet dropped the pages
	return s, nil
}

// inherit assumes the worst of what the kernel has of an open file.
func (g *gate) inherit(open vfs.Inherited) {
	switch {
	case open.Dir != nil:
		g.addDir(open.Number, open.Inode, open.Dir)
	case open.Handle != nil:
		attr := open.Handle.Attr()
		attr.ForeignVersion = 0
		f, _ := g.addFile(open.Number, open.Handle, &attr, uint32(open.Flags), time.Time{})
		if f.places.Store(open.Flags&placesFlag != 0); f.mapper {
			g.mappable[open.Number] = open.Inode
		}
		g.copies.withOpen(open.Inode, func(o *openInode) {
			o.pagedUntil, o.writeLocked = math.MaxInt64, true
			o.end.most = math.MaxInt64
			o.end.setLeast(0)
		})
	default:
		g.specials.inherit(open.Inode, open.Release)
	}
}
