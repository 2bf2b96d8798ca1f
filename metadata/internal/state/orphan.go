package state

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (tx *Tx) orphan(n *Inode) {
	n.Attr.Links, n.Orphaned, n.Parent, n.Name = 0, uint64(tx.txid), 0, nil
	var volume []byte
	if n.Attr.Volume != 0 {
		volume = encodeNumber(n.Attr.Volume)
	}
	tx.txn.Set(orphanTable.key(n.Orphaned, n.number()), volume)
	tx.editTotals().Orphans++
}

func (tx *Tx) unorphan(n *Inode) {
	for _, session := range tx.view.seconds(claimTable, n.number(), maxSessions) {
		tx.unclaim(n.number(), session)
	}
	tx.unlist(n)
}

func (tx *Tx) unlist(n *Inode) {
	tx.txn.Delete(orphanTable.key(n.Orphaned, n.number()))
	tx.editTotals().Orphans--
	n.Orphaned = 0
}

func (tx *Tx) claim(inode uint64) {
	tx.txn.Set(claimTable.key(inode, tx.session.Id), nil)
	tx.txn.Set(claimIndex.key(tx.session.Id, inode), nil)
}

func (tx *Tx) unclaim(inode, session uint64) {
	tx.txn.Delete(claimTable.key(inode, session))
	tx.txn.Delete(claimIndex.key(session, inode))
}

// Claim answers wire.Claim.
func (tx *Tx) Claim(r *wire.ClaimRequest) (*wire.Empty, error) {
	for _, inode := range r.Claim {
		if n, _ := tx.inode(inode); n.GetOrphaned() != 0 && n.within(tx.limits.Volumes) {
			tx.claim(inode)
		}
	}
	for _, inode := range r.Unclaim {
		tx.unclaim(inode, tx.session.Id)
	}
	return new(wire.Empty), nil
}

// Orphans returns up to wire.MaxBatch of the inodes orphaned after a txid and, if
// there are more, the txid that this page reaches. A record orphans one inode.
func (v View) Orphans(after ids.Txid) (inodes []uint64, until ids.Txid) {
	return v.OrphansIn(nil, after)
}

// OrphansIn is Orphans, less those of other volumes.
func (v View) OrphansIn(volumes credentials.Volumes, after ids.Txid) (inodes []uint64, until ids.Txid) {
	scanned := 0
	for key, value := range v.Scan(orphanTable.above(uint64(after))) {
		var volume ids.Volume
		if len(value) > 0 {
			volume = ids.Volume(decodeNumber(value))
		}
		if volumes.Reach(volume) {
			inodes = append(inodes, field(key, 1))
		}
		if scanned++; scanned == wire.MaxBatch {
			return inodes, ids.Txid(field(key, 0))
		}
	}
	return inodes, 0
}

// Reclaim frees those of the inodes that were orphaned by a txid which every
// live session has seen, and that nobody claims or leases. It returns the ones left to do.
func (tx *Tx) Reclaim(inodes []uint64, seen ids.Txid) (left []uint64) {
	if len(inodes) == 0 {
		return nil
	}
	// Few files have either, and one look for all spares a look for each.
	low, high := slices.Min(inodes), slices.Max(inodes)
	claims, locks := tx.view.hasAny(claimTable, low, high), tx.view.hasAny(LockTable, low, high)
	for i, inode := range inodes {
		if tx.spent(backgroundBudget) {
			return inodes[i:]
		}
		n, _ := tx.inode(inode)
		if n.GetOrphaned() == 0 || n.Orphaned > uint64(seen) || claims && len(tx.view.seconds(claimTable, inode, 1)) > 0 {
			continue
		}
		// A writer may be cut off, or not yet have heard that it made the file.
		if tx.view.has(LeaseTable.key(inode)) {
			continue
		}
		if tx.free(n); locks {
			tx.dropAllLocks(inode)
		}
	}
	return nil
}

// free removes an inode at once, so that nobody sees it half gone. Extents that
// do not fit the record are left for TrimOverhang.
func (tx *Tx) free(n *Inode) {
	inode := n.number()
	tx.editTotals().Inodes--
	tx.recharge(inode, Share{})
	tx.retireXattrs(n)
	// Most files are in one piece, which is found without a scan.
	if only := new(wire.Extent); n.Extents == 1 && tx.view.load(extentTable.key(inode, uint64(n.Attr.Size)), only) {
		tx.cut(n, only, 0, wire.MaxFileSize)
	}
	if n.Extents > 0 && !tx.clear(n, 0, wire.MaxFileSize, backgroundBudget) {
		tx.txn.Set(overhangTable.key(inode), append(encodeNumber(n.Attr.Volume), encodeNumber(n.Orphaned)...))
	} else if n.Overhang {
		tx.txn.Delete(overhangTable.key(inode))
	}
	for _, x := range tx.view.xattrs(n) {
		tx.txn.Delete(xattrTable.named(inode, x.Name))
	}
	tx.unlist(n)
	if n.Rewrite {
		tx.txn.Delete(rewriteTable.key(inode))
	}
	delete(tx.inodes, ids.Inode(inode))
	tx.txn.Delete(inodeTable.key(inode))
}
