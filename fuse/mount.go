// Package fuse serves a vfs.Client to the kernel: requests become calls, and
// errors become errnos. Node ids are inode numbers, but for the top of the mount.
//
// The kernel checks permissions, unless all callers act as one user (everyone.go). It caches names, attributes and pages. It has
// no write-back cache, which would hide other mounts' sizes from it. copies.go tracks
// what it was given, and recall.go takes that back before another client's change can be
// seen. The process that serves a mount must never use it.
//
// Another process can take a mount over, when asked or after a crash: see succession.go.
//
// The order of locks is a vfs file's, then one of the mutexes here, then the client cache's.
package fuse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

const (
	// maxBackground is shared by read-ahead and releases.
	maxBackground = 128
)

// Options adjusts a mount.
type Options struct {
	// Log gets failures that an errno cannot describe. Nil means slog's default.
	Log *slog.Logger
	// Debug logs every request and reply.
	Debug bool
	// Source is what the mount table shows as mounted; "steadfs" if empty.
	Source string
	// Kernel holds the options that mountpoint.IsKernelOption knows.
	Kernel []string
	// Namespace is where to mount. Only root may name another than its own.
	Namespace mountpoint.Namespace
	// AllowOther lets other users in. Root's mounts always do.
	AllowOther bool
	// CacheTime is the most that the kernel keeps a name or attributes without asking. With
	// zero it asks every time, and is answered from memory.
	CacheTime time.Duration
	// Succession is nil for a mount that ends with its process.
	Succession *Succession
}

// Server is a mounted filesystem.
type Server struct {
	gate   *gate
	served chan struct{}
	counts *counts
	// connection is nil unless this process made the mount, for a succession.
	connection *os.File
}

// filesystem answers the kernel's requests.
type filesystem struct {
	gofuse.RawFileSystem // answers ENOSYS
	client               *vfs.Client
	top                  vfs.Top
	log                  *slog.Logger
	mount                mountpoint.Mount
	device               *device.Device
	requests             *requests
	copies               *copies
	files                handles[*openFile]
	dirs                 handles[*vfs.Dir]
	retries              retries
	specials             specials
	moves                moves
	succession           Succession
	// dweller is the last process that was found with a working directory in the mount.
	dweller atomic.Uint32

	// life ends with the connection.
	life context.Context
	end  context.CancelFunc
	// spawning keeps work from being added to running once life has ended.
	spawning sync.Mutex
	running  sync.WaitGroup
}

var _ gofuse.RawFileSystem = (*filesystem)(nil)

func (fs *filesystem) String() string { return "steadfs" }

// Mount returns once the mount answers. The caller calls Stop, or closes c after
// Wait returns.
func Mount(c *vfs.Client, path string, options Options) (*Server, error) {
	s, parts := newServer(c, options)
	fs := s.gate.filesystem
	var err error
	if parts.FD, err = fs.attach(path, options); err != nil {
		fs.end()
		return nil, fmt.Errorf("cannot mount %q: %w", path, err)
	}
	if parts.Mount = fs.mount; options.Succession != nil {
		if s.connection, err = duplicate(parts.FD); err != nil {
			return nil, errors.Join(err, unix.Close(parts.FD))
		}
	}
	fs.device = device.New(parts, s.gate, fs.protocol(options))
	if s.start(); !fs.device.AwaitInit() {
		return nil, errors.Join(fmt.Errorf("the kernel has refused the mount at %q: see dmesg", path), fs.mount.Detach(s.exists))
	}
	if fs.makeUpForSync(); os.Geteuid() == 0 {
		fs.raiseReadAhead()
	}
	return s, nil
}

