package tree

import (
	"bytes"
	"cmp"
	"context"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// A name that is missing need not mean that its inode has gone: it may have been renamed, or
// have other hard links. This file finds such survivors for a restore.

// survivor returns what a snapshot's inode is now, or the zero Attr if it has been removed.
func (r *restorer) survivor(ctx context.Context, source vfs.Attr) (vfs.Attr, error) {
	now, err := r.GetAttr(ctx, source.Original)
	if kind := errs.KindOf(err); kind == errs.NotFound || kind == errs.Stale || err == nil && now.Links == 0 {
		return vfs.Attr{}, nil
	}
	return now, err
}

// intact reports whether an inode is a snapshot's own, with the same bytes.
func intact(source, now vfs.Attr) bool {
	return source.Original == now.Inode && source.ContentVersion == now.ContentVersion
}

// follow deals with an inode that has lost no name, wherever it now is.
func (r *restorer) follow(ctx context.Context, source vfs.Attr, shown string) (followed bool, err error) {
	now, err := r.survivor(ctx, source)
	switch {
	case err != nil || now.Inode == 0:
		return false, err
	case IsDir(now):
		return true, r.fill(ctx, source, now, false, shown)
	}
	return now.Links >= source.Links, nil
}

// twin returns the inode that another name of a snapshot's file should lead to, or zero.
func (r *restorer) twin(ctx context.Context, source vfs.Attr) (vfs.Inode, error) {
	if source.Links < 2 {
		return 0, nil
	}
	if twin := r.linked[source.Inode]; twin != 0 {
		return twin, nil
	}
	if r.inPlace {
		if now, err := r.survivor(ctx, source); err != nil || intact(source, now) && (r.overwrite || alike(source, now)) {
			return now.Inode, err
		}
	}
	if twin := r.lookalikes[source.Inode]; twin != 0 && IsFile(source) {
		if same, err := r.sameBytes(ctx, source.Inode, twin); err != nil || same {
			r.linked[source.Inode] = twin
			return twin, err
		}
	}
	return 0, nil
}

func (r *restorer) sameBytes(ctx context.Context, a, b vfs.Inode) (bool, error) {
	var files [2]*vfs.Handle
	for i, inode := range []vfs.Inode{a, b} {
		file, err := r.Open(ctx, inode, vfs.OpenOptions{})
		if err != nil {
			return false, err
		}
		defer file.Release()
		files[i] = file
	}
	x, y := make([]byte, 1<<20), make([]byte, 1<<20)
	for at := int64(0); ; {
		n, err := files[0].Read(ctx, x, at)
		m, failure := files[1].Read(ctx, y, at)
		same := bytes.Equal(x[:n], y[:m])
		if at, err = at+int64(n), cmp.Or(err, failure); err != nil || !same || n == 0 {
			return same && err == nil, err
		}
	}
}
