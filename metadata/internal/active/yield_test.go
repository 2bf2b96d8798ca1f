package active

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestUndoYieldsOnlyToAShortageThatLastsOrRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 8 * time.Second
		var y yielding
		expect := func(what string, after time.Duration, short, want bool) {
			t.Helper()
			time.Sleep(after)
			if got := y.due(short, pause); got != want {
				t.Errorf("%s: due is %t", what, got)
			}
		}
		expect("as the term begins", 0, true, false)
		expect("when all have reported", pause-1, false, false)
		expect("a new shortage", pause-1, true, false)
		expect("one that has lasted", 1, true, true)
		y.yielded = time.Now()
		expect("while room returns", pause/8, true, false)
		y.refused = time.Now()
		expect("for a writer", 0, false, true)
	})
}

func TestAWriterWaitsForTheRoomThatTheCompactorHasTaken(t *testing.T) {
	simulate(t, func(w *world) {
		c, compactor := w.connect(), w.connect()
		// After a time, only the compactor has room.
		expect := func(after time.Duration, want error) {
			w.Helper()
			time.Sleep(after)
			for i := range 5 {
				_, err := w.node.Blocks.Heartbeat(w.Context(), &wire.HeartbeatRequest{Node: fmt.Sprint("dn", i), Reported: true, Capacity: 1 << 30, ReclaimRoom: 1 << 29})
				w.must(err)
			}
			w.refused(try(w, wire.Allocate, &wire.AllocateRequest{Call: c.next()}), want)
		}
		beginCopy := func() {
			ask(w, wire.Allocate, &wire.AllocateRequest{Call: compactor.next(), Reclaims: true, Background: true})
		}
		const wait = 5 * time.Second
		expect(0, errs.NoSpace)
		beginCopy()
		expect(wait-1, errs.Overloaded)
		expect(1, errs.NoSpace)
		beginCopy() // the first came to nothing
		expect(0, errs.NoSpace)
		ask(w, wire.Swap, &wire.SwapRequest{Call: compactor.next()})
		expect(wait-1, errs.Overloaded)
		expect(1, errs.NoSpace)
	})
}
