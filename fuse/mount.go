// Package fuse serves a vfs.Client to the kernel.
package fuse

import (
	"log/slog"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/errs"
)

// Options adjusts a mount. The zero value is the default.
type Options struct {
	// Log gets failures that an errno cannot describe. Nil means slog's default.
	Log *slog.Logger
	// Debug logs every request and reply.
	Debug bool
}

// Server is a mounted filesystem.
type Server struct{}

// Mount returns once the mount answers. The caller closes c after Wait returns.
func Mount(*vfs.Client, string, Options) (*Server, error) {
	return nil, errs.Unsupported.Errorf("the mount is not written yet")
}

// Wait returns when the filesystem has been unmounted.
func (s *Server) Wait() {}

// Unmount fails if the mount is in use.
func (s *Server) Unmount() error { return nil }
