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
	err = t.restore(ctx, t.restorer(options, &done), p, trail, options.To)
	return done, err
}

// restoresAtOnce share the journal's syncs.
const restoresAtOnce = 32

type restorer struct {
	*vfs.Client
	overwrite bool
	// inPlace means that the snapshot's inodes may still be there. With onlyRemoved, one that has
	// merely been renamed is not copied back.
	inPlace, onlyRemoved bool
	// linked has the copy of each file with several names, and lookalikes what may be one from an
	// earlier run. Only the walk uses them.
	linked, lookalikes map[vfs.Inode]vfs.Inode

	mu   sync.Mutex
	done *Restored
}

func (t Tree) restorer(options RestoreOptions, done *Restored) *restorer {
	return &restorer{
		Client: t.Client, overwrite: options.Overwrite, inPlace: options.To == "",
		linked: map[vfs.Inode]vfs.Inode{}, lookalikes: map[vfs.Inode]vfs.Inode{}, done: done,
	}
}

// restore brings back the end of a trail, under the path to or else its own.
func (t Tree) restore(ctx context.Context, r *restorer, p past, trail []vfs.Attr, toPath string) error {
	source := trail[len(trail)-1]
	if toPath != "" {
		to, err := t.locate(ctx, toPath, false)
		if err != nil {
			return err
		}
		if to.name == "" {
			return r.fill(ctx, source, to.attr, false, toPath)
		}
		return r.restore(ctx, source, to.dir.Inode, to.name, toPath)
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
	return source.Original == now.Inode && source.Ctime.Equal(now.Ctime) && source.ContentVersion == now.ContentVersion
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
	case unchanged(source, now):
		return nil
	case !r.overwrite && alike(source, now):
		if source.Links > 1 {
			r.lookalikes[source.Inode] = now.Inode
		}
		return nil
	case r.overwrite && source.Links > 1 && intact(source, now): // its other names lead to it
		return r.copyAttrs(ctx, source, now)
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
	made, err := r.node(ctx, source, dir, name, false)
	if err == nil {
		r.count(func(d *Restored) { d.Dirs++ })
	}
	return made, err
}

// node makes anything but a regular file. A second run passes over a name that exists, so one
// with an ACL or other xattrs gets its name only once it has them.
func (r *restorer) node(ctx context.Context, source vfs.Attr, dir vfs.Inode, name string, replace bool) (made vfs.Attr, err error) {
	give := func(name string) (err error) {
		if made, err = r.Make(ctx, dir, name, nodeOf(source)); err == nil {
			err = r.copyAttrs(ctx, source, made)
		}
		return err
	}
	switch {
	case replace:
		err = r.viaTemporary(ctx, dir, name, vfs.Replace, false, give)
	case source.HasXattrs:
		err = r.viaTemporary(ctx, dir, name, vfs.NoReplace, IsDir(source), give)
	default:
		err = give(name)
	}
	return made, err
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
			one := func() error {
				shown := path.Join(shown, e.Name)
				if r.onlyRemoved && !isNew {
					if followed, err := r.follow(ctx, e.Attr, shown); followed || err != nil {
						return err
					}
				}
				return r.restore(ctx, e.Attr, dir.Inode, e.Name, shown)
			}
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
	twin, err := r.twin(ctx, source)
	if err != nil {
		return err
	}
	if twin != 0 {
		if err := r.link(ctx, twin, dir, name, replace); !errors.Is(err, errs.CrossVolume) {
			return err
		}
	}
	var made vfs.Attr
	if IsFile(source) {
		made, err = r.regular(ctx, source, dir, name, replace)
	} else {
		made, err = r.node(ctx, source, dir, name, replace)
	}
	if source.Links > 1 && err == nil {
		r.linked[source.Inode] = made.Inode
	}
	return err
}

func (r *restorer) link(ctx context.Context, inode, dir vfs.Inode, name string, replace bool) error {
	give := func(name string) error {
		_, err := r.Link(ctx, inode, dir, name)
		return err
	}
	if replace {
		return r.viaTemporary(ctx, dir, name, vfs.Replace, false, give)
	}
	return give(name)
}

// viaTemporary has give make a name, and then renames that in one step.
func (r *restorer) viaTemporary(ctx context.Context, dir vfs.Inode, name string, mode vfs.RenameMode, isDir bool, give func(name string) error) error {
	temporary := ".steadfs-" + rand.Text()
	err := give(temporary)
	if err == nil {
		err = r.Rename(ctx, dir, temporary, dir, name, mode)
	}
	if err != nil {
		cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), swapPatience)
		defer cancel()
		_ = r.Remove(cleaning, dir, temporary, isDir) // it may never have been made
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
