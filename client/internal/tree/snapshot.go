package tree

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Snapshot is a volume as it was at one instant.
type Snapshot struct {
	// ID is never reused, and is higher for a later snapshot.
	ID    uint64
	Name  string
	Taken time.Time
	// Frees is the bytes that no file and no other named snapshot has.
	Frees int64
}

func snapshotOf(s *wire.SnapshotInfo) Snapshot {
	return Snapshot{s.GetId(), string(s.GetName()), s.GetTaken().Value(), s.GetFrees()}
}

func changeSnapshot[Reply any](ctx context.Context, t Tree, op wire.Op[wire.SnapshotRequest, Reply], path, name, newName string) (reply *Reply, err error) {
	err = t.with(ctx, path, func(a vfs.Attr) (err error) {
		if err = t.operator(ctx, a); err == nil {
			reply, err = vfs.Administer(ctx, t.Client, op, &wire.SnapshotRequest{Inode: uint64(a.Inode), Name: []byte(name), NewName: []byte(newName)})
		}
		return err
	})
	return reply, err
}

// CreateSnapshot takes a snapshot of the volume whose top is at path.
func (t Tree) CreateSnapshot(ctx context.Context, path, name string) (Snapshot, error) {
	info, err := changeSnapshot(ctx, t, wire.CreateSnapshot, path, name, "")
	return snapshotOf(info), err
}

// DeleteSnapshot deletes one. Its space returns in the background.
func (t Tree) DeleteSnapshot(ctx context.Context, path, name string) error {
	_, err := changeSnapshot(ctx, t, wire.DeleteSnapshot, path, name, "")
	return err
}

// RenameSnapshot gives one another name.
func (t Tree) RenameSnapshot(ctx context.Context, path, name, newName string) error {
	_, err := changeSnapshot(ctx, t, wire.RenameSnapshot, path, name, newName)
	return err
}

// Snapshots lists, oldest first, the named snapshots of the volume that a path is in.
func (t Tree) Snapshots(ctx context.Context, path string) (all []Snapshot, err error) {
	err = t.with(ctx, path, func(a vfs.Attr) error {
		reply, err := vfs.Ask(ctx, t.Client, wire.ListSnapshots, &wire.SnapshotsRequest{Inode: uint64(a.Inode), Sizes: true})
		for _, s := range reply.GetSnapshots() {
			all = append(all, snapshotOf(s))
		}
		return err
	})
	return all, err
}

// route is a path with no links in it, whose end need not exist.
type route struct {
	names []string
	// dirs has the root, and the directory that each of the first names leads to.
	dirs []vfs.Attr
}

// route follows every link but one that is the last name.
func (t Tree) route(ctx context.Context, path string) (route, error) {
	root, err := t.Client.GetAttr(ctx, vfs.Root)
	if err != nil {
		return route{}, err
	}
	if path == "" {
		return route{}, errs.NotFound
	}
	r := route{dirs: []vfs.Attr{root}}
	for links, names := 0, split(path); len(names) > 0; {
		name := names[0]
		switch names = names[1:]; {
		case name == ".":
			continue
		case name == ".." && !r.exists():
			return r, errs.NotFound
		case name == "..":
			r.cut(len(r.names) - 1)
			continue
		case !r.exists():
			r.names = append(r.names, name)
			continue
		}
		a, err := t.Client.Lookup(ctx, r.dirs[len(r.names)].Inode, name)
		switch {
		case err != nil && errs.KindOf(err) != errs.NotFound:
			return r, err
		case !a.Inode.Live():
			return r, errs.Invalid.Errorf("it is in a snapshot: name the path that it had")
		case IsLink(a) && len(names) > 0:
			if links++; links > maxSymlinks {
				return r, errs.Loop
			}
			if names = append(split(a.Target), names...); strings.HasPrefix(a.Target, "/") {
				r.cut(0)
			}
			continue
		case IsDir(a):
			r.dirs = append(r.dirs, a)
		}
		r.names = append(r.names, name)
	}
	return r, nil
}

// exists reports whether the route leads to a directory.
func (r *route) exists() bool { return len(r.dirs) > len(r.names) }

func (r *route) cut(length int) {
	r.names, r.dirs = r.names[:max(length, 0)], r.dirs[:max(length, 0)+1]
}

// past is a snapshot of a volume on a route.
type past struct {
	*wire.SnapshotInfo
	// top is that volume's directory now, and names lead from there to the route's end.
	top   vfs.Attr
	names []string
	// next is the volume's next snapshot of the same kind, or zero.
	next uint64
}

