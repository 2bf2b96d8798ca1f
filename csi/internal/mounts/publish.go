package mounts

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// Prepare does all of Publish but the binding, and reports whether that has been done already. It
// mounts the volume again if its mount has ended, as the kubelet stages only for the first pod.
func (t *Table) Prepare(ctx context.Context, handle, staging, target string, access Access) (done bool, err error) {
	r, err := t.load(handle)
	if err != nil {
		return false, err
	} else if r == nil || r.Staging != canonical(staging) {
		return false, errs.InUse.Errorf("the volume is not staged at %q: stage it first", staging)
	}
	if readOnly(r.Options) && !readOnly(access.Options) {
		return false, errs.InUse.Errorf("the volume is staged read-only: publish it so too")
	}
	alive, err := t.settle(ctx, r)
	if err == nil && !alive {
		err = t.mount(ctx, r)
	}
	if err == nil {
		err = os.MkdirAll(filepath.Dir(target), 0o750)
	}
	if err != nil {
		return false, err
	}
	return t.makeWay(r, canonical(target), access)
}

// Publish binds a staged volume to a pod's path.
func (t *Table) Publish(ctx context.Context, handle, staging, target string, access Access) error {
	if done, err := t.Prepare(ctx, handle, staging, target, access); done || err != nil {
		return err
	}
	r, err := t.load(handle)
	if err != nil {
		return err
	}
	target = canonical(target)
	r.Targets[target] = access
	if err := errors.Join(t.save(r), os.MkdirAll(target, 0o750)); err != nil {
		return err
	}
	return bind(r.Staging, target, access.Options)
}

// makeWay reports whether a target is published as asked already, and else leaves nothing mounted there.
func (t *Table) makeWay(r *record, target string, access Access) (done bool, err error) {
	devices, err := mounted()
	if err != nil {
		return false, err
	}
	was, ours := r.Targets[target]
	switch {
	case devices[target] == 0:
	case !ours:
		return false, errs.Exists.Errorf("another volume is mounted at %s: unpublish that first", target)
	case devices[target] != devices[r.Staging]: // it is of a mount that has ended
		if err := unmount(target); err != nil {
			return false, err
		}
	case was.Alone != access.Alone || !slices.Equal(was.Options, access.Options):
		return false, errs.Exists.Errorf("the volume is published at %s with other options: unpublish it first", target)
	default:
		return true, nil
	}
	other, err := r.publishedBesides(target)
	if other != "" && (access.Alone || r.Targets[other].Alone) {
		err = errs.InUse.Errorf("the volume is for one pod, and is published at %s: end that pod first", other)
	}
	return false, err
}

// publishedBesides gives a target that is mounted, other than one, or "".
func (r *record) publishedBesides(one string) (string, error) {
	devices, err := mounted()
	for _, target := range slices.Sorted(maps.Keys(r.Targets)) {
		if target != one && devices[target] != 0 {
			return target, nil
		}
	}
	return "", err
}

// Unpublish needs no answer from the mount or the cluster.
func (t *Table) Unpublish(handle, target string) error {
	target = canonical(target)
	r, err := t.load(handle)
	if err != nil {
		return err
	}
	ours := false
	if r != nil {
		_, ours = r.Targets[target]
	}
	if !ours && t.claimed(target) {
		return nil
	}
	if err := unmount(target); err != nil {
		return err
	}
	// Only an empty directory goes, whatever has gone wrong.
	if err := unix.Rmdir(target); err != nil && !errors.Is(err, unix.ENOENT) {
		return &os.PathError{Op: "rmdir", Path: target, Err: err}
	}
	if !ours {
		return nil
	}
	delete(r.Targets, target)
	return t.save(r)
}
