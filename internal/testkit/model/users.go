package model

import (
	"encoding/binary"
	"math"
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	alice, bob = 60001, 60002

	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// ACL gives the owner and one more user their permissions, and the rest others.
func ACL(owner uint16, user uint32, users, others uint16) []byte {
	type entry struct {
		Tag, Permissions uint16
		ID               uint32
	}
	const nobody = math.MaxUint32
	value, _ := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian,
		[]entry{{0x01, owner, nobody}, {0x02, users, user}, {0x04, others, nobody}, {0x10, users | others, nobody}, {0x20, others, nobody}})
	return value
}

// As runs work on a thread with a user's ids and no other group. The thread
// ends with it.
func As(uid, gid int, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		for _, call := range [][2]int{{unix.SYS_SETGROUPS, 0}, {unix.SYS_SETGID, gid}, {unix.SYS_SETUID, uid}} {
			if _, _, errno := unix.RawSyscall(uintptr(call[0]), uintptr(call[1]), 0, 0); errno != 0 {
				panic(errno)
			}
		}
		done <- work()
	}()
	return <-done
}
