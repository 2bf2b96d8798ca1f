package state

import (
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Resume answers wire.Resume. The floor stays, so the results outlast a successor that dies too.
func (tx *Tx) Resume(r *wire.ResumeRequest) (*wire.ResumeReply, error) {
	s, err := tx.view.Session(ids.Session(r.Session))
	if err != nil {
		return nil, err
	}
	if r.First > s.Resumed {
		tx.SealAll(ids.Session(s.Id))
		s = tx.editSession(s.Id)
		if s.Resumed = r.First; s.Info != nil {
			s.Info.Pid = r.Pid
		}
	}
	reply := &wire.ResumeReply{
		Fence: s.Fence, DefaultPolicy: wire.NewLayout(tx.policy), Claims: tx.view.secondsAfter(claimIndex, s.Id, r.ClaimsAfter),
	}
	for _, sequence := range r.Calls {
		if result := new(Result); tx.view.load(resultTable.key(s.Id, sequence), result) && result.ErrorKind == "" {
			reply.Succeeded = append(reply.Succeeded, &wire.Succeeded{Sequence: sequence, Reply: result.Reply})
		}
	}
	for _, inode := range tx.view.secondsAfter(leaseIndex, s.Id, r.LeasesAfter) {
		reply.Leases = append(reply.Leases, &wire.Lease{Inode: inode, Grant: uint64(tx.view.Lease(ids.Inode(inode)).Grant)})
	}
	return reply, nil
}

// secondsAfter returns a page of the second numbers under n that are above after.
func (v View) secondsAfter(t Table, n, after uint64) (found []uint64) {
	_, from := t.within(n, after)
	_, to := t.within(n)
	for key := range v.Scan(from, to) {
		if found = append(found, field(key, 1)); len(found) == wire.MaxBatch {
			break
		}
	}
	return found
}
