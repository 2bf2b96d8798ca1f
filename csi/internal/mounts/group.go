package mounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/errs"
)

const (
	// changesAtOnce share the journal's syncs.
	changesAtOnce = 32
	namesAtOnce   = 1024
	// maxDepth bounds the descriptors of a walk. No path of PATH_MAX is deeper.
	maxDepth = 2048
)

// Share gives a volume's files to a pod's fsGroup, as the kubelet does under OnRootMismatch. The
// top is changed last, so a walk that was cut short is made again, and one that was not never is.
func (t *Table) Share(ctx context.Context, handle, staging string, gid uint32) error {
	if _, err := t.Probe(ctx, handle, staging, endWait); err != nil {
		return err
	}
	w := &walk{ctx: ctx, gid: gid}
	w.files.SetLimit(changesAtOnce)
	staging = canonical(staging)
	top, err := open(unix.AT_FDCWD, staging)
	if err == nil {
		defer top.close()
		if devices, err := mounted(); err != nil || devices[staging] != device(top.Dev) {
			return cmp.Or(err, errs.Unavailable.Errorf("%s has just been unmounted: try again", staging))
		}
		if w.device = top.Dev; w.has(top) {
			return nil
		}
		err = w.below(top, 0)
		err = cmp.Or(w.files.Wait(), err)
	}
	if err == nil {
		err = w.give(top)
	}
	if err != nil {
		return fmt.Errorf("cannot give the volume to group %d: %w", w.gid, err)
	}
	return nil
}

// inode is held by a descriptor. Pods change the tree meanwhile, and a name could come to be a
// link to one of the node's own files.
type inode struct {
	fd int
	unix.Stat_t
}

func open(dir int, name string) (n inode, err error) {
	if n.fd, err = unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return n, err
	}
	if err = unix.Fstat(n.fd, &n.Stat_t); err != nil {
		n.close()
	}
	return n, err
}

func (n inode) close() { _ = unix.Close(n.fd) }

func (n inode) is(kind uint32) bool { return n.Mode&unix.S_IFMT == kind }

func (n inode) path() string { return fmt.Sprint("/proc/self/fd/", n.fd) }

// wanted has the bits that the kubelet would add.
func (n inode) wanted() uint32 {
	if n.is(unix.S_IFDIR) {
		return unix.S_ISGID | 0o770
	}
	return 0o660
}

type walk struct {
	ctx    context.Context
	gid    uint32
	device uint64
	files  errgroup.Group
}

func (w *walk) has(n inode) bool { return n.Gid == w.gid && n.Mode&n.wanted() == n.wanted() }

// unlessGone passes over what a pod has removed meanwhile.
func unlessGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) {
		return nil
	}
	return err
}

func (w *walk) give(n inode) error {
	if w.has(n) {
		return nil
	}
	err := unix.Fchownat(n.fd, "", -1, int(w.gid), unix.AT_EMPTY_PATH)
	if err == nil {
		err = unix.Chmod(n.path(), n.Mode&^unix.S_IFMT|n.wanted())
	}
	return unlessGone(err)
}

func (w *walk) below(dir inode, depth int) error {
	if depth == maxDepth {
		return fmt.Errorf("it has directories over %d deep: remove them", maxDepth)
	}
	listing, err := os.Open(dir.path())
	if err != nil {
		return unlessGone(err)
	}
	defer func() { _ = listing.Close() }()
	for {
		names, err := listing.Readdirnames(namesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err = cmp.Or(err, w.ctx.Err()); err != nil {
			return unlessGone(err)
		}
		for _, name := range names {
			if err := w.visit(dir, name, depth); err != nil {
				return err
			}
		}
	}
}

func (w *walk) visit(dir inode, name string, depth int) error {
	n, err := open(dir.fd, name)
	switch {
	case err != nil:
		return unlessGone(err)
	case n.Dev != w.device || n.is(unix.S_IFLNK):
	case n.is(unix.S_IFDIR):
		if err = w.below(n, depth+1); err == nil {
			err = w.give(n)
		}
	default:
		w.files.Go(func() error {
			defer n.close()
			return w.give(n)
		})
		return nil
	}
	n.close()
	return err
}
