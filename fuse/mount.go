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

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/mountpoint"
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
	// Kernel holds options of mount(8): ro, noexec, sync, suid, dev, noatime and
	// their opposites.
	Kernel []string
	// AllowOther lets other users in. Root's mounts always do.
	AllowOther bool
}

// Server is a mounted filesystem.
type Server struct {
	kernel *gofuse.Server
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
	specials             specials
}

var _ gofuse.RawFileSystem = (*filesystem)(nil)

func (fs *filesystem) String() string { return "steadfs" }

func (fs *filesystem) Init(kernel *gofuse.Server) {
	fs.kernel = kernel
	fs.cached = newKernelCache(kernel)
}

// Mount returns once the mount answers. The caller closes c after Wait returns.
func Mount(c *vfs.Client, path string, options Options) (*Server, error) {
	fs := &filesystem{
		RawFileSystem: gofuse.NewDefaultRawFileSystem(),
		client:        c,
		log:           cmp.Or(options.Log, slog.Default()),
		requests:      newRequests(),
	}
	flags, err := mountpoint.Flags(options.Kernel)
	if err != nil {
		return nil, err
	}
	root := os.Geteuid() == 0
	named := []string{"default_permissions"}
	if !root {
		named = append(named, options.Kernel...) // fusermount3 makes the flags
	}
	kernel, err := gofuse.NewServer(fs, path, &gofuse.MountOptions{
		Name:                 "steadfs",
		FsName:               cmp.Or(options.Source, "steadfs"),
		Options:              named,
		AllowOther:           root || options.AllowOther,
		DirectMountFlags:     flags,
		DirectMountStrict:    root,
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
		return nil, fmt.Errorf("cannot mount %q: %w\nMounting needs access to /dev/fuse and, except for root, the fuse3 package, and user_allow_other in /etc/fuse.conf for allow_other", path, err)
	}
	s := &Server{kernel: kernel, served: make(chan struct{}), counts: &fs.requests.counts}
	go func() {
		defer close(s.served)
		defer fs.cached.close()
		defer fs.requests.watch()()
		kernel.Serve()
	}()
	if err := kernel.WaitMount(); err != nil {
		_ = kernel.Unmount() // the first error says more
		return nil, fmt.Errorf("the mount at %q does not answer: %w", path, err)
	}
	if root {
		fs.raiseReadAhead(path)
	}
	return s, nil
}

// die ends the process: serving on after a panic could be with locks held.
func (fs *filesystem) die(cause any) gofuse.Status {
	fs.log.Error("panic while serving a request", "cause", cause, "stack", string(debug.Stack()))
	os.Exit(2)
	return gofuse.EIO
}

// raiseReadAhead lets the kernel fill a whole request; only root may.
func (fs *filesystem) raiseReadAhead(path string) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat)
	if err == nil {
		setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", stat.Dev_major, stat.Dev_minor)
		err = os.WriteFile(setting, fmt.Append(nil, maxRequest>>10), 0)
	}
	if err != nil {
		fs.log.Info("keeping the kernel's default read-ahead", "error", err)
	}
}

// Wait returns when the filesystem has been unmounted.
func (s *Server) Wait() { <-s.served }

// Unmount fails if the mount is in use.
func (s *Server) Unmount() error { return s.kernel.Unmount() }
