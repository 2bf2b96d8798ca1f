package state

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	maxSessions    = 4096
	maxSessionInfo = 8 << 10
	// maxUnanswered bounds how far a call may be ahead of its session's floor, and
	// so the results that a session can make the NameNode keep.
	maxUnanswered = 1 << 20
	// floorStep bounds the results that one call drops.
	floorStep = 256
)

// Session returns a session that has not ended, or errs.Expired.
func (v View) Session(id ids.Session) (*Session, error) {
	s := new(Session)
	if !v.load(sessionTable.key(uint64(id)), s) || s.Ended {
		return nil, errs.Expired.Errorf("session %d has ended", id)
	}
	return s, nil
}

// Sessions returns every session, with those that have ended but still hold something.
func (v View) Sessions() []*Session {
	var all []*Session
	for key, value := range v.Scan(sessionTable.within()) {
		if s := new(Session); v.decode(key, value, s) {
			all = append(all, s)
		}
	}
	return all
}

// Describe counts what a session holds, for the holder of a certificate.
func (v View) Describe(s *Session, id credentials.Identity) *wire.SessionReport {
	report := &wire.SessionReport{
		Session: s.Id, Info: s.Info, OpenBlocks: s.OpenBlocks,
		Leases: v.count(leaseIndex, s.Id), Locked: v.count(lockIndex, s.Id),
	}
	if top := s.Info.GetTop(); top != 0 && v.tellsPath(id, top) {
		report.Subdir = v.pathOf(top)
	}
	return report
}

// editSession returns a session that something in the state names.
func (tx *Tx) editSession(id uint64) *Session {
	s := tx.sessions[ids.Session(id)]
	if s == nil {
		if s = new(Session); !tx.view.load(sessionTable.key(id), s) {
			tx.txn.Fail(errs.Corrupt.Errorf("session %d holds something but does not exist", id))
		}
		tx.sessions[ids.Session(id)] = s
	}
	return s
}

// OpenSession answers wire.OpenSession.
func (tx *Tx) OpenSession(info *wire.SessionInfo) (*wire.OpenSessionReply, error) {
	totals := tx.editTotals()
	switch {
	case totals.Sessions >= maxSessions:
		return nil, errs.TooBig.Errorf("the cluster has its limit of %d sessions: end some with 'steadfs admin evict'", maxSessions)
	case codec.Size(info) > maxSessionInfo:
		return nil, errs.TooBig.Errorf("a session's host and mount point may take %d bytes", maxSessionInfo)
	}
	totals.Sessions++
	totals.LastSession++
	tx.sessions[ids.Session(totals.LastSession)] = &Session{Id: totals.LastSession, Info: info, Floor: 1}
	return &wire.OpenSessionReply{Session: totals.LastSession, Txid: uint64(tx.txid), DefaultPolicy: wire.NewLayout(tx.policy)}, nil
}

// BindSession gives a session that tx has opened to the holder of a certificate.
func (tx *Tx) BindSession(id uint64, owner string) { tx.editSession(id).Owner = owner }

// Once runs a session's mutation unless it has run before, and returns its
// result, which it stores in the same write set. An error means that there is no
// result yet (ErrAgain, errs.Overloaded, ExclusiveError) or that there never will be.
func (tx *Tx) Once(call *wire.Call, run func() (proto.Message, error)) (*Result, error) {
	s, err := tx.view.Session(ids.Session(call.GetSession()))
	if err != nil {
		return nil, err
	}
	if call.Sequence < max(s.Floor, call.Floor, s.Resumed) {
		return nil, errs.Fenced.Errorf("call %d of session %d was given up", call.Sequence, s.Id)
	}
	if call.Sequence-call.Floor >= maxUnanswered || call.Sequence-s.Floor >= 2*maxUnanswered {
		return nil, errs.Overloaded.Errorf("session %d has too many unanswered calls", s.Id)
	}
	key, result := resultTable.key(s.Id, call.Sequence), new(Result)
	if tx.mayHaveRun(s.Id, call.Sequence) && tx.view.load(key, result) {
		tx.Replayed = true
		return result, nil
	}
	tx.session, tx.sessions[ids.Session(s.Id)], tx.witness.uid = s, s, call.Uid
	var reply proto.Message
	if call.Fence != nil && *call.Fence < s.Fence {
		err = errs.LockLost
	} else {
		reply, err = run()
	}
	if err == nil || errors.Is(err, ErrAgain) {
		err = cmp.Or(tx.checkQuotas(), err)
	}
	if tx.foreign != 0 {
		return nil, ExclusiveError{tx.foreign}
	}
	if errors.Is(err, ErrAgain) || errors.Is(err, errs.Overloaded) {
		return nil, err
	}
	if err == nil {
		result.Reply, err = codec.Marshal(reply)
	}
	if err != nil {
		tx.Undo()
		result.ErrorKind, result.Error = string(errs.KindOf(err)), []byte(err.Error())
	}
	tx.put(key, result)
	s = tx.editSession(s.Id)
	for floor := min(call.Floor, s.Floor+floorStep); s.Floor < floor; s.Floor++ {
		tx.txn.Delete(resultTable.key(s.Id, s.Floor))
	}
	return result, nil
}

