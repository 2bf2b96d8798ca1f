package fuse

import (
	"context"
	"errors"
	"strings"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// permit is one attempt at a change. The kernel has checked the caller's permission, but
// against its own copies. Where those may have been out of date it is checked again here,
// and the change tells the NameNode what it was checked against.
type permit struct {
	*request
	caller  *gofuse.Caller
	checked []vfs.Checked
}

// permitted makes a change once check allows it, and again for as long as what was checked changes.
func (fs *filesystem) permitted(r *request, caller *gofuse.Caller, check func(*permit) error, change func(context.Context) error) error {
	if caller.Uid == 0 || fs.client.Begun(r) {
		return change(r)
	}
	for {
		p := &permit{request: r, caller: caller}
		err := check(p)
		if (errors.Is(err, errs.Denied) || errors.Is(err, errs.NotPermitted)) && fs.privileged(caller.Pid) {
			err = nil // the kernel knows just which capability allows what
		}
		if err == nil {
			err = change(vfs.WithChecks(r, p.checked...))
		}
		if !errors.Is(err, errs.Outdated) {
			return err
		}
	}
}

// look runs check on an inode's attributes, unless the kernel's own check was against the same.
func (p *permit) look(inode vfs.Inode, check func(access.User, vfs.Attr) error) (vfs.Attr, error) {
	attr, err := p.fs.client.GetAttr(p, inode)
	if err != nil {
		return attr, err
	}
	p.checked = append(p.checked, vfs.Checked{Attr: attr})
	return attr, p.recheck(attr, check)
}

func (p *permit) recheck(attr vfs.Attr, check func(access.User, vfs.Attr) error) error {
	if u := p.fs.top.Everyone; u != nil {
		return check(*u, attr)
	}
	if p.fs.copies.checkedByKernel(&attr) {
		return nil
	}
	u := p.fs.userOf(p.caller)
	if p.caller.Pid == 0 { // its groups cannot be read, and the kernel did allow it a moment ago
		u.Groups = []uint32{attr.GID}
	}
	return check(u, attr)
}

func (p *permit) needs(wanted access.Permission) func(access.User, vfs.Attr) error {
	return func(u access.User, attr vfs.Attr) error { return p.fs.client.Allow(p, u, attr, wanted) }
}

func owning(u access.User, attr vfs.Attr) error {
	if !u.Owns(attr.File()) {
		return errs.NotPermitted
	}
	return nil
}

// naming is the check for making a name in a directory.
func naming(dir vfs.Inode) func(*permit) error {
	return func(p *permit) error {
		_, err := p.look(dir, p.needs(access.Write|access.Search))
		return err
	}
}

// unnaming checks taking a name from whatever has it now. A directory that is to get
// another parent must be writable too.
func (p *permit) unnaming(name subject, reparents bool) error {
	dir, err := p.look(name.inode, p.needs(access.Write|access.Search))
	sticky := dir.Mode&syscall.S_ISVTX != 0 && dir.UID != p.caller.Uid
	if err != nil || !sticky && !reparents {
		return err
	}
	child, err := p.fs.client.Lookup(p, name.inode, name.name)
	if err != nil && !errors.Is(err, errs.NotFound) {
		return err
	}
	p.checked = append(p.checked, vfs.Checked{Attr: child, Dir: name.inode, Name: name.name})
	switch {
	case child.Inode == 0:
	case (access.User{UID: p.caller.Uid}).Stuck(dir.File(), child.File()):
		return errs.NotPermitted
	case reparents && isDir(&child):
		return p.recheck(child, p.needs(access.Write))
	}
	return nil
}

// changing is the check for a change of attributes.
func (p *permit) changing(in *gofuse.SetAttrIn, change vfs.Change) func(access.User, vfs.Attr) error {
	const toNow = gofuse.FATTR_ATIME_NOW | gofuse.FATTR_MTIME_NOW
	return func(u access.User, attr vfs.Attr) error {
		switch {
		case (change.UID != nil || change.GID != nil) && !u.MayChown(attr.File(), change.UID, change.GID):
			return errs.NotPermitted
		case change.Mode == nil && in.Valid&toNow == toNow && !u.Owns(attr.File()):
			return p.needs(access.Write)(u, attr)
		}
		return owning(u, attr)
	}
}

// changingXattr is the check for a change of an xattr. Those that need a capability are the kernel's affair.
func changingXattr(name string) func(*permit) error {
	return func(p *permit) (err error) {
		if isACL(name) {
			_, err = p.look(p.inode, owning)
		} else if strings.HasPrefix(name, "user.") {
			_, err = p.look(p.inode, p.needs(access.Write))
		}
		return err
	}
}
