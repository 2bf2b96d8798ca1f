package active

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestRecoverLeaseWaitsForAHolderThatAnswers(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.connect()
		slow, silent := c.create("slow"), c.create("silent")
		recovering := func(file *wire.Changed) pending {
			return w.start(func() error { return try(w, wire.RecoverLease, &wire.InodeRequest{Inode: file.Attr.Inode}) })
		}
		recovery := recovering(slow)
		recovery.waits(100 * time.Millisecond)
		ask(w, wire.Renew, &wire.RenewRequest{Session: c.id})
		recovery.waits(5 * time.Second)
		ask(w, wire.Commit, &wire.CommitRequest{Call: c.next(), Inode: slow.Attr.Inode, Grant: slow.Grant, Size: 1, Release: true})
		w.must(recovery.ends(time.Millisecond))
		w.must(recovering(silent).ends(600 * time.Millisecond))
	})
}

func TestMaintenanceOutlivesItsEpochButNotItsTime(t *testing.T) {
	simulate(t, func(w *world) {
		ask(w, wire.SetMaintenance, &wire.MaintenanceRequest{Nodes: []string{"dn1", "dn2"}, Seconds: 60})
		ask(w, wire.SetMaintenance, &wire.MaintenanceRequest{Nodes: []string{"dn2"}})
		w.takeOver()
		time.Sleep(59 * time.Second)
		if listed := ask(w, wire.GetMaintenance, new(wire.Empty)).Absences; len(listed) != 1 || listed[0].Node != "dn1" {
			t.Errorf("in maintenance: %v", listed)
		}
		time.Sleep(time.Second)
		if listed := ask(w, wire.GetMaintenance, new(wire.Empty)).Absences; len(listed) != 0 {
			t.Errorf("still in maintenance: %v", listed)
		}
	})
}
