// Package fuse serves a vfs.Client to the kernel: requests become calls, and
// errors become errnos. Node ids are inode numbers.
//
// The kernel checks permissions, and caches names, attributes and pages. It has
// no write-back cache, which would hide other mounts' sizes from it. The process
// that serves a mount must never use it.
package fuse

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync/atomic"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

const (
	maxRequest = 1 << 20
	// maxBackground is shared by read-ahead and releases.
	maxBackground = 128
)

// Options adjusts a mount. The zero value is the default.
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
}

// Server is a mounted filesystem.
type Server struct {
	kernel *gofuse.Server
	gate   *gate
	mount  mountpoint.Mount
	served chan struct{}
	counts *counts
}

// filesystem answers the kernel's requests.
type filesystem struct {
	gofuse.RawFileSystem // answers ENOSYS
	client               *vfs.Client
	log                  *slog.Logger
	kernel               *gofuse.Server
	requests             *requests
	cached               *kernelCache
	files                handles[*openFile]
	dirs                 handles[*vfs.Dir]
	retries              retries
	device               atomic.Uint64 // the mount's st_dev
	specials             specials
}

var _ gofuse.RawFileSystem = (*filesystem)(nil)

func (fs *filesystem) String() string { return "steadfs" }

func (fs *filesystem) Init(kernel *gofuse.Server) {
	fs.kernel = kernel
	fs.cached = newKernelCache(kernel)
}

// Mount returns once the mount answers. The caller calls Stop, or closes c after
// Wait returns.
func Mount(c *vfs.Client, path string, options Options) (*Server, error) {
	fs := &filesystem{
		RawFileSystem: gofuse.NewDefaultRawFileSystem(),
		client:        c,
		log:           cmp.Or(options.Log, slog.Default()),
		requests:      newRequests(),
	}
	s := &Server{gate: newGate(fs), served: make(chan struct{}), counts: &fs.requests.counts}
	err := s.attach(path, options, &gofuse.MountOptions{
		Name:                 "steadfs",
		FsName:               cmp.Or(options.Source, "steadfs"),
		MaxWrite:             maxRequest,
		MaxBackground:        maxBackground,
		EnableLocks:          true,
		EnableAcl:            true,
		EnableSymlinkCaching: true,
		// Splicing serves only replies that come from a descriptor.
		DisableSplice: true,
		// The NameNode applies the umask, unless there is a default ACL.
		ExtraCapabilities: gofuse.CAP_DONT_MASK |
			// The truncation shares a commit with the writes that follow.
			gofuse.CAP_ATOMIC_O_TRUNC |
			// Otherwise every write first asks for an xattr.
			gofuse.CAP_HANDLE_KILLPRIV_V2 |
			// Handles opened with O_APPEND use direct I/O.
			gofuse.CAP_DIRECT_IO_ALLOW_MMAP,
		DisabledCapabilities: gofuse.CAP_PASSTHROUGH,
		Debug:                options.Debug,
		Logger:               slog.NewLogLogger(fs.log.Handler(), slog.LevelInfo),
		PanicHandler:         fs.die,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot mount %q: %w", path, err)
	}
	fs.device.Store(s.mount.Device())
	go func() {
		defer close(s.served)
		defer fs.cached.close()
		defer fs.requests.watch()()
		s.kernel.Serve()
	}()
	if err := s.kernel.WaitMount(); err != nil {
		_ = s.mount.Detach(s.exists) // the first error says more
		return nil, fmt.Errorf("the mount at %q does not answer: %w", path, err)
	}
	if os.Geteuid() == 0 {
		fs.raiseReadAhead(s.mount.Device())
	}
	return s, nil
}

// attach mounts: root by itself, and anyone else through fusermount3.
func (s *Server) attach(path string, options Options, settings *gofuse.MountOptions) (err error) {
	if os.Geteuid() == 0 {
		var fd int
		if fd, s.mount, err = options.Namespace.Attach(settings.FsName, path, maxRequest, options.Kernel); err == nil {
			s.kernel, err = gofuse.NewServer(s.gate, fmt.Sprintf("/dev/fd/%d", fd), settings)
		}
		return err
	}
	if settings.Options, err = mountpoint.UserOptions(options.Kernel); err != nil {
		return err
	}
	settings.AllowOther = options.AllowOther
	if s.kernel, err = gofuse.NewServer(s.gate, path, settings); err != nil {
		return fmt.Errorf("%w\nAn ordinary user needs the fuse3 package, options that its fusermount3 knows, and user_allow_other in /etc/fuse.conf for allow_other", err)
	}
	s.mount, err = mountpoint.At(path)
	return err
}

// die ends the process: serving on after a panic could be with locks held.
func (fs *filesystem) die(cause any) gofuse.Status {
	fs.log.Error("panic while serving a request", "cause", cause, "stack", string(debug.Stack()))
	os.Exit(2)
	return gofuse.EIO
}

// raiseReadAhead lets the kernel fill a whole request; only root may.
func (fs *filesystem) raiseReadAhead(device uint64) {
	setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", unix.Major(device), unix.Minor(device))
	if err := os.WriteFile(setting, fmt.Append(nil, maxRequest>>10), 0); err != nil {
		fs.log.Info("keeping the kernel's default read-ahead", "error", err)
	}
}

// Wait returns when the filesystem has been unmounted.
func (s *Server) Wait() { <-s.served }
