package active

import (
	"testing"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestAResumedSessionRefusesTheLastProcessAndTellsWhatItDid(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.connect()
		ran, refused, late := c.creating("ran"), c.creating("ran"), c.creating("late")
		made := ask(w, wire.Create, ran)
		w.refused(try(w, wire.Create, refused), errs.Exists)
		request := &wire.ResumeRequest{Session: c.id, First: 100, Calls: []uint64{ran.Call.Sequence, refused.Call.Sequence, late.Call.Sequence}}
		// The second time is for a successor that has died too, and a new active.
		for range 2 {
			reply := ask(w, wire.Resume, request)
			if len(reply.Succeeded) != 1 || reply.Succeeded[0].Sequence != ran.Call.Sequence || len(reply.Leases) != 1 || reply.Leases[0].Grant != made.Grant {
				t.Fatalf("resuming gave %v", reply)
			}
			w.refused(try(w, wire.Create, late), errs.Fenced)
			w.takeOver()
		}
		w.refused(w.lookup("late"), errs.NotFound)
		c.sequence.Store(request.First - 1)
		c.create("late")
	})
}
