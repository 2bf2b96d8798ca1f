package tree

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Version is what a path led to in an undo snapshot.
type Version struct {
	// At is the time of the newest snapshot that has it.
	At    time.Time
	Dir   bool
	Size  int64
	Mtime time.Time
}

// UndoOptions adjusts Undo.
type UndoOptions struct {
	// At, unless zero, picks the newest snapshot taken no later than that second.
	At time.Time
	RestoreOptions
}

// Undone says what Undo did, and when the newest snapshot that it used was taken.
type Undone struct {
	Restored
	At time.Time
}

// undoable lists, newest first, the undo snapshots that may have a path.
func (t Tree) undoable(ctx context.Context, path string) (route, []past, error) {
	r, err := t.route(ctx, path)
	if err = cmp.Or(err, t.operator(ctx)); err != nil {
		return r, nil, err
	}
	all, err := t.pasts(ctx, r, true)
	slices.SortFunc(all, func(a, b past) int { return cmp.Compare(b.Id, a.Id) })
	return r, all, err
}

// Versions lists, newest first, the distinct files that a path led to; for a directory, every snapshot that has it.
func (t Tree) Versions(ctx context.Context, path string) (versions []Version, err error) {
	_, all, err := t.undoable(ctx, path)
	var last vfs.Attr
	for i := 0; i < len(all) && err == nil; i++ {
		var trail []vfs.Attr
		if trail, err = t.trail(ctx, all[i]); trail == nil {
			continue
		}
		a := trail[len(trail)-1]
		if IsDir(a) || a.ContentVersion != last.ContentVersion || !alike(a, last) {
			versions = append(versions, Version{all[i].Taken.Value(), IsDir(a), a.Size, a.Mtime})
		}
		last = a
	}
	return versions, err
}

var errFound = errors.New("found")

// Undo brings back a path that has been removed, or what was last removed from a directory.
func (t Tree) Undo(ctx context.Context, path string, options UndoOptions) (done Undone, err error) {
	r, all, err := t.undoable(ctx, path)
	if err != nil {
		return done, err
	}
	latest := options.At.IsZero()
	search := latest && options.RestoreOptions == (RestoreOptions{})
	if _, err := t.Lstat(ctx, path); err == nil && !r.exists() && search {
		return done, errs.Exists.Errorf("it has not been removed: see its earlier versions with --list, and restore one with --at")
	}
	for i, p := range all {
		if !latest && p.Taken.Seconds > options.At.Unix() {
			continue
		}
		trail, err := t.trail(ctx, p)
		wanted := trail != nil
		if wanted && search && r.exists() {
			wanted, err = t.lostSince(ctx, r, p)
		}
		if err != nil {
			return done, err
		}
		if !wanted && !latest && len(p.names) == shortest(all[i:]) {
			break // it did not exist then
		}
		if !wanted {
			continue
		}
		done.At = p.Taken.Value()
		restorer := t.restorer(options.RestoreOptions, &done.Restored)
		restorer.onlyRemoved = search
		if err = t.restore(ctx, restorer, p, trail, options.To); err == nil && latest && IsDir(trail[len(trail)-1]) {
			err = t.complete(ctx, p, all[i+1:], options.To, &done.Restored)
		}
		if err != nil || done.Files+done.Dirs > 0 || !search {
			return done, err
		}
		done = Undone{}
	}
	if !latest {
		return done, errs.NotFound.Errorf("no undo snapshot has it at that time: see --list")
	}
	return done, errs.NotFound.Errorf("undo has nothing to bring back there: it keeps what had existed for five minutes, for as long as 'steadfs volume list' says")
}

// shortest is the length of the path within the innermost volume that has any of the snapshots.
func shortest(all []past) int {
	return len(slices.MinFunc(all, func(a, b past) int { return len(a.names) - len(b.names) }).names)
}

// lostSince reports whether something that is still missing from a directory was removed
// between a snapshot and the next.
func (t Tree) lostSince(ctx context.Context, r route, p past) (bool, error) {
	err := t.diff(ctx, p, p.next, func(d Difference) error {
		if d.Kind != "removed" {
			return nil
		}
		if _, err := t.Lstat(ctx, path.Join("/", strings.Join(r.names, "/"), d.Path)); errors.Is(err, errs.NotFound) || d.Dir {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// complete adds from older snapshots what one lacks because it was taken in the middle of a long removal.
func (t Tree) complete(ctx context.Context, p past, older []past, to string, done *Restored) error {
	kept := *done
	defer func() { done.Kept, done.Example = kept.Kept, kept.Example }() // older versions were not asked for
	for _, before := range older {
		if !p.AmidRemovals {
			break
		}
		trail, err := t.trail(ctx, before)
		switch {
		case err != nil:
			return err
		case before.Volume != p.Volume && trail == nil:
			continue
		case before.Volume == p.Volume: // otherwise it is from before the path was in this volume
			err = t.diff(ctx, before, p.Id, func(d Difference) error {
				if d.Kind == "removed" {
					return errFound
				}
				return nil
			})
			if !errors.Is(err, errFound) {
				return err
			}
		}
		if trail == nil {
			return nil
		}
		r := t.restorer(RestoreOptions{To: to}, done)
		r.onlyRemoved = to == ""
		if err := t.restore(ctx, r, before, trail, to); err != nil {
			return err
		}
		p = before
	}
	return nil
}
