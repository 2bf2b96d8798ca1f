package ids

// Volume names a volume. It is the txid that made it; unlike other ids, zero is one: the root's.
type Volume uint64

// Snapshot names a snapshot. It is the txid that took it.
type Snapshot uint64

// An inode in a snapshot has a number of its own, which is the same on every mount: frozenBit,
// a slot, and the low bits of the live number. The NameNode knows the snapshot and the high
// bits that each slot stands for. Live numbers stay far below both marks.
const (
	frozenBit  Inode = 1 << 62
	galleryBit Inode = 1 << 61
	lowBits          = 32
	// Slots is how many slots there are.
	Slots = 1 << 30
)

// Live reports whether the inode is neither in a snapshot nor a .snapshot directory.
func (i Inode) Live() bool { return i&(frozenBit|galleryBit) == 0 }

// Frozen reports whether the inode is in a snapshot.
func (i Inode) Frozen() bool { return i&frozenBit != 0 }

// IsGallery reports whether the inode is a .snapshot directory.
func (i Inode) IsGallery() bool { return i&(frozenBit|galleryBit) == galleryBit }

// Gallery turns a live directory into its .snapshot directory, and that back into it.
func (i Inode) Gallery() Inode { return i ^ galleryBit }

// High is the part of a live number that a slot stands for.
func (i Inode) High() uint64 { return uint64(i) >> lowBits }

// Freeze is a live inode's number under a slot.
func (i Inode) Freeze(slot uint64) Inode { return frozenBit | Inode(slot)<<lowBits | i&(1<<lowBits-1) }

// Slot is a frozen inode's.
func (i Inode) Slot() uint64 { return uint64(i&^frozenBit) >> lowBits }

// Thaw is a frozen inode's live number, given what its slot stands for.
func (i Inode) Thaw(high uint64) Inode { return Inode(high)<<lowBits | i&(1<<lowBits-1) }
