package fuse

import (
	"context"
	"errors"
	"syscall"
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

func (fs *filesystem) Lookup(cancel <-chan struct{}, header *gofuse.InHeader, name string, out *gofuse.EntryOut) gofuse.Status {
	r := fs.begin(cancel, header)
	defer r.end()
	if name == "." || name == ".." {
		return r.status(fs.lookupHandle(r, name == "..", out))
	}
	if dir, m := fs.aliased(r.pid, name); m != nil {
		return r.status(fs.lookupAlias(r, dir, m, out))
	}
	if err := fs.allowEveryone(r, r.inode, access.Search); err != nil {
		return r.status(err)
	}
	fs.awaitMoves(r, name)
	attr, err := fs.client.Lookup(r, r.inode, name)
	if err == nil {
		err = fs.revalidate(r, &attr, true)
	}
	switch {
	case err == nil:
		fs.fillEntry(r, name, out, &attr, byLookup)
		fs.expectRetry(r, attr.Inode)
	case errors.Is(err, errs.NotFound):
		timeout, _ := fs.copies.giveEntry(r, subject{r.inode, name}, nil, byLookup)
		if out.SetEntryTimeout(timeout); timeout > 0 {
			return gofuse.OK // an entry with no inode
		}
	case errors.Is(err, errs.Stale):
		return gofuse.ENOENT // the directory has been removed
	}
	return r.status(err)
}

// lookupHandle finds the inode of a file handle, or its parent, as for an NFS server.
func (fs *filesystem) lookupHandle(r *request, parent bool, out *gofuse.EntryOut) error {
	attr, err := fs.client.Find(r, r.inode)
	if err == nil && attr.Links == 0 {
		err = errs.Stale
	}
	if err == nil && isDir(&attr) {
		attr.Parent, err = fs.client.Parent(r, attr)
	}
	if err == nil && parent {
		attr, err = fs.client.GetAttr(r, attr.Parent)
	}
	if errors.Is(err, errs.Denied) { // it is in another volume
		err = errs.Stale
	}
	if err == nil {
		out.NodeId = fs.device.NodeOf(attr.Inode)
		fs.specials.sent(fs.client, &attr)
		out.SetAttrTimeout(fs.copies.giveAttr(r, &attr, byGetAttr))
		fillAttr(&out.Attr, &attr)
	}
	return err
}

// name answers a request that gives an inode a name.
func (fs *filesystem) name(r *request, header *gofuse.InHeader, name string, out *gofuse.EntryOut, how giving, give func(context.Context) (vfs.Attr, error)) gofuse.Status {
	return r.status(fs.permitted(r, &header.Caller, naming(r.inode), func(ctx context.Context) error {
		attr, err := give(ctx)
		if err == nil {
			fs.fillEntry(r, name, out, &attr, how)
		}
		return err
	}))
}

func (fs *filesystem) make(cancel <-chan struct{}, header *gofuse.InHeader, name string, node vfs.Node, out *gofuse.EntryOut) gofuse.Status {
	r := fs.beginOnce(cancel, header)
	defer r.end()
	node.UID, node.GID = header.Uid, header.Gid
	return fs.name(r, header, name, out, byLookup, func(ctx context.Context) (vfs.Attr, error) { return fs.client.Make(ctx, r.inode, name, node) })
}

func (fs *filesystem) Mknod(cancel <-chan struct{}, in *gofuse.MknodIn, name string, out *gofuse.EntryOut) gofuse.Status {
	return fs.make(cancel, &in.InHeader, name, vfs.Node{Mode: in.Mode, Umask: in.Umask, Rdev: in.Rdev}, out)
}

func (fs *filesystem) Mkdir(cancel <-chan struct{}, in *gofuse.MkdirIn, name string, out *gofuse.EntryOut) gofuse.Status {
	return fs.make(cancel, &in.InHeader, name, vfs.Node{Mode: in.Mode | syscall.S_IFDIR, Umask: in.Umask}, out)
}

func (fs *filesystem) Symlink(cancel <-chan struct{}, header *gofuse.InHeader, target, name string, out *gofuse.EntryOut) gofuse.Status {
	return fs.make(cancel, header, name, vfs.Node{Mode: syscall.S_IFLNK | 0o777, Target: target}, out)
}

func (fs *filesystem) Readlink(cancel <-chan struct{}, header *gofuse.InHeader) ([]byte, gofuse.Status) {
	r := fs.begin(cancel, header)
	defer r.end()
	attr, err := fs.client.GetAttr(r, vfs.Inode(header.NodeId))
	return []byte(attr.Target), r.status(err)
}

func (fs *filesystem) Link(cancel <-chan struct{}, in *gofuse.LinkIn, name string, out *gofuse.EntryOut) gofuse.Status {
	r := fs.beginOnce(cancel, &in.InHeader)
	defer r.end()
	return fs.name(r, &in.InHeader, name, out, byChange, func(ctx context.Context) (vfs.Attr, error) {
		return fs.client.Link(ctx, vfs.Inode(in.Oldnodeid), r.inode, name)
	})
}

func (fs *filesystem) Unlink(cancel <-chan struct{}, header *gofuse.InHeader, name string) gofuse.Status {
	return fs.remove(cancel, header, name, false)
}

func (fs *filesystem) Rmdir(cancel <-chan struct{}, header *gofuse.InHeader, name string) gofuse.Status {
	return fs.remove(cancel, header, name, true)
}

func (fs *filesystem) remove(cancel <-chan struct{}, header *gofuse.InHeader, name string, directory bool) gofuse.Status {
	r := fs.beginOnce(cancel, header)
	defer r.end()
	s := subject{r.inode, name}
	err := fs.permitted(r, &header.Caller, func(p *permit) error { return p.unnaming(s, false) }, func(ctx context.Context) error {
		return fs.client.Remove(ctx, r.inode, name, directory)
	})
	if err == nil {
		fs.copies.removed(s)
	}
	return r.status(err)
}

var renameModes = map[uint32]vfs.RenameMode{
	0:                     vfs.Replace,
	unix.RENAME_NOREPLACE: vfs.NoReplace,
	unix.RENAME_EXCHANGE:  vfs.Exchange,
}

func (fs *filesystem) Rename(cancel <-chan struct{}, in *gofuse.RenameIn, name, newName string) gofuse.Status {
	mode, ok := renameModes[in.Flags]
	if !ok {
		return gofuse.EINVAL
	}
	if _, m := fs.aliased(in.Pid, name); m != nil {
		return gofuse.OK
	}
	r := fs.admit(&request{interrupted: cancel, once: true, across: fs.device.InodeOf(in.Newdir) != vfs.Inode(in.NodeId)}, &in.InHeader)
	defer r.end()
	from, to := subject{r.inode, name}, subject{fs.device.InodeOf(in.Newdir), newName}
	var moved []subject
	if fs.copies.moving(from, to) {
		moved = append(moved, to)
	}
	if mode == vfs.Exchange && fs.copies.moving(to, from) {
		moved = append(moved, from)
	}
	err := fs.permitted(r, &in.Caller, func(p *permit) error {
		if err := p.unnaming(from, from.inode != to.inode); err != nil {
			return err
		}
		return p.unnaming(to, from.inode != to.inode && mode == vfs.Exchange)
	}, func(ctx context.Context) error {
		return fs.client.Rename(ctx, from.inode, name, to.inode, newName, mode)
	})
	if err == nil && mode != vfs.Exchange {
		fs.copies.removed(from)
	}
	if err == nil {
		fs.renamed(r, from, to)
	}
	for _, s := range moved {
		if err == nil && !fs.client.HasName(s.inode, s.name) { // another client has changed it already
			fs.dropLate(s)
		}
	}
	return r.status(err)
}

func (fs *filesystem) OpenDir(cancel <-chan struct{}, in *gofuse.OpenIn, out *gofuse.OpenOut) gofuse.Status {
	if out.Fh = device.RequestOf(&in.InHeader); fs.dirs.get(out.Fh) == nil { // or an earlier process has opened it
		if status := fs.Access(cancel, &gofuse.AccessIn{InHeader: in.InHeader, Mask: uint32(access.Read)}); !status.Ok() {
			return status
		}
		d := fs.client.OpenDir(vfs.Inode(in.NodeId))
		d.Keep(out.Fh)
		fs.addDir(out.Fh, vfs.Inode(in.NodeId), d)
	}
	return gofuse.OK
}

func (fs *filesystem) addDir(number uint64, inode vfs.Inode, d *vfs.Dir) {
	fs.copies.opened(&vfs.Attr{Inode: inode}, 0, false, false)
	fs.dirs.add(number, d)
}

func (fs *filesystem) ReleaseDir(in *gofuse.ReleaseIn) {
	if d := fs.dirs.remove(in.Fh); d != nil { // or an earlier process has released it
		fs.copies.released(vfs.Inode(in.NodeId), false, false, 0)
		d.Release()
	}
}

func dirEntry(e *vfs.Entry) gofuse.DirEntry {
	return gofuse.DirEntry{Name: e.Name, Mode: e.Attr.Mode, Ino: uint64(e.Attr.Inode), Off: e.Next}
}

func (fs *filesystem) ReadDir(cancel <-chan struct{}, in *gofuse.ReadIn, out *gofuse.DirEntryList) gofuse.Status {
	return fs.readDir(cancel, in, func(_ *request, e vfs.Entry) bool { return out.AddDirEntry(dirEntry(&e)) })
}

func (fs *filesystem) ReadDirPlus(cancel <-chan struct{}, in *gofuse.ReadIn, out *gofuse.DirEntryList) gofuse.Status {
	return fs.readDir(cancel, in, func(r *request, e vfs.Entry) bool {
		if r.reply == nil {
			fs.copies.expect(r, 2*int(uintptr(in.Size)/unsafe.Sizeof(gofuse.EntryOut{})))
		}
		entry := out.AddDirLookupEntry(dirEntry(&e))
		if entry != nil && e.Current && fs.revalidate(r, &e.Attr, true) == nil {
			fs.fillEntry(r, e.Name, entry, &e.Attr, byLookup)
		}
		return entry != nil
	})
}

func (fs *filesystem) readDir(cancel <-chan struct{}, in *gofuse.ReadIn, add func(*request, vfs.Entry) bool) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	err := fs.dirs.get(in.Fh).Read(r, in.Offset, func(e vfs.Entry) bool { return add(r, e) })
	if errors.Is(err, errs.Stale) {
		return gofuse.ENOENT // as for a directory removed through this mount
	}
	return r.status(err)
}
