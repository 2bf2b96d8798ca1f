package tree

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// RestoreOptions adjusts a restore. The zero value brings back only what is missing.
type RestoreOptions struct {
	// To is another path to restore to.
	To string
	// Overwrite replaces what has changed. Nothing removes what has been added.
	Overwrite bool
}

// Restored says what a restore did.
type Restored struct {
	// Files counts all but directories.
	Files, Dirs int
	Bytes       int64
	// Kept counts the names that differ from the snapshot and were left, and Example is one of them.
	Kept    int
	Example string
}

// Restore brings back what a path led to in a snapshot, sharing its bytes. Each file appears
// whole or not at all, so one that was cut short can be run again.
func (t Tree) Restore(ctx context.Context, path, snapshot string, options RestoreOptions) (Restored, error) {
	r, err := t.route(ctx, path)
	if err = cmp.Or(err, t.operator(ctx)); err != nil {
		return Restored{}, err
	}
	p, err := t.named(ctx, r, snapshot)
	if err != nil {
		return Restored{}, err
	}
	trail, err := t.trail(ctx, p)
	if err != nil || trail == nil {
		return Restored{}, cmp.Or(err, errs.NotFound.Errorf("it is not in snapshot %q", snapshot))
	}
	var done Restored
	err = t.restore(ctx, p, trail, options, &done)
	return done, err
}

// restoresAtOnce share the journal's syncs.
const restoresAtOnce = 32

type restorer struct {
	*vfs.Client
	overwrite bool
	// linked has the copy of each file with several names. Only the walk uses it.
	linked map[vfs.Inode]vfs.Inode

	mu   sync.Mutex
	done *Restored
}

func (t Tree) restore(ctx context.Context, p past, trail []vfs.Attr, options RestoreOptions, done *Restored) error {
	r := &restorer{Client: t.Client, overwrite: options.Overwrite, linked: map[vfs.Inode]vfs.Inode{}, done: done}
	source := trail[len(trail)-1]
	if options.To != "" {
		to, err := t.locate(ctx, options.To, false)
		if err != nil {
			return err
		}
		if to.name == "" {
			return r.fill(ctx, source, to.attr, false, options.To)
		}
		return r.restore(ctx, source, to.dir.Inode, to.name, options.To)
	}
	if len(p.names) == 0 {
		return r.fill(ctx, source, p.top, false, "")
	}
	dir, last := p.top, len(p.names)-1
	for i, name := range p.names[:last] {
		above, err := r.Lookup(ctx, dir.Inode, name)
		if errors.Is(err, errs.NotFound) {
			above, err = r.mkdir(ctx, trail[i+1], dir.Inode, name)
		}
		if dir = above; err != nil {
			return err
		}
	}
	return r.restore(ctx, source, dir.Inode, p.names[last], p.names[last])
}

func (r *restorer) count(change func(*Restored)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(r.done)
}

// unchanged reports whether a file is the very one that a snapshot has.
func unchanged(source, now vfs.Attr) bool {
	return source.Inode.Thaw(now.Inode.High()) == now.Inode && source.Btime.Equal(now.Btime) && source.Ctime.Equal(now.Ctime) && source.ContentVersion == now.ContentVersion
}

func alike(a, b vfs.Attr) bool {
	return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && a.Size == b.Size && a.Mtime.Equal(b.Mtime)
}

// restore brings one name into line with its source. shown is its path, for people.
func (r *restorer) restore(ctx context.Context, source vfs.Attr, dir vfs.Inode, name, shown string) error {
	now, err := r.Lookup(ctx, dir, name)
	if err != nil && !errors.Is(err, errs.NotFound) {
		return err
	}
	exists := err == nil && !now.Inode.IsGallery()
	switch {
	case !exists:
	case IsDir(source) && IsDir(now):
		return r.fill(ctx, source, now, false, shown)
	case unchanged(source, now), !r.overwrite && alike(source, now):
		return nil
	case !r.overwrite, now.Entries > 0, now.Top:
		r.count(func(d *Restored) { d.Kept, d.Example = d.Kept+1, cmp.Or(d.Example, shown) })
		return nil
	case IsDir(source) || IsDir(now):
		if err := r.Remove(ctx, dir, name, IsDir(now)); err != nil {
			return fmt.Errorf("%s: %w", shown, err)
		}
		exists = false
	}
	if IsDir(source) {
		if now, err = r.mkdir(ctx, source, dir, name); err == nil {
			return r.fill(ctx, source, now, true, shown)
		}
	} else if err = r.file(ctx, source, dir, name, exists); err == nil {
		r.count(func(d *Restored) { d.Files, d.Bytes = d.Files+1, d.Bytes+source.Allocated })
		return nil
	}
	return fmt.Errorf("%s: %w", shown, err)
}

func nodeOf(a vfs.Attr) vfs.Node {
	return vfs.Node{Mode: a.Mode, UID: a.UID, GID: a.GID, Rdev: a.Rdev, Target: a.Target}
}

func (r *restorer) mkdir(ctx context.Context, source vfs.Attr, dir vfs.Inode, name string) (vfs.Attr, error) {
	made, err := r.Make(ctx, dir, name, nodeOf(source))
	if err != nil {
		return made, err
	}
	r.count(func(d *Restored) { d.Dirs++ })
	return made, r.copyAttrs(ctx, source, made)
}

