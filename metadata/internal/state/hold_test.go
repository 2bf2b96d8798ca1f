package state

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// sealedFile writes a file with a block of its own, and returns the block.
func (c client) sealedFile(name string) uint64 {
	g, end := c.create(name), c.allocate()
	c.must(c.commit(g, &wire.CommitRequest{Extents: []*wire.Extent{{Length: 100, Block: end.Block}}, Ends: []*wire.BlockEnd{end}}))
	_, err := send(c, (*Tx).Release, &wire.ReleaseRequest{Leases: []*wire.Lease{g}, Seal: []uint64{end.Block}})
	c.must(err)
	return end.Block
}

func (l *ledger) takeHold(seconds int64) (r *wire.HoldRequest) {
	l.must(l.run(func(tx *Tx) error {
		h, err := tx.TakeHold(&wire.TakeHoldRequest{Seconds: seconds, Nonce: uint64(tx.txid)})
		r = &wire.HoldRequest{Id: h.GetId()}
		return err
	}))
	return r
}

func onHold[Reply any](l *ledger, method func(*Tx, *wire.HoldRequest) (*Reply, error), r *wire.HoldRequest) {
	l.must(l.run(func(tx *Tx) error {
		_, err := method(tx, r)
		return err
	}))
}

func (l *ledger) expectBlocks(want ...uint64) {
	l.Helper()
	l.tidy()
	l.must(l.run((*Tx).ReleaseHolds))
	l.audit()
	var got []uint64
	l.look(func(v View) {
		for b := range v.Blocks(0) {
			got = append(got, b.Id)
		}
	})
	if diff := cmp.Diff(want, got); diff != "" {
		l.Fatalf("blocks (-want +got):\n%s", diff)
	}
}

func TestAHoldKeepsExactlyWhatWasLive(t *testing.T) {
	l := newLedger(t)
	c := l.connect()
	early := c.sealedFile("early")
	first := l.takeHold(1e6)
	unsettled := c.sealedFile("unsettled") // the backup's image may name it
	onHold(l, (*Tx).SettleHold, first)
	later := c.sealedFile("later")
	c.remove("early")
	l.expectBlocks(early, unsettled, later)

	second := l.takeHold(1e5)
	onHold(l, (*Tx).SettleHold, second)
	c.sealedFile("never held")
	for _, name := range []string{"unsettled", "later", "never held"} {
		c.remove(name)
	}
	l.expectBlocks(early, unsettled, later)
	onHold(l, (*Tx).DropHold, first)
	l.expectBlocks(unsettled, later) // early had died before the second was taken
	onHold(l, (*Tx).DropHold, second)
	l.expectBlocks()
}

func TestAHoldEndsAtItsTimeOrIfNeverSettled(t *testing.T) {
	for _, settled := range []bool{true, false} {
		l := newLedger(t)
		c := l.connect()
		block := c.sealedFile("file")
		if settled {
			onHold(l, (*Tx).SettleHold, l.takeHold(50))
		} else {
			l.takeHold(1e6)
		}
		c.remove("file")
		l.expectBlocks(block)
		for range 60 { // each record takes a second
			l.apply()
		}
		l.expectBlocks()
	}
}

func TestLossCountsOnlyBytesThatAreGone(t *testing.T) {
	l := newLedger(t)
	c := l.connect()
	stored := map[ids.Block]int64{ids.Block(c.sealedFile("whole")): 100, ids.Block(c.sealedFile("cut")): 60, ids.Block(c.sealedFile("gone")): 0}
	l.look(func(v View) {
		got := v.LossWith(func(b ids.Block, _ ids.Layout) int64 { return stored[b] })
		if diff := cmp.Diff(Loss{Files: 2, Bytes: 140, Paths: []string{"/cut", "/gone"}}, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}
