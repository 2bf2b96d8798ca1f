package state

import (
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// maxLostLocks bounds the losses that are remembered for one session.
const maxLostLocks = 256

// noteLostLock raises a session's fence, and remembers which file's locks it lost, so
// that its client can tell the processes that relied on them from the others.
func (tx *Tx) noteLostLock(s *Session, inode uint64) {
	if tx.view.Level() < wire.LevelHolds {
		s.Fence = uint64(tx.txid)
		return
	}
	s.UnlistedUntil = s.unlistedUntil()
	if listed := tx.view.seconds(lostLockTable, s.Id, maxLostLocks); len(listed) == maxLostLocks {
		s.UnlistedUntil = max(s.UnlistedUntil, listed[0])
		tx.txn.Delete(lostLockTable.key(s.Id, listed[0]))
	}
	s.Fence, s.ListedUntil = uint64(tx.txid), uint64(tx.txid)
	tx.txn.Set(lostLockTable.key(s.Id, s.Fence), encodeNumber(inode))
}

// unlistedUntil allows for a fence that was stored without its file.
func (s *Session) unlistedUntil() uint64 {
	if s.ListedUntil != s.Fence {
		return s.Fence
	}
	return s.UnlistedUntil
}

// LostLocks answers wire.LostLocks.
func (v View) LostLocks(r *wire.LostLocksRequest) (*wire.LostLocksReply, error) {
	s, err := v.Session(ids.Session(r.Session))
	if err != nil {
		return nil, err
	}
	reply := &wire.LostLocksReply{Fence: s.Fence, UnlistedUntil: s.unlistedUntil()}
	for key, value := range v.Scan(lostLockTable.within(s.Id)) {
		reply.Losses = append(reply.Losses, &wire.LostLock{Inode: decodeNumber(value), Txid: field(key, 1)})
	}
	return reply, nil
}
