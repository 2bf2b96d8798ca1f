// Package access decides what a user may do to a file, by Linux's rules.
//
// It is pure: callers bring the file's attributes and the user's groups.
package access

import (
	"cmp"
	"encoding/binary"
	"slices"
	"syscall"
)

// Permission is a set of permissions, as in one digit of a mode.
type Permission uint32

// The permissions. For a file, Search is execution.
const (
	Search Permission = 1 << iota
	Write
	Read
)

func (p Permission) within(bits uint32) bool { return Permission(bits)&p == p }

// Nobody stands in for a squashed root, as user and as group.
const Nobody = 65534

// File is what a decision needs to know of an inode.
type File struct {
	Mode, UID, GID uint32
	// ACL is the access ACL in the kernel's binary form, if there is one.
	ACL []byte
}

func (f File) isDir() bool { return f.Mode&syscall.S_IFMT == syscall.S_IFDIR }

// User is someone who asks.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

// Squashed is the user with root's ids replaced by nobody's, as under NFS.
func (u User) Squashed() User {
	u.UID, u.GID = cmp.Or(u.UID, Nobody), cmp.Or(u.GID, Nobody)
	u.Groups = slices.DeleteFunc(slices.Clone(u.Groups), func(gid uint32) bool { return gid == 0 })
	return u
}

// Root reports whether permissions do not bind the user.
func (u User) Root() bool { return u.UID == 0 }

// Owns reports whether the user may do what only the file's owner may.
func (u User) Owns(f File) bool { return u.Root() || u.UID == f.UID }

// In reports whether the user is a member of a group.
func (u User) In(gid uint32) bool { return u.GID == gid || slices.Contains(u.Groups, gid) }

// MaySetgid reports whether a file of this group keeps its setgid bit in the user's hands.
func (u User) MaySetgid(gid uint32) bool { return u.Root() || u.In(gid) }

// MayChown reports whether the user may set those of the ids that are not nil.
func (u User) MayChown(f File, uid, gid *uint32) bool {
	return u.Root() || u.UID == f.UID && (uid == nil || *uid == f.UID) && (gid == nil || *gid == f.GID || u.In(*gid))
}

// Stuck reports whether a sticky directory keeps one of its entries from the user.
func (u User) Stuck(dir, entry File) bool {
	return dir.Mode&syscall.S_ISVTX != 0 && !u.Owns(dir) && !u.Owns(entry)
}

// NeedsACL reports whether May would look at the file's ACL. With an ACL the group's
// bits are its mask, and Linux skips one that masks everything.
func (u User) NeedsACL(f File) bool { return !u.Owns(f) && f.Mode&syscall.S_IRWXG != 0 }

// May reports whether the user has all of the permissions.
func (u User) May(f File, wanted Permission) bool {
	switch {
	case u.Root():
		return wanted&Search == 0 || f.isDir() || f.Mode&0o111 != 0
	case u.UID == f.UID:
		return wanted.within(f.Mode >> 6)
	case f.ACL != nil && u.NeedsACL(f):
		return u.mayByACL(f, wanted)
	case u.In(f.GID):
		return wanted.within(f.Mode >> 3)
	}
	return wanted.within(f.Mode)
}

func (u User) mayByACL(f File, wanted Permission) bool {
	const (
		headerSize, entrySize              = 4, 8
		namedUser, owningGroup, namedGroup = 0x02, 0x04, 0x08
	)
	mask := f.Mode >> 3
	var member, granted bool
	for entry := range slices.Chunk(f.ACL[headerSize:], entrySize) {
		tag, bits, id := binary.LittleEndian.Uint16(entry), uint32(entry[2]), binary.LittleEndian.Uint32(entry[4:])
		switch {
		case tag == namedUser && id == u.UID:
			return wanted.within(bits & mask)
		case tag == owningGroup && u.In(f.GID), tag == namedGroup && u.In(id):
			member, granted = true, granted || wanted.within(bits&mask)
		}
	}
	return granted || !member && wanted.within(f.Mode)
}

// OnlyRootMay reports whether nobody outside root's user and group can have the permissions.
func OnlyRootMay(f File, wanted Permission) bool {
	// With an ACL the group's bits are the most that any named user or group has.
	byGroup := (f.ACL != nil || f.GID != 0) && wanted.within(f.Mode>>3)
	return f.UID == 0 && !wanted.within(f.Mode) && !byGroup
}

// WithoutSetid is the mode that is left when the user changes a file's content or owner.
func (u User) WithoutSetid(f File) uint32 {
	mode := f.Mode &^ syscall.S_ISUID
	if mode&syscall.S_IXGRP != 0 || !u.MaySetgid(f.GID) {
		mode &^= syscall.S_ISGID
	}
	return mode
}
