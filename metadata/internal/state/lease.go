package state

import (
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Lease is a session's right to write a file. The zero Lease means that nobody has it.
type Lease struct {
	Holder ids.Session
	Grant  ids.Grant
}

// Held reports whether anyone has the lease.
func (l Lease) Held() bool { return l.Holder != 0 }

// Lease returns a file's lease.
func (v View) Lease(inode ids.Inode) Lease {
	stored := new(StoredLease)
	v.load(LeaseTable.key(uint64(inode)), stored)
	return Lease{ids.Session(stored.Session), ids.Grant(stored.Grant)}
}

// giveLease returns the new lease's grant.
func (tx *Tx) giveLease(n *Inode) uint64 {
	tx.put(LeaseTable.key(n.number()), &StoredLease{Session: tx.session.Id, Grant: uint64(tx.txid), Directory: n.isDir()})
	tx.txn.Set(leaseIndex.key(tx.session.Id, n.number()), nil)
	return uint64(tx.txid)
}

func (tx *Tx) dropLease(inode, session uint64) {
	tx.txn.Delete(LeaseTable.key(inode))
	tx.txn.Delete(leaseIndex.key(session, inode))
}

func (tx *Tx) holds(inode, grant uint64) bool {
	return tx.view.Lease(ids.Inode(inode)) == Lease{ids.Session(tx.session.Id), ids.Grant(grant)}
}

// leased returns a file that the caller may write under grant.
func (tx *Tx) leased(inode, grant uint64) (*Inode, error) {
	n, err := tx.file(inode)
	if err == nil && (!tx.holds(inode, grant) || grant < tx.session.Fence) {
		return nil, errs.Fenced.Errorf("session %d lost its right to write inode %d", tx.session.Id, inode)
	}
	return n, err
}

// Acquire answers wire.Acquire. due says whether it is the caller's turn, given
// another session's lease or none; if it is, that lease is taken by force.
func (tx *Tx) Acquire(r *wire.AcquireRequest, due func(Lease) bool) (*wire.Changed, error) {
	n, err := tx.file(r.Inode)
	if err != nil {
		return nil, err
	}
	if r.Fence < tx.session.Fence {
		return nil, errs.Fenced.Errorf("session %d lost a lock after this file was opened", tx.session.Id)
	}
	if r.Size != nil && *r.Size != n.Attr.Size {
		return nil, errs.Busy
	}
	if lease := tx.view.Lease(ids.Inode(r.Inode)); lease.Holder != ids.Session(tx.session.Id) {
		if !due(lease) {
			return nil, errs.Busy
		}
		tx.BreakLease(ids.Inode(r.Inode), lease.Holder)
	}
	reply := tx.reply(n)
	reply.Grant = tx.giveLease(n)
	return reply, nil
}

// BreakLease takes a file's lease by force, if holder has it, and recovers the
// holder's open blocks.
func (tx *Tx) BreakLease(inode ids.Inode, holder ids.Session) {
	if lease := tx.view.Lease(inode); lease.Held() && lease.Holder == holder {
		tx.dropLease(uint64(inode), uint64(holder))
		// The holder of a directory must hear of this before it decides anything more there.
		if n, err := tx.inode(uint64(inode)); err == nil && n.isDir() {
			tx.show(n)
		} else {
			tx.SealAll(holder)
		}
	}
}

// Release answers wire.Release.
func (tx *Tx) Release(r *wire.ReleaseRequest) (*wire.Empty, error) {
	for _, g := range r.Leases {
		if tx.holds(g.Inode, g.Grant) {
			tx.dropLease(g.Inode, tx.session.Id)
		}
	}
	for _, id := range r.Seal {
		if tx.view.has(OpenBlockTable.key(tx.session.Id, id)) {
			tx.Seal(ids.Block(id))
		}
	}
	return new(wire.Empty), nil
}

// OpenFiles answers wire.OpenFiles.
func (v View) OpenFiles(r *wire.InodeRequest) (*wire.OpenFilesReply, error) {
	const pageSize = 256 // paths and mount points can be long
	reply := new(wire.OpenFilesReply)
	for key, value := range v.Scan(LeaseTable.above(r.Inode)) {
		if reply.More = len(reply.Files) == pageSize; reply.More {
			break
		}
		lease, holder := new(StoredLease), new(Session)
		if v.decode(key, value, lease); lease.Directory {
			continue
		}
		v.load(sessionTable.key(lease.Session), holder)
		inode := field(key, 0)
		reply.Files = append(reply.Files, &wire.OpenFile{Inode: inode, Path: v.pathOf(inode), Session: lease.Session, Info: holder.Info})
	}
	return reply, nil
}
