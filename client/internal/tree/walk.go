package tree

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	maxPath     = wire.MaxTarget
	maxSymlinks = 40
)

// place is where a path leads. A path that ends at the root, "." or ".." has an
// attr but no dir or name.
type place struct {
	dir  vfs.Attr
	name string
	attr vfs.Attr
	// slash means that only a directory may be here.
	slash bool
}

// checks is what allowName has looked at.
func (p place) checks() []vfs.Checked {
	if !p.exists() || p.dir.Mode&syscall.S_ISVTX == 0 && !IsDir(p.attr) {
		return []vfs.Checked{{Attr: p.dir}}
	}
	return []vfs.Checked{{Attr: p.dir}, {Attr: p.attr, Dir: p.dir.Inode, Name: p.name}}
}

func (p place) checked(ctx context.Context) context.Context {
	return vfs.WithChecks(ctx, p.checks()...)
}

func (p place) exists() bool { return p.attr.Inode != 0 }

func split(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

// locate walks a path whose last name need not exist. follow says what to do if
// that name is a symbolic link.
func (t Tree) locate(ctx context.Context, path string, follow bool) (place, error) {
	switch {
	case path == "":
		return place{}, errs.NotFound
	case len(path) > maxPath:
		return place{}, errs.NameTooLong
	}
	guide, root, err := t.Client.Guide(ctx)
	if err != nil {
		return place{}, err
	}
	trail, names, slash := []vfs.Attr{root}, split(path), strings.HasSuffix(path, "/")
	for links := 0; len(names) > 0; {
		dir, name, last := trail[len(trail)-1], names[0], len(names) == 1
		names = names[1:]
		if err := t.allowDir(ctx, dir, access.Search); err != nil {
			return place{}, err
		}
		if name == ".." {
			trail = trail[:max(len(trail)-1, 1)]
		}
		if name == "." || name == ".." {
			continue
		}
		attr, err := guide.Lookup(ctx, dir, name)
		switch {
		case last && errors.Is(err, errs.NotFound):
			return place{dir: dir, name: name, slash: slash}, nil
		case err != nil:
			return place{}, err
		case IsLink(attr) && (follow || !last):
			if links++; links > maxSymlinks {
				return place{}, errs.Loop
			}
			if last && t.planted(dir, attr) {
				return place{}, errs.Denied
			}
			if strings.HasPrefix(attr.Target, "/") {
				trail = trail[:1]
			}
			names, slash = append(split(attr.Target), names...), slash || last && strings.HasSuffix(attr.Target, "/")
		case !last:
			trail = append(trail, attr)
		case slash && !IsDir(attr):
			return place{}, errs.NotDir
		default:
			return place{dir, name, attr, slash}, nil
		}
	}
	return place{attr: trail[len(trail)-1]}, nil
}

// planted reports whether a link is a stranger's in a directory such as /tmp.
func (t Tree) planted(dir, link vfs.Attr) bool {
	const shared = syscall.S_ISVTX | syscall.S_IWOTH
	return dir.Mode&shared == shared && link.UID != t.User.UID && link.UID != dir.UID
}

// find walks a path that must exist.
func (t Tree) find(ctx context.Context, path string, follow bool) (place, error) {
	p, err := t.locate(ctx, path, follow)
	if err == nil && !p.exists() {
		err = errs.NotFound
	}
	return p, err
}

// with calls use on what a path leads to, through symbolic links.
func (t Tree) with(ctx context.Context, path string, use func(vfs.Attr) error) error {
	return again(func() error {
		p, err := t.find(ctx, path, true)
		if err != nil {
			return err
		}
		return use(p.attr)
	})
}

// Stat describes what a path leads to.
func (t Tree) Stat(ctx context.Context, path string) (vfs.Attr, error) {
	return t.stat(ctx, path, true)
}

// Lstat is Stat, but describes a symbolic link itself.
func (t Tree) Lstat(ctx context.Context, path string) (vfs.Attr, error) {
	return t.stat(ctx, path, strings.HasSuffix(path, "/"))
}

func (t Tree) stat(ctx context.Context, path string, follow bool) (vfs.Attr, error) {
	var p place
	err := again(func() (err error) {
		p, err = t.find(ctx, path, follow)
		return err
	})
	return p.attr, err
}

// List returns a page of a directory's entries that come after a name, in byte order.
func (t Tree) List(ctx context.Context, dir vfs.Attr, after string) (entries []vfs.Entry, more bool, err error) {
	if err = t.allowDir(ctx, dir, access.Read|access.Search); err == nil {
		entries, more, err = t.Client.List(ctx, dir.Inode, after)
	}
	if errors.Is(err, errs.Stale) {
		return nil, false, nil // it has been removed, so it was empty
	}
	return entries, more, err
}

// Each calls visit for every entry of a directory, keeping one page at a time.
func (t Tree) Each(ctx context.Context, dir vfs.Attr, visit func(vfs.Entry) error) error {
	for after, more := "", true; more; {
		var entries []vfs.Entry
		var err error
		if entries, more, err = t.List(ctx, dir, after); err != nil {
			return err
		}
		for _, e := range entries {
			if err := visit(e); err != nil {
				return err
			}
			after = e.Name
		}
	}
	return nil
}
