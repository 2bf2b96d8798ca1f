// Package tree does for the library and the gateway what the kernel does for a
// mount: it turns paths into inodes, and checks a user's permissions.
//
// Every path starts at the filesystem's root and stays below it, as after
// chroot: so do absolute symbolic links, and ".." at the root is the root. The rules are Linux's, with protected_symlinks on, except that
// listing a directory needs search permission too. A change names what it was
// checked against, and is checked again if another client has changed that meanwhile.
package tree

import (
	"errors"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// User is whom a Tree acts for.
type User struct {
	access.User
	Umask uint32
}

// Squashed is the user with root's ids replaced by nobody's, as under NFS.
func (u User) Squashed() User { return User{u.User.Squashed(), u.Umask} }

// Under is whom the user acts as under a certificate.
func (u User) Under(id credentials.Identity) User {
	switch {
	case id.AllSquash != nil:
		u.User = access.User{UID: id.AllSquash.UID, GID: id.AllSquash.GID}
	case id.RootSquash:
		u = u.Squashed()
	}
	return u
}

// Tree is the filesystem as one user sees it. It is cheap to make, and safe for
// concurrent use.
type Tree struct {
	Client *vfs.Client
	User   User
}

// IsDir reports whether a is a directory.
func IsDir(a vfs.Attr) bool { return a.Mode&syscall.S_IFMT == syscall.S_IFDIR }

// IsFile reports whether a is a regular file.
func IsFile(a vfs.Attr) bool { return a.Mode&syscall.S_IFMT == syscall.S_IFREG }

// IsLink reports whether a is a symbolic link.
func IsLink(a vfs.Attr) bool { return a.Mode&syscall.S_IFMT == syscall.S_IFLNK }

// maxWalks bounds a call whose path other clients keep changing.
const maxWalks = 32

// again repeats a call while what its walk found has changed before it is used.
func again(call func() error) (err error) {
	for range maxWalks {
		if err = call(); !errors.Is(err, errs.Stale) && !errors.Is(err, errs.Outdated) {
			break
		}
	}
	return err
}

// raced has a call repeated if a name that it found free has been taken.
func raced(err error) error {
	if errors.Is(err, errs.Exists) {
		return errs.Stale
	}
	return err
}
