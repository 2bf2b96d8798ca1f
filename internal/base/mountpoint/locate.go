package mountpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Place is where a local path leads in a SteadFS mount.
type Place struct {
	// Mount is the mount point, which may be a bind mount's.
	Mount string
	// Path starts at the directory that was mounted, and so does Anchor.
	Path string
	// Source is the cluster's name.
	Source   string
	ReadOnly bool
	// Twins are all the mount points of the same mounted filesystem.
	Twins []string

	// Entrance is the start of the local path, up to its first name in a mount.
	Entrance string
	// Anchor is the working directory or the top of the mount, whichever the
	// path is counted from. Another client may have moved it, which the kernel
	// would not know, so check that Anchor still has the number AnchorInode.
	Anchor      string
	AnchorInode uint64
}

// locator is one walk.
type locator struct {
	table    []*mountinfo.Info
	readlink func(Place) (string, error)
	// entered is how many of the path's own names it took to reach a mount.
	entered int
}

// Locate walks a local path as the kernel would, without entering a SteadFS
// mount: there it asks readlink, whose errors are those of readlink(2). follow
// says what to do if the last name is a link. The place need not exist, and is
// nil for a path that has nothing to do with a mount.
func Locate(given string, follow bool, readlink func(Place) (string, error)) (*Place, error) {
	l := &locator{table: Namespace{}.table(), readlink: readlink}
	start := "/"
	if !filepath.IsAbs(given) {
		var err error
		// It may be in a mount that has been detached. os.Getwd would stat it.
		if start, err = unix.Getwd(); err != nil {
			return nil, fmt.Errorf("%s is relative to a directory that has been moved, removed or unmounted", given)
		}
	}
	if given == "" || !slices.ContainsFunc(l.table, func(m *mountinfo.Info) bool { return IsSteadFS(m.FSType) }) {
		return nil, nil
	}
	names, from := components(given), l.place(start)
	if from != nil {
		l.entered = 1
	}
	end, err := l.walk(start, names, follow)
	if l.entered == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p := l.place(end)
	if p == nil {
		return nil, fmt.Errorf("%s leads through a mount and out of it, to %s", given, end)
	}
	p.Entrance = strings.Join(names[:min(l.entered, len(names))], "/")
	anchor := p.Mount
	if p.Anchor = l.place(p.Mount).Path; from != nil && from.Mount == p.Mount {
		anchor, p.Anchor = "", from.Path
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, anchor, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat); err != nil {
		return nil, fmt.Errorf("%s is in the mount at %s: %w", given, p.Mount, err)
	}
	p.AnchorInode = stat.Ino
	return p, nil
}

func components(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

// walk returns a path with no links in it, but for the last name unless follow.
func (l *locator) walk(at string, names []string, follow bool) (string, error) {
	own, left, missing := len(names), len(names), false
	for links := 0; len(names) > 0; {
		name := names[0]
		names = names[1:]
		if left = min(left, len(names)); name == ".." && missing {
			return "", &os.PathError{Op: "walk", Path: at, Err: unix.ENOENT}
		}
		next := filepath.Join(at, name)
		p := l.place(next)
		if p != nil && l.entered == 0 {
			l.entered = own - left
		}
		target, err := "", error(unix.EINVAL)
		switch {
		case missing || name == "." || name == ".." || len(names) == 0 && !follow:
		case p != nil:
			target, err = l.readlink(*p)
		default:
			target, err = os.Readlink(next)
		}
		if missing = missing || errors.Is(err, unix.ENOENT); missing || errors.Is(err, unix.EINVAL) {
			at = next
			continue
		} else if err != nil {
			return "", err
		}
		if links++; links > maxSymlinks {
			return "", &os.PathError{Op: "walk", Path: next, Err: unix.ELOOP}
		}
		if names = append(components(target), names...); filepath.IsAbs(target) {
			at = "/"
		}
	}
	return at, nil
}

// place is nil unless a path with no links in it is in a SteadFS mount.
func (l *locator) place(path string) *Place {
	var in *mountinfo.Info
	for _, m := range l.table {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/") && (in == nil || len(m.Mountpoint) >= len(in.Mountpoint)) {
			in = m
		}
	}
	if in == nil || !IsSteadFS(in.FSType) {
		return nil
	}
	if top, err := (Namespace{}).at(in.Mountpoint); err != nil || top.device != device(in) {
		return nil // a mount further up hides it
	}
	p := &Place{
		Mount: in.Mountpoint, Path: filepath.Join(in.Root, path[len(in.Mountpoint):]), Source: clusterOf(in.Source),
		ReadOnly: slices.Contains(strings.Split(in.Options+","+in.VFSOptions, ","), "ro"),
	}
	for _, m := range l.table {
		if device(m) == device(in) {
			p.Twins = append(p.Twins, m.Mountpoint)
		}
	}
	return p
}

// clusterOf takes the directory off a mount's source, which is CLUSTER or CLUSTER:/PATH.
func clusterOf(source string) string {
	cluster, _, _ := strings.Cut(source, ":")
	return cluster
}