// fill restores all that is in a directory.
func (r *restorer) fill(ctx context.Context, source, dir vfs.Attr, isNew bool, shown string) error {
	if !IsDir(source) {
		return errs.IsDir
	}
	files, failed := errgroup.WithContext(ctx)
	files.SetLimit(restoresAtOnce)
	var err error
	for after, more := "", true; more && err == nil; {
		var entries []vfs.Entry
		entries, more, err = r.List(ctx, source.Inode, after)
		for i := 0; i < len(entries) && err == nil; i++ {
			e := entries[i]
			one := func() error { return r.restore(ctx, e.Attr, dir.Inode, e.Name, path.Join(shown, e.Name)) }
			if after = e.Name; IsDir(e.Attr) || e.Attr.Links > 1 {
				err = one()
			} else {
				files.Go(one)
				err = failed.Err()
			}
		}
	}
	if err = cmp.Or(files.Wait(), err); err != nil || !isNew && !r.overwrite {
		return err
	}
	if dir, err = r.GetAttr(ctx, dir.Inode); err != nil || unchanged(source, dir) {
		return err
	}
	return r.copyAttrs(ctx, source, dir)
}

// file makes anything but a directory. It gets its name only once it is whole.
func (r *restorer) file(ctx context.Context, source vfs.Attr, dir vfs.Inode, name string, replace bool) error {
	if source.Links > 1 && r.linked[source.Inode] != 0 {
		if err := r.link(ctx, r.linked[source.Inode], dir, name, replace); !errors.Is(err, errs.CrossVolume) {
			return err
		}
	}
	var made vfs.Attr
	var err error
	if IsFile(source) {
		made, err = r.regular(ctx, source, dir, name, replace)
	} else {
		err = r.viaTemporary(ctx, dir, name, replace, func(name string) (err error) {
			if made, err = r.Make(ctx, dir, name, nodeOf(source)); err == nil {
				err = r.copyAttrs(ctx, source, made)
			}
			return err
		})
	}
	if source.Links > 1 && err == nil {
		r.linked[source.Inode] = made.Inode
	}
	return err
}

func (r *restorer) link(ctx context.Context, inode, dir vfs.Inode, name string, replace bool) error {
	return r.viaTemporary(ctx, dir, name, replace, func(name string) error {
		_, err := r.Link(ctx, inode, dir, name)
		return err
	})
}

// viaTemporary has give make a name, which replaces another in one step if it must.
func (r *restorer) viaTemporary(ctx context.Context, dir vfs.Inode, name string, replace bool, give func(name string) error) error {
	if !replace {
		return give(name)
	}
	temporary := ".steadfs-" + rand.Text()
	err := give(temporary)
	if err == nil {
		err = r.Rename(ctx, dir, temporary, dir, name, vfs.Replace)
	}
	if err != nil {
		cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), swapPatience)
		defer cancel()
		_ = r.Remove(cleaning, dir, temporary, false) // it may never have been made
	}
	return err
}

func (r *restorer) regular(ctx context.Context, source vfs.Attr, dir vfs.Inode, name string, replace bool) (vfs.Attr, error) {
	from, err := r.Open(ctx, source.Inode, vfs.OpenOptions{})
	if err != nil {
		return vfs.Attr{}, err
	}
	defer from.Release()
	to, err := r.Create(ctx, dir, "", nodeOf(source), true)
	if err != nil {
		return vfs.Attr{}, err
	}
	defer to.Release()
	for at, n := int64(0), int64(0); at < source.Size && err == nil; at += n {
		if n, err = to.Clone(ctx, at, from, at, source.Size-at); n == 0 && err == nil {
			n, err = copyStaged(ctx, to, from, at)
		}
	}
	if err == nil {
		err = r.copyAttrs(ctx, source, to.Attr())
	}
	if err = cmp.Or(err, to.Sync(ctx)); err != nil {
		return vfs.Attr{}, err
	}
	return to.Attr(), r.link(ctx, to.Attr().Inode, dir, name, replace)
}

// copyStaged is for bytes that were in the NameNode on their way to a block, which cannot be shared.
func copyStaged(ctx context.Context, to, from *vfs.Handle, at int64) (int64, error) {
	buffer := make([]byte, wire.MaxInline)
	n, err := from.Read(ctx, buffer, at)
	if err != nil || n == 0 {
		return 0, cmp.Or(err, errs.Internal.Errorf("the snapshot's file ends early, at %d", at))
	}
	return int64(n), to.Write(ctx, buffer[:n], at)
}

// copyAttrs also takes away what a new inode has inherited.
func (r *restorer) copyAttrs(ctx context.Context, source, to vfs.Attr) error {
	wanted, err := r.Xattrs(ctx, source.Inode)
	if err != nil {
		return err
	}
	var has []vfs.Xattr
	if to.HasXattrs {
		has, err = r.Xattrs(ctx, to.Inode)
	}
	for _, x := range has {
		if err == nil && !slices.ContainsFunc(wanted, func(w vfs.Xattr) bool { return w.Name == x.Name }) {
			err = r.RemoveXattr(ctx, to.Inode, x.Name)
		}
	}
	for _, x := range wanted {
		if err == nil && !slices.ContainsFunc(has, func(h vfs.Xattr) bool { return h.Name == x.Name && bytes.Equal(h.Value, x.Value) }) {
			err = r.SetXattr(ctx, to.Inode, x.Name, x.Value, vfs.XattrOptions{})
		}
	}
	if err == nil {
		_, err = r.SetAttr(ctx, to.Inode, vfs.Change{Mode: &source.Mode, UID: &source.UID, GID: &source.GID, Atime: &source.Atime, Mtime: &source.Mtime})
	}
	return err
}
