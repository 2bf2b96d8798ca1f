package state

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
)

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// The kernel's form of an ACL: a 32-bit version, then entries of a 16-bit tag,
// 16 bits of permissions and a 32-bit id, all little-endian.
const (
	aclVersion   = 2
	aclHeader    = 4
	aclEntrySize = 8

	tagOwner = 0x01
	tagGroup = 0x04
	tagMask  = 0x10
	tagOther = 0x20
)

// acl is an ACL that can be edited.
type acl struct {
	bytes []byte
	// classes locates the permissions that stand for the mode's other, group and
	// owner bits.
	classes [3]int
}

func parseACL(value []byte) (acl, error) {
	bad := errs.Invalid.Errorf("the value is not a POSIX ACL")
	if len(value)%aclEntrySize != aclHeader || binary.LittleEndian.Uint32(value) != aclVersion {
		return acl{}, bad
	}
	a := acl{bytes: slices.Clone(value)}
	for at := aclHeader; at < len(value); at += aclEntrySize {
		switch binary.LittleEndian.Uint16(value[at:]) {
		case tagOther:
			a.classes[0] = at + 2
		case tagGroup, tagMask: // the mask comes later, and takes the group's place
			a.classes[1] = at + 2
		case tagOwner:
			a.classes[2] = at + 2
		}
	}
	if slices.Contains(a.classes[:], 0) {
		return acl{}, bad
	}
	return a, nil
}

func (a acl) mode() (mode uint32) {
	for i, at := range a.classes {
		mode |= uint32(a.bytes[at]&7) << (3 * i)
	}
	return mode
}

func (a acl) setMode(mode uint32) {
	for i, at := range a.classes {
		a.bytes[at] = byte(mode>>(3*i)) & 7
	}
}

// putAccessACL sets the mode from an ACL, and keeps the ACL if it says more.
func (tx *Tx) putAccessACL(n *Inode, a acl) error {
	n.Attr.Mode = n.Attr.Mode&^0o777 | a.mode()
	if len(a.bytes) == aclHeader+len(a.classes)*aclEntrySize {
		tx.removeXattr(n, accessACL)
		return nil
	}
	return tx.putXattr(n, accessACL, a.bytes)
}

func (tx *Tx) setACL(n *Inode, name string, value []byte) error {
	if len(value) == 0 || len(value) == aclHeader {
		tx.removeXattr(n, name)
		return nil
	}
	a, err := parseACL(value)
	switch {
	case err != nil:
		return err
	case name == accessACL:
		return tx.putAccessACL(n, a)
	case !n.isDir():
		return errs.Denied.Errorf("only a directory has a default ACL")
	}
	return tx.putXattr(n, name, value)
}

// modeIntoACL brings the access ACL, if there is one, into line with the mode.
func (tx *Tx) modeIntoACL(n *Inode) error {
	value, ok := tx.view.xattr(n, accessACL)
	if !ok {
		return nil
	}
	a, err := parseACL(value)
	if err != nil {
		return err
	}
	a.setMode(n.Attr.Mode)
	return tx.putAccessACL(n, a)
}

// inheritACL limits a new inode by its directory's default ACL, or else by umask.
func (tx *Tx) inheritACL(n, dir *Inode, umask uint32) error {
	if n.kind() == syscall.S_IFLNK {
		return nil
	}
	value, ok := tx.view.xattr(dir, defaultACL)
	if !ok {
		n.Attr.Mode &^= umask & 0o777
		return nil
	}
	a, err := parseACL(value)
	if err != nil {
		return err
	}
	a.setMode(a.mode() & n.Attr.Mode)
	if err := tx.putAccessACL(n, a); err != nil || !n.isDir() {
		return err
	}
	return tx.putXattr(n, defaultACL, value)
}
