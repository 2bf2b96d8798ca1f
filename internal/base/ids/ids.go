// Package ids gives every kind of number its own type, and holds the geometry
// of blocks.
//
// Zero is never a valid id. Inode, block and session numbers are never reused.
package ids

// Cluster is the random identity that every directory and connection carries.
type Cluster string

// Node is a daemon's name in the config file.
type Node string

// Epoch is one NameNode's term as journal writer.
type Epoch uint64

// Txid is a journal position. The first record has txid 1.
type Txid uint64

// Election counts the times that the election lock has been won.
type Election uint64

// Session is one client's registration.
type Session uint64

// Grant tells one lease on a file from any other. It is the txid of the record that gave the lease.
type Grant uint64

// Holder names one set of a session's callbacks. It is random, so that no other client can use it.
type Holder uint64

// Inode is a file's number.
type Inode uint64

// Root is the root directory.
const Root Inode = 1

// Block names an append-only run of bytes.
type Block uint64

// Generation is a block's fencing stamp.
type Generation uint64

// Hold names a hold on blocks. It is the txid that took the hold.
type Hold uint64

// Column is a shard's place in its block: data columns first, then parity.
type Column uint32

// Instance tells one stored copy of a shard from any other, past or future.
type Instance uint64
