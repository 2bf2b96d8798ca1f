package state

import (
	"errors"
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const root = uint64(ids.Root)

var policy = ids.Layout{Data: 3, Parity: 2}

// ledger is a NameNode with no journal: each record is applied at once.
type ledger struct {
	*testing.T
	store    *store.Store
	sequence uint64
	// between runs after each record that is not an operation's last.
	between func()
	// largest is the most keys that a record has written.
	largest int
	// applied, unless nil, is told the size of each record.
	applied func(int)
}

func newLedger(t *testing.T) *ledger {
	l := blankLedger(t)
	l.must(l.run(func(tx *Tx) error { return tx.MakeRoot(0, 0) }))
	return l
}

func blankLedger(t *testing.T) *ledger {
	s, err := store.Open(vfs.NewMem(), "/", slog.New(slog.DiscardHandler), nil)
	l := &ledger{T: t, store: s, between: func() {}}
	l.must(err)
	t.Cleanup(func() { l.must(s.Close()) })
	return l
}

func (l *ledger) must(err error) {
	if l.Helper(); err != nil {
		l.Fatal(err)
	}
}

func (l *ledger) refused(err, want error) {
	if l.Helper(); !errors.Is(err, want) {
		l.Fatalf("got %v, want %v", err, want)
	}
}

func (l *ledger) run(op func(*Tx) error) error {
	for {
		overlay, err := l.store.Overlay()
		l.must(err)
		txid := l.store.Applied() + 1
		txn := overlay.Begin(txid)
		tx := Begin(txn, txid, time.Unix(int64(txid), 0), policy)
		if err = op(tx); err != nil && !errors.Is(err, ErrAgain) {
			tx.Undo()
		}
		tx.Flush()
		overlay.Close()
		l.must(txn.Err())
		l.apply(txn.Writes()...)
		if !errors.Is(err, ErrAgain) {
			return err
		}
		l.between()
	}
}

func (l *ledger) apply(writes ...*store.Write) {
	data, err := proto.Marshal(&store.Record{Writes: writes})
	l.must(err)
	if l.largest = max(l.largest, len(writes)); l.applied != nil {
		l.applied(len(data))
	}
	l.must(l.store.Apply([]journal.Record{{Txid: l.store.Applied() + 1, Data: data}}, nil))
}

func (l *ledger) look(f func(View)) {
	view, err := l.store.View()
	l.must(err)
	defer view.Close()
	f(View{view})
	l.must(view.Err())
}

func (l *ledger) audit() {
	l.Helper()
	l.look(func(v View) {
		if problems := v.Audit(); len(problems) > 0 {
			l.Fatalf("at txid %d: %q", v.Txid(), problems)
		}
	})
}

func (l *ledger) totals() (t *Totals) {
	l.look(func(v View) { t = v.Totals() })
	return t
}

// tidy does the NameNode's background work.
func (l *ledger) tidy() {
	var orphans []uint64
	l.look(func(v View) { orphans, _ = v.Orphans(0) })
	l.must(l.run(func(tx *Tx) error {
		if orphans = tx.Reclaim(orphans, tx.txid); len(orphans) > 0 {
			return ErrAgain
		}
		return nil
	}))
	l.must(l.run((*Tx).TrimOverhang))
	l.must(l.run((*Tx).SpreadPolicy))
}

// client is a session.
type client struct {
	*ledger
	id uint64
}

func (l *ledger) connect() client {
	c := client{ledger: l}
	l.must(l.run(func(tx *Tx) error {
		reply, err := tx.OpenSession(&wire.SessionInfo{Host: "host"})
		c.id = reply.GetSession()
		return err
	}))
	return c
}

func (c client) next() *wire.Call {
	c.sequence++
	return &wire.Call{Session: c.id, Sequence: c.sequence, Floor: c.sequence}
}

func send[Request, Reply any](c client, method func(*Tx, *Request) (*Reply, error), r *Request) (*Reply, error) {
	return resend(c, c.next(), method, r)
}

func resend[Request, Reply any](c client, call *wire.Call, method func(*Tx, *Request) (*Reply, error), r *Request) (*Reply, error) {
	var result *Result
	err := c.run(func(tx *Tx) (err error) {
		result, err = tx.Once(call, func() (proto.Message, error) {
			reply, err := method(tx, r)
			return any(reply).(proto.Message), err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	reply := new(Reply)
	return reply, result.Into(any(reply).(proto.Message))
}

func (c client) create(name string) *wire.Lease {
	reply, err := send(c, (*Tx).Create, &wire.CreateRequest{Parent: root, Name: []byte(name), Mode: syscall.S_IFREG | 0o644, Lease: true})
	c.must(err)
	return &wire.Lease{Inode: reply.Attr.Inode, Grant: reply.Grant}
}

func (c client) remove(name string) {
	_, err := send(c, (*Tx).Remove, &wire.RemoveRequest{Parent: root, Name: []byte(name)})
	c.must(err)
}

// allocate opens a block, and returns the end that it has when full.
func (c client) allocate() *wire.BlockEnd {
	b, err := send(c, func(tx *Tx, _ *wire.Empty) (*Block, error) {
		return tx.Allocate(policy, policy, false, []string{"a", "b", "c", "d", "e"})
	}, nil)
	c.must(err)
	return &wire.BlockEnd{Block: b.Id, Generation: b.Generation, Length: policy.Capacity()}
}

func (c client) commit(g *wire.Lease, r *wire.CommitRequest) error {
	r.Inode, r.Grant = g.Inode, g.Grant
	var progress Progress
	_, err := send(c, func(tx *Tx, r *wire.CommitRequest) (*wire.Changed, error) { return tx.Commit(r, &progress) }, r)
	return err
}

func (c client) acquire(inode, fence uint64, force bool) (*wire.Lease, error) {
	reply, err := send(c, func(tx *Tx, r *wire.AcquireRequest) (*wire.Changed, error) {
		return tx.Acquire(r, func(held Lease) bool { return !held.Held() || force })
	}, &wire.AcquireRequest{Inode: inode, Fence: fence})
	return &wire.Lease{Inode: inode, Grant: reply.GetGrant()}, err
}

func (c client) lock(inode uint64, lock *wire.Lock, force bool) error {
	_, err := send(c, func(tx *Tx, r *wire.SetLockRequest) (*wire.Changed, error) {
		return tx.SetLock(r, func(ids.Session) bool { return force })
	}, &wire.SetLockRequest{Inode: inode, Lock: lock})
	return err
}

func (c client) end() { c.must(c.run(func(tx *Tx) error { return tx.EndSession(ids.Session(c.id)) })) }
