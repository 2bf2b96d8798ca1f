package state

import (
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestARetryGetsTheFirstResult(t *testing.T) {
	c := newLedger(t).connect()
	mkdir := &wire.CreateRequest{Parent: root, Name: []byte("d"), Mode: syscall.S_IFDIR}
	call := func(sequence, floor uint64) *wire.Call {
		return &wire.Call{Session: c.id, Sequence: sequence, Floor: floor}
	}
	first, err := resend(c, call(1, 1), (*Tx).Create, mkdir)
	c.must(err)
	_, err = resend(c, call(2, 1), (*Tx).Create, mkdir)
	c.refused(err, errs.Exists)
	_, err = resend(c, call(3, 1), (*Tx).Remove, &wire.RemoveRequest{Parent: root, Name: mkdir.Name, Directory: true})
	c.must(err)

	again, err := resend(c, call(1, 1), (*Tx).Create, mkdir)
	c.must(err)
	if diff := cmp.Diff(first, again, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
	_, err = resend(c, call(2, 1), (*Tx).Create, mkdir)
	c.refused(err, errs.Exists)

	_, err = resend(c, call(4, 4), (*Tx).Release, &wire.ReleaseRequest{})
	c.must(err)
	_, err = resend(c, call(1, 1), (*Tx).Create, mkdir)
	c.refused(err, errs.Fenced)
	c.end()
	_, err = resend(c, call(5, 5), (*Tx).Create, mkdir)
	c.refused(err, errs.Expired)
	c.look(func(v View) {
		_, err := v.Lookup(&wire.LookupRequest{Parent: root, Name: mkdir.Name})
		c.refused(err, errs.NotFound)
	})
	c.audit()
}

func TestABrokenLeaseFencesItsHolderAndSealsItsBlocks(t *testing.T) {
	l := newLedger(t)
	old, usurper := l.connect(), l.connect()
	grant, other, end := old.create("f"), old.create("other"), old.allocate()
	end.Length = policy.StripeSize()
	write := func() *wire.CommitRequest {
		return &wire.CommitRequest{Extents: []*wire.Extent{{Length: 10, Block: end.Block}}, Ends: []*wire.BlockEnd{end}}
	}
	l.must(old.commit(grant, write()))
	_, err := usurper.acquire(grant.Inode, 0, false)
	l.refused(err, errs.Busy)
	_, err = usurper.acquire(grant.Inode, 0, true)
	l.must(err)

	l.refused(old.commit(grant, write()), errs.Fenced)
	l.refused(old.commit(other, write()), errs.Sealed)
	l.look(func(v View) {
		if b := v.Block(ids.Block(end.Block)); !b.Sealed() || b.Generation <= end.Generation || b.Length != end.Length {
			t.Errorf("the recovered block is %v", b)
		}
	})
	_, err = old.acquire(grant.Inode, 0, true)
	l.must(err)
	l.refused(old.commit(grant, &wire.CommitRequest{Size: 99}), errs.Fenced)
	l.audit()
}

func TestALockTakenByForceFencesEveryOpenHandle(t *testing.T) {
	l := newLedger(t)
	old, usurper := l.connect(), l.connect()
	lockFile, data := old.create("lock"), old.create("data")
	whole := &wire.Lock{Type: wire.Lock_WRITE, Last: 100}
	l.must(old.lock(lockFile.Inode, whole, false))
	l.refused(usurper.lock(lockFile.Inode, whole, false), errs.Busy)
	l.must(usurper.lock(lockFile.Inode, whole, true))
	fence := uint64(l.store.Applied())

	l.refused(old.commit(data, &wire.CommitRequest{Size: 1}), errs.Fenced)
	_, err := old.acquire(data.Inode, 0, false)
	l.refused(err, errs.Fenced)
	reopened, err := old.acquire(data.Inode, fence, false)
	l.must(err)
	l.must(old.commit(reopened, &wire.CommitRequest{Size: 1}))
	l.audit()
}

func TestLocksMatchAModelOfEachByte(t *testing.T) {
	const size, owners = 12, 3
	l, dice := newLedger(t), rand.New(rand.NewPCG(1, 0))
	clients := []client{l.connect(), l.connect()}
	inode := clients[0].create("f").Inode
	var want [owners][size]wire.Lock_Type
	for range 1000 {
		owner, first := dice.IntN(owners), dice.IntN(size)
		lock := &wire.Lock{Type: wire.Lock_Type(dice.IntN(3)), Owner: uint64(owner), First: uint64(first), Last: uint64(first + dice.IntN(size-first))}
		var refusal error
		next := want
		for at := lock.First; at <= lock.Last; at++ {
			next[owner][at] = lock.Type
			for other, held := range want {
				if other != owner && min(held[at], lock.Type) != wire.Lock_NONE && max(held[at], lock.Type) == wire.Lock_WRITE {
					refusal = errs.Busy
				}
			}
		}
		if l.refused(clients[owner%2].lock(inode, lock, false), refusal); refusal == nil {
			want = next
		}
		var got [owners][size]wire.Lock_Type
		l.look(func(v View) {
			for _, held := range v.locks(inode) {
				for at := held.First; at <= held.Last; at++ {
					got[held.Owner][at] += held.Type
				}
			}
		})
		if got != want {
			t.Fatalf("after %v the locks are %v, want %v", lock, got, want)
		}
	}
	l.audit()
}

func TestEachRestoreNumbersAboveTheLast(t *testing.T) {
	const backup = 1000
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	first := Leap(backup, now)
	if second := Leap(backup, now.Add(time.Minute)); first < backup+1<<32 || second < first+10_000_000 {
		t.Errorf("a minute apart, restores start from %d and %d", first, second)
	}
	if got := Leap(first, time.Unix(0, 0)); got < first+1<<32 {
		t.Errorf("with no clock, a restore of %d starts from %d", first, got)
	}
}

func TestAnOrphanLastsAsLongAsItsLeaseOrClaims(t *testing.T) {
	l := newLedger(t)
	writer, reader := l.connect(), l.connect()
	grant, end := writer.create("f"), writer.allocate()
	l.must(writer.commit(grant, &wire.CommitRequest{Extents: []*wire.Extent{{Length: 10, Block: end.Block}}, Ends: []*wire.BlockEnd{end}}))
	unseen := l.store.Applied()
	writer.remove("f")
	l.tidy()
	l.must(writer.commit(grant, &wire.CommitRequest{Size: 20}))
	writer.end()
	l.must(l.run(func(tx *Tx) error { tx.Reclaim([]uint64{grant.Inode}, unseen); return nil }))
	_, err := send(reader, (*Tx).Claim, &wire.ClaimRequest{Claim: []uint64{grant.Inode}})
	l.must(err)
	if l.tidy(); l.totals().Orphans != 1 || l.totals().Blocks != 1 {
		t.Fatalf("with the orphan open, the totals are %v", l.totals())
	}
	reader.end()
	if l.tidy(); l.totals().Inodes != 1 || l.totals().Blocks != 0 {
		t.Fatalf("with the orphan closed, the totals are %v", l.totals())
	}
	l.audit()
}

func TestAChangeVouchedForBeforeALossIsRefused(t *testing.T) {
	l := newLedger(t)
	loser, taker := l.connect(), l.connect()
	lost, kept := loser.create("lost").Inode, loser.create("kept").Inode
	whole := &wire.Lock{Type: wire.Lock_WRITE, Last: 10}
	l.must(errors.Join(loser.lock(lost, whole, false), loser.lock(kept, whole, false), taker.lock(lost, whole, true)))
	remove := func(fence uint64) error {
		call := loser.next()
		call.Fence = &fence
		_, err := resend(loser, call, (*Tx).Remove, &wire.RemoveRequest{Parent: root, Name: []byte("kept")})
		return err
	}
	l.refused(remove(0), errs.LockLost)
	var reply *wire.LostLocksReply
	l.look(func(v View) { reply, _ = v.LostLocks(&wire.LostLocksRequest{Session: loser.id}) })
	if len(reply.Losses) != 1 || reply.Losses[0].Inode != lost || reply.Losses[0].Txid != reply.Fence || reply.UnlistedUntil != 0 {
		t.Fatalf("the losses are %v", reply)
	}
	l.must(remove(reply.Fence))
	loser.end()
	l.audit()
}