// newServer returns one that lacks its mount and its device, and the other parts of that.
func newServer(c *vfs.Client, options Options) (*Server, device.Parts) {
	fs := &filesystem{
		RawFileSystem: gofuse.NewDefaultRawFileSystem(),
		client:        c,
		top:           c.Top(),
		log:           cmp.Or(options.Log, slog.Default()),
		requests:      newRequests(),
		moves:         moves{underWay: map[vfs.Inode]*move{}},
		succession:    *cmp.Or(options.Succession, new(Succession)),
	}
	fs.life, fs.end = context.WithCancel(context.Background())
	fs.copies = newCopies(c, options.CacheTime, fs.dropLate)
	parts := device.Parts{Top: fs.top.Inode, Stash: fs.succession.Stash, Abandoned: fs.succession.Abandoned, Ended: fs.endLife, Replied: func(request uint64) {
		fs.copies.replied(request)
		c.Answered(request)
	}}
	return &Server{gate: newGate(fs), served: make(chan struct{}), counts: &fs.requests.counts}, parts
}

func (s *Server) start() {
	fs := s.gate.filesystem
	fs.client.SetKernel(kernel{fs})
	go func() {
		defer close(s.served)
		defer fs.running.Wait()
		defer fs.requests.watch()()
		fs.device.Serve()
	}()
}

func (fs *filesystem) protocol(options Options) *gofuse.MountOptions {
	return &gofuse.MountOptions{
		MaxWrite:             device.MaxRequest,
		MaxBackground:        maxBackground,
		EnableLocks:          true,
		EnableAcl:            fs.top.Everyone == nil, // it has the kernel check permissions
		EnableSymlinkCaching: true,
		// The NameNode applies the umask, unless there is a default ACL.
		ExtraCapabilities: gofuse.CAP_DONT_MASK |
			// The truncation shares a commit with the writes that follow.
			gofuse.CAP_ATOMIC_O_TRUNC |
			// Otherwise every write first asks for an xattr.
			gofuse.CAP_HANDLE_KILLPRIV_V2 |
			// File handles outlast the kernel's cache, as an NFS server needs.
			gofuse.CAP_EXPORT_SUPPORT |
			// Handles opened with O_APPEND use direct I/O.
			gofuse.CAP_DIRECT_IO_ALLOW_MMAP |
			device.CapSyncFS,
		DisabledCapabilities: gofuse.CAP_PASSTHROUGH,
		Debug:                options.Debug,
		Logger:               slog.NewLogLogger(fs.log.Handler(), slog.LevelInfo),
		PanicHandler:         fs.die,
	}
}

// attach mounts: root by itself, and anyone else through fusermount3.
func (fs *filesystem) attach(path string, options Options) (fd int, err error) {
	if fs.top.Everyone != nil {
		options.Kernel = append(slices.Clone(options.Kernel), mountpoint.ServerChecks)
	}
	if source := cmp.Or(options.Source, "steadfs"); os.Geteuid() == 0 {
		fd, fs.mount, err = options.Namespace.Attach(source, path, device.MaxRequest, options.Kernel)
	} else {
		fd, fs.mount, err = mountpoint.AttachAsUser(source, path, device.MaxRequest, options.Kernel, options.AllowOther)
	}
	return fd, err
}

// background runs work that ends with the connection.
func (fs *filesystem) background(work func()) {
	fs.spawning.Lock()
	defer fs.spawning.Unlock()
	if fs.life.Err() == nil {
		fs.running.Go(work)
	} else {
		go work()
	}
}

func (fs *filesystem) endLife() {
	fs.spawning.Lock()
	defer fs.spawning.Unlock()
	fs.end()
}

// die ends the process: serving on after a panic could be with locks held.
func (fs *filesystem) die(cause any) gofuse.Status {
	fs.log.Error("panic while serving a request", "cause", cause, "stack", string(debug.Stack()))
	os.Exit(2)
	return gofuse.EIO
}

// raiseReadAhead lets the kernel fill a whole request; only root may.
func (fs *filesystem) raiseReadAhead() {
	name := fmt.Sprintf("%d:%d", unix.Major(fs.mount.Device()), unix.Minor(fs.mount.Device()))
	if fs.mount.HearsSync() {
		name += "-fuseblk"
	}
	if err := os.WriteFile("/sys/class/bdi/"+name+"/read_ahead_kb", fmt.Append(nil, device.MaxRequest>>10), 0); err != nil {
		fs.log.Info("keeping the kernel's default read-ahead", "error", err)
	}
}

// Wait returns when the filesystem has been unmounted.
func (s *Server) Wait() { <-s.served }
