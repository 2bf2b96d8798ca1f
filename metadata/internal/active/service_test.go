package active

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

func TestEveryDeclaredCallIsServedAndNoOther(t *testing.T) {
	simulate(t, func(w *world) {
		for name, d := range wire.Ops {
			if err := w.conn.Call(w.Context(), name, d.NewRequest(), new(wire.Empty)); errors.Is(err, errs.Unsupported) {
				w.Errorf("%s: %v", name, err)
			}
		}
		counts := ask(w, wire.Report, new(wire.Empty)).CallsByMethod
		for name, d := range wire.Ops {
			if counts[d.Label] == 0 {
				w.Errorf("%s was not counted", name)
			}
		}
		w.refused(w.conn.Call(w.Context(), "NameNode.Undeclared", new(wire.Empty), new(wire.Empty)), errs.Unsupported)
	})
}

func TestSafeModeRefusesEveryChange(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.connect()
		ask(w, wire.SetSafeMode, &wire.SafeModeRequest{On: true})
		for name, d := range wire.Ops {
			if d.Effect != wire.Changes {
				continue
			}
			request := d.NewRequest()
			if field := request.ProtoReflect().Descriptor().Fields().ByName("call"); field != nil {
				request.ProtoReflect().Set(field, protoreflect.ValueOfMessage(c.next().ProtoReflect()))
			}
			if err := w.conn.Call(w.Context(), name, request, new(wire.Empty)); !errors.Is(err, errs.ReadOnly) {
				w.Errorf("%s gave %v", name, err)
			}
		}
	})
}

func TestALongListIsRefused(t *testing.T) {
	simulate(t, func(w *world) {
		w.refused(try(w, wire.Claim, &wire.ClaimRequest{Call: w.connect().next(), Claim: make([]uint64, wire.MaxBatch+1)}), errs.TooBig)
	})
}

func TestNothingIsAnsweredOrSeenBeforeItIsCommitted(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.connect(), w.connect()
		w.paper.edit(func() { w.paper.stalled = true })
		first := w.start(func() error { return try(w, wire.Create, a.creating("f")) })
		first.waits(time.Second)
		second := w.start(func() error { return try(w, wire.Create, b.creating("f")) })
		second.waits(time.Second) // its error rests on the first
		w.refused(w.lookup("f"), errs.NotFound)
		w.paper.edit(func() { w.paper.stalled = false })
		w.must(first.ends(time.Second))
		w.refused(second.ends(time.Second), errs.Exists)
		w.must(w.lookup("f"))
	})
}

func TestACallThatHasRunKeepsItsResultWhateverFollows(t *testing.T) {
	simulate(t, func(w *world) {
		request := w.connect().creating("f")
		first := ask(w, wire.Create, request)
		w.takeOver()
		w.paper.edit(func() { w.paper.full = errs.NoSpace })
		ask(w, wire.SetSafeMode, &wire.SafeModeRequest{On: true})
		if again := ask(w, wire.Create, request); again.Attr.Inode != first.Attr.Inode {
			w.Errorf("it made inodes %d and %d", first.Attr.Inode, again.Attr.Inode)
		}
	})
}

func TestADeposedTermAnswersNoRead(t *testing.T) {
	simulate(t, func(w *world) {
		w.paper.edit(func() { w.paper.deposed = true })
		w.refused(w.lookup("f"), errs.NotActive)
	})
}

func TestAFullJournalTakesOnlyWhatDoesNotGrow(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.connect()
		f := c.create("f")
		w.paper.edit(func() { w.paper.full = errs.NoSpace })
		w.refused(try(w, wire.Create, c.creating("g")), errs.NoSpace)
		w.refused(try(w, wire.Commit, &wire.CommitRequest{Call: c.next(), Inode: f.Attr.Inode, Grant: f.Grant, Extents: []*wire.Extent{{Length: 1, Inline: []byte("x")}}}), errs.NoSpace)
		ask(w, wire.Commit, &wire.CommitRequest{Call: c.next(), Inode: f.Attr.Inode, Grant: f.Grant, Truncate: new(int64(0))})
		w.must(c.remove("f"))
	})
}

func TestALeaseIsTakenOnlyFromASilentHolder(t *testing.T) {
	simulate(t, func(w *world) {
		holder, other := w.connect(), w.connect()
		f := holder.create("f")
		acquire := func() error {
			return try(w, wire.Acquire, &wire.AcquireRequest{Call: other.next(), Inode: f.Attr.Inode})
		}
		w.refused(acquire(), errs.Busy)
		ask(w, wire.AwaitLease, &wire.AwaitLeaseRequest{Session: other.id, Inode: f.Attr.Inode})
		if recalls := ask(w, wire.Renew, &wire.RenewRequest{Session: holder.id}).Recalls; len(recalls) != 1 || recalls[0].Grant != f.Grant {
			w.Fatalf("the recalls are %v", recalls)
		}
		time.Sleep(w.node.Config.Leases.SoftLimit.Duration * 3 / 4)
		w.takeOver() // which gives a fresh period
		time.Sleep(w.node.Config.Leases.SoftLimit.Duration * 3 / 4)
		w.refused(acquire(), errs.Busy)
		time.Sleep(w.node.Config.Leases.SoftLimit.Duration / 2)
		w.must(acquire())
		w.refused(try(w, wire.Commit, &wire.CommitRequest{Call: holder.next(), Inode: f.Attr.Inode, Grant: f.Grant}), errs.Fenced)
	})
}

func TestTheFeatureLevelWaitsForEveryNameNode(t *testing.T) {
	simulate(t, func(w *world) {
		// The state of the first release has no level.
		w.lagging.Store(true)
		w.term.Load().Stop()
		data, err := proto.Marshal(&store.Record{Writes: []*store.Write{{Key: []byte{store.FormatKey}, Delete: true}}})
		w.must(err)
		w.must(w.node.Store.Apply([]journal.Record{{Txid: w.node.Store.Applied() + 1, Data: data}}, nil))
		w.term.Store(nil)
		var highest atomic.Uint32
		w.node.Apply = func(records []journal.Record, _ []*store.Record, observe func(ids.Txid, *store.Record)) error {
			for _, r := range records {
				record, _ := store.Decode(r)
				highest.Store(max(highest.Load(), record.Format))
			}
			return w.node.Store.Apply(records, observe)
		}
		w.takeOver()
		time.Sleep(time.Minute)
		w.connect().create("f")
		hold := &wire.TakeHoldRequest{Seconds: 1}
		if err := try(w, wire.TakeHold, hold); !errors.Is(err, errs.Unsupported) || !strings.Contains(err.Error(), "nn2") || highest.Load() != 1 {
			w.Fatalf("a hold gave %v, and a record had format %d", err, highest.Load())
		}
		w.lagging.Store(false)
		time.Sleep(time.Minute)
		if ask(w, wire.TakeHold, hold); highest.Load() != wire.FeatureLevel {
			w.Fatalf("the records have format %d", highest.Load())
		}
	})
}
