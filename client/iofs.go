package client

import (
	"context"
	"io/fs"
)

// FS returns a read-only view of the filesystem whose calls all use ctx. It is
// also an [fs.StatFS], an [fs.ReadDirFS] and an [fs.ReadLinkFS], and its files
// are of type [*File].
func (c *Client) FS(ctx context.Context) fs.FS { return view{c, ctx} }

type view struct {
	client *Client
	ctx    context.Context
}

// valid makes a call if the name is one that package fs allows.
func valid[T any](v view, op, name string, call func(context.Context, string) (T, error)) (none T, _ error) {
	if !fs.ValidPath(name) {
		return none, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	return call(v.ctx, name)
}

func (v view) Open(name string) (fs.File, error) {
	f, err := valid(v, "open", name, v.client.Open)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (v view) Stat(name string) (fs.FileInfo, error) { return valid(v, "stat", name, v.client.Stat) }

func (v view) Lstat(name string) (fs.FileInfo, error) { return valid(v, "lstat", name, v.client.Lstat) }

func (v view) ReadDir(name string) ([]fs.DirEntry, error) {
	return valid(v, "readdir", name, v.client.ReadDir)
}

func (v view) ReadLink(name string) (string, error) {
	return valid(v, "readlink", name, v.client.Readlink)
}
