package device

import (
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
)

// go-fuse passes on neither of these requests, so each reaches the filesystem as an FSYNCDIR
// with one of these flags. An interrupt then finds it too.
const (
	// SyncAll is for syncfs and sync.
	SyncAll = 1 << 30
	// Unmounting is the last request. umount waits for it.
	Unmounting = 1 << 31
)

// CapSyncFS is the kernel's FUSE_HAS_SYNCFS, with which a mount needs no block device for SyncAll.
const CapSyncFS = 1 << 44

func translate(header *gofuse.InHeader, in []byte) []byte {
	if header.Opcode != opSyncFS && header.Opcode != opDestroy {
		return in
	}
	sync := &gofuse.FsyncIn{InHeader: *header, FsyncFlags: SyncAll}
	if sync.Opcode, sync.NodeId, sync.Length = opFsyncDir, gofuse.FUSE_ROOT_ID, uint32(unsafe.Sizeof(*sync)); header.Opcode == opDestroy {
		sync.FsyncFlags = Unmounting
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(sync)), sync.Length)
}
