package fuse

import (
	"errors"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// entry answers a request whose result is a name's inode.
func (fs *filesystem) entry(r *request, out *gofuse.EntryOut, attr vfs.Attr, err error) gofuse.Status {
	if err == nil {
		fs.fillEntry(out, &attr)
	}
	return r.status(err)
}

// Lookup lets the kernel cache no absence, so a file that another mount has
// just made can be opened at once.
func (fs *filesystem) Lookup(cancel <-chan struct{}, header *gofuse.InHeader, name string, out *gofuse.EntryOut) gofuse.Status {
	r := fs.begin(cancel, header)
	defer r.end()
	attr, err := fs.client.Lookup(r, vfs.Inode(header.NodeId), name)
	return fs.entry(r, out, attr, err)
}

func (fs *filesystem) make(cancel <-chan struct{}, header *gofuse.InHeader, name string, node vfs.Node, out *gofuse.EntryOut) gofuse.Status {
	r := fs.beginOnce(cancel, header)
	defer r.end()
	node.UID, node.GID = header.Uid, header.Gid
	attr, err := fs.client.Make(r, vfs.Inode(header.NodeId), name, node)
	return fs.entry(r, out, attr, err)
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
	attr, err := fs.client.Link(r, vfs.Inode(in.Oldnodeid), vfs.Inode(in.NodeId), name)
	return fs.entry(r, out, attr, err)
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
	return r.status(fs.client.Remove(r, vfs.Inode(header.NodeId), name, directory))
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
	r := fs.beginOnce(cancel, &in.InHeader)
	defer r.end()
	return r.status(fs.client.Rename(r, vfs.Inode(in.NodeId), name, vfs.Inode(in.Newdir), newName, mode))
}

func (fs *filesystem) OpenDir(_ <-chan struct{}, in *gofuse.OpenIn, out *gofuse.OpenOut) gofuse.Status {
	out.Fh = fs.dirs.add(fs.client.OpenDir(vfs.Inode(in.NodeId)))
	return gofuse.OK
}

func (fs *filesystem) ReleaseDir(in *gofuse.ReleaseIn) { fs.dirs.remove(in.Fh).Release() }

// FsyncDir has nothing to do: a change of names is durable when it returns.
func (fs *filesystem) FsyncDir(<-chan struct{}, *gofuse.FsyncIn) gofuse.Status { return gofuse.OK }

func dirEntry(e *vfs.Entry) gofuse.DirEntry {
	return gofuse.DirEntry{Name: e.Name, Mode: e.Attr.Mode, Ino: uint64(e.Attr.Inode), Off: e.Next}
}

func (fs *filesystem) ReadDir(cancel <-chan struct{}, in *gofuse.ReadIn, out *gofuse.DirEntryList) gofuse.Status {
	return fs.readDir(cancel, in, func(e vfs.Entry) bool { return out.AddDirEntry(dirEntry(&e)) })
}

func (fs *filesystem) ReadDirPlus(cancel <-chan struct{}, in *gofuse.ReadIn, out *gofuse.DirEntryList) gofuse.Status {
	return fs.readDir(cancel, in, func(e vfs.Entry) bool {
		entry := out.AddDirLookupEntry(dirEntry(&e))
		if entry != nil && e.Current {
			fs.fillEntry(entry, &e.Attr)
		}
		return entry != nil
	})
}

func (fs *filesystem) readDir(cancel <-chan struct{}, in *gofuse.ReadIn, add func(vfs.Entry) bool) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	err := fs.dirs.get(in.Fh).Read(r, in.Offset, add)
	if errors.Is(err, errs.Stale) {
		return gofuse.ENOENT // as for a directory removed through this mount
	}
	return r.status(err)
}
