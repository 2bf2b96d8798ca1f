package fuse

import (
	"context"
	"errors"
	"strings"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

func isACL(name string) bool { return name == vfs.AccessACL || name == vfs.DefaultACL }

// checkXattr admits the names that ext4 does. The kernel has checked who may use them.
func checkXattr(name string) gofuse.Status {
	switch namespace, rest, dotted := strings.Cut(name, "."); {
	case isACL(name):
	case !dotted || namespace != "user" && namespace != "trusted" && namespace != "security":
		return gofuse.ENOTSUP
	case rest == "":
		return gofuse.EINVAL
	}
	return gofuse.OK
}

// sized answers with value, or with its size if it does not fit.
func sized(dest, value []byte) (uint32, gofuse.Status) {
	if copy(dest, value) < len(value) {
		return uint32(len(value)), gofuse.ERANGE
	}
	return uint32(len(value)), gofuse.OK
}

func (fs *filesystem) GetXAttr(cancel <-chan struct{}, header *gofuse.InHeader, name string, dest []byte) (uint32, gofuse.Status) {
	if status := checkXattr(name); !status.Ok() {
		return 0, status
	}
	r := fs.begin(cancel, header)
	defer r.end()
	value, err := fs.client.GetXattr(r, vfs.Inode(header.NodeId), name)
	if name == vfs.AccessACL {
		fs.copies.gaveACL(r.inode)
	}
	if err != nil {
		return 0, r.status(err)
	}
	return sized(dest, value)
}

func (fs *filesystem) ListXAttr(cancel <-chan struct{}, header *gofuse.InHeader, dest []byte) (uint32, gofuse.Status) {
	r := fs.begin(cancel, header)
	defer r.end()
	xattrs, err := fs.client.Xattrs(r, vfs.Inode(header.NodeId))
	if err != nil {
		return 0, r.status(err)
	}
	var names []byte
	for _, x := range xattrs {
		if header.Uid == 0 || !strings.HasPrefix(x.Name, "trusted.") {
			names = append(append(names, x.Name...), 0)
		}
	}
	return sized(dest, names)
}

func (fs *filesystem) SetXAttr(cancel <-chan struct{}, in *gofuse.SetXAttrIn, name string, value []byte) gofuse.Status {
	if status := checkXattr(name); !status.Ok() {
		return status
	}
	r := fs.beginOnce(cancel, &in.InHeader)
	defer r.end()
	inode := vfs.Inode(in.NodeId)
	options := vfs.XattrOptions{MustCreate: in.Flags&unix.XATTR_CREATE != 0, MustReplace: in.Flags&unix.XATTR_REPLACE != 0}
	if name == vfs.AccessACL {
		attr, err := fs.client.GetAttr(r, inode)
		if err != nil {
			return r.status(err)
		}
		options.ClearSetgid = attr.Mode&syscall.S_ISGID != 0 && !fs.userOf(&in.Caller).MaySetgid(attr.GID)
	}
	return r.status(fs.permitted(r, &in.Caller, changingXattr(name), func(ctx context.Context) error { return fs.client.SetXattr(ctx, inode, name, value, options) }))
}

func (fs *filesystem) RemoveXAttr(cancel <-chan struct{}, header *gofuse.InHeader, name string) gofuse.Status {
	if status := checkXattr(name); !status.Ok() {
		return status
	}
	r := fs.beginOnce(cancel, header)
	defer r.end()
	err := fs.permitted(r, &header.Caller, changingXattr(name), func(ctx context.Context) error { return fs.client.RemoveXattr(ctx, r.inode, name) })
	if isACL(name) && errors.Is(err, errs.NoAttribute) {
		return gofuse.OK // as on ext4
	}
	return r.status(err)
}