// pasts lists the snapshots of the volumes on a route: of the innermost first, and newest first.
// The outer ones have the path from before it was in a volume of its own.
func (t Tree) pasts(ctx context.Context, r route, undo bool) (all []past, err error) {
	for i, dir := range slices.Backward(r.dirs) {
		if !dir.Top && i > 0 {
			continue
		}
		reply, err := vfs.Ask(ctx, t.Client, wire.ListSnapshots, &wire.SnapshotsRequest{Inode: uint64(dir.Inode), Undo: undo})
		if err != nil {
			return nil, err
		}
		var next uint64
		for _, s := range slices.Backward(reply.Snapshots) {
			all, next = append(all, past{s, dir, r.names[i:], next}), s.Id
		}
	}
	return all, nil
}

func (t Tree) named(ctx context.Context, r route, name string) (past, error) {
	all, err := t.pasts(ctx, r, false)
	if err != nil {
		return past{}, err
	}
	if i := slices.IndexFunc(all, func(p past) bool { return string(p.Name) == name }); i >= 0 {
		return all[i], nil
	}
	return past{}, errs.NotFound.Errorf("its volume has no snapshot %q: see 'steadfs snapshot list'", name)
}

// trail returns the top and what each of the names led to in a snapshot, or nil if it lacks any.
func (t Tree) trail(ctx context.Context, p past) ([]vfs.Attr, error) {
	a, err := t.Client.GetAttr(ctx, vfs.Inode(p.Root))
	trail := []vfs.Attr{a}
	for i := 0; err == nil && i < len(p.names); i++ {
		a, err = t.Client.Lookup(ctx, a.Inode, p.names[i])
		trail = append(trail, a)
	}
	switch errs.KindOf(err) {
	case "":
		return trail, nil
	case errs.NotFound, errs.NotDir, errs.Stale:
		return nil, nil
	}
	return nil, err
}

// Difference is one change. A directory that was created or removed stands for all that is in it.
type Difference struct {
	// Kind is "modified", "created", "removed" or "renamed".
	Kind string
	// Path is relative to the directory that was asked about, which is ".". It is empty for a
	// file with hard links whose newest name has been removed. NewPath is for a rename.
	Path, NewPath string
	Dir           bool
	Inode         uint64
}

// Diff visits what changed at or below a path between two snapshots, or, if to is empty, since one.
func (t Tree) Diff(ctx context.Context, path, from, to string, visit func(Difference) error) error {
	r, err := t.route(ctx, path)
	if err != nil {
		return err
	}
	older, err := t.named(ctx, r, from)
	if err != nil {
		return err
	}
	var newer past
	if to != "" {
		if newer, err = t.named(ctx, r, to); err != nil {
			return err
		}
	}
	if err := t.operator(ctx, older.top); err != nil {
		return err
	}
	return t.diff(ctx, older, newer.GetId(), visit)
}

func (t Tree) diff(ctx context.Context, from past, to uint64, visit func(Difference) error) error {
	for request := (&wire.DiffRequest{From: from.Id, To: to}); ; {
		page, err := vfs.Ask(ctx, t.Client, wire.Diff, request)
		if err != nil {
			return err
		}
		for _, w := range page.Differences {
			if d, ok := within(strings.Join(from.names, "/"), w); ok {
				if err := visit(d); err != nil {
					return err
				}
			}
		}
		if request.After = page.After; page.After == nil {
			return nil
		}
	}
}

// within is a difference as seen from a path in its volume, if it shows there.
func within(dir string, w *wire.Difference) (Difference, bool) {
	// What happens to the name of a directory above it happens to its own.
	relative := func(path string) (string, bool) {
		if dir == "" || path == "" {
			return path, path != "" || w.Kind == wire.Difference_MODIFIED
		}
		if path == dir || w.Kind != wire.Difference_MODIFIED && strings.HasPrefix(dir, path+"/") {
			return ".", true
		}
		return strings.CutPrefix(path, dir+"/")
	}
	d := Difference{Kind: strings.ToLower(w.Kind.String()), Dir: w.Mode&syscall.S_IFMT == syscall.S_IFDIR, Inode: w.Inode}
	path, in := relative(string(w.Path))
	if d.Path = path; w.Kind != wire.Difference_RENAMED {
		return d, in
	}
	newPath, stays := relative(string(w.NewPath))
	switch {
	case in && stays:
		d.NewPath = newPath
	case in:
		d.Kind = "removed"
	default:
		d.Kind, d.Path = "created", newPath
	}
	return d, in || stays
}