// Unused has, by session, a sequence number from which no call has a result. It spares looking
// for one in the store, and holds as long as every change is made with it.
type Unused map[ids.Session]uint64

// maxUnused bounds the sessions in an Unused.
const maxUnused = 64 << 10

// KnowUnused comes before Once.
func (tx *Tx) KnowUnused(u Unused) { tx.unused = u }

// mayHaveRun also takes the number for used.
func (tx *Tx) mayHaveRun(session, sequence uint64) bool {
	if tx.unused == nil {
		return true
	}
	from, known := tx.unused[ids.Session(session)]
	if !known {
		if len(tx.unused) >= maxUnused {
			clear(tx.unused)
		}
		_, end := resultTable.within(session)
		for key := range tx.view.Scan(resultTable.key(session, sequence), end) {
			from = field(key, 1) + 1
		}
	}
	tx.unused[ids.Session(session)] = max(from, sequence+1)
	return sequence < from
}

// Into returns the result's error, or fills in reply.
func (r *Result) Into(reply proto.Message) error {
	if r.ErrorKind != "" {
		return errs.Kind(r.ErrorKind).Errorf("%s", r.Error)
	}
	return codec.Unmarshal(r.Reply, reply)
}

// EndSession refuses a session from now on, releases all that it holds, and
// forgets it.
func (tx *Tx) EndSession(id ids.Session) error {
	n := uint64(id)
	if !tx.view.has(sessionTable.key(n)) {
		return nil
	}
	tx.editSession(n).Ended = true
	// Blocks go first, so that no lease is free while its holder can still append.
	tx.sealAll(n)
	for _, held := range []struct {
		table   Table
		release func(item uint64)
	}{
		{leaseIndex, func(inode uint64) { tx.dropLease(inode, n) }},
		{lockIndex, func(inode uint64) { tx.dropLocks(inode, n) }},
		{claimIndex, func(inode uint64) { tx.unclaim(inode, n) }},
		{lostLockTable, func(txid uint64) { tx.txn.Delete(lostLockTable.key(n, txid)) }},
		{resultTable, func(sequence uint64) { tx.txn.Delete(resultTable.key(n, sequence)) }},
	} {
		// A file's locks can be large, so few go in one record.
		limit := backgroundBudget
		if held.table == lockIndex {
			limit = 8
		}
		items := tx.view.seconds(held.table, n, limit)
		for _, item := range items {
			held.release(item)
		}
		if len(items) == limit {
			return ErrAgain
		}
	}
	delete(tx.sessions, id)
	tx.txn.Delete(sessionTable.key(n))
	tx.editTotals().Sessions--
	return nil
}

// MaxCacheNotes fit one record, however long their sessions' descriptions are.
const MaxCacheNotes = 2 << 20 / maxSessionInfo

// CacheNote is what a new active must assume of a session.
type CacheNote struct {
	Session ids.Session
	Cache   Cache
	// Left is zero, or what is left of a term that will not be renewed without another note.
	Left time.Duration
}

// SetCache records the notes. It fails if the only one is of a session that has ended.
func (tx *Tx) SetCache(notes []CacheNote) error {
	for _, n := range notes {
		s, err := tx.view.Session(n.Session)
		if err != nil && len(notes) == 1 {
			return err
		}
		if ms := uint32((n.Left + time.Millisecond - 1).Milliseconds()); err == nil && (s.Cache != n.Cache || s.TermLeftMs != ms) {
			s = tx.editSession(s.Id)
			s.Cache, s.TermLeftMs = n.Cache, ms
		}
	}
	return nil
}
