package chaos

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// backups takes backups among the faults. The first that succeeds holds its blocks
// past the end of the run. The holds of the others expire while the faults go on.
type backups struct {
	t *rig.T
	c *rig.Cluster
	// kept is the first one's path.
	kept string
}

func (b *backups) run(ctx context.Context) {
	for dice := b.t.Dice(98); pace.Sleep(ctx, between(dice, 3*time.Second, 10*time.Second)); {
		if err := b.take(); err != nil { // a failover fails a backup
			b.t.Step("no backup: %v", err)
		}
	}
}

func (b *backups) take() error {
	path, hold := filepath.Join(b.t.NewDir("backup"), "backup"), "4s"
	if b.kept == "" {
		hold = "7d"
	}
	err := b.c.Steadfs("admin", "backup", path, "--hold", hold).Err()
	if err == nil && b.kept == "" {
		b.t.Step("took the backup to keep")
		b.kept = path
	}
	return err
}

// check runs once every file has been deleted. It restores the kept backup beside
// the cluster, which asks the DataNodes for all that it names, and drops every hold.
func (b *backups) check() {
	t, c := b.t, b.c
	t.Check("holds", t.Eventually(settleLimit, func() error {
		r := c.Report()
		var kept int64
		for _, h := range r.Holds {
			kept += h.Kept
		}
		if r.Orphans+r.Orders > 0 || kept == 0 {
			return fmt.Errorf("with no file left, there are %d orphans and %d orders, and %d holds keep %d bytes", r.Orphans, r.Orders, len(r.Holds), kept)
		}
		return c.Redundant()
	}))
	n := c.NameNodes()[0]
	beside := c.ConfigFor(n, func(cfg *config.Config) { cfg.NameNodes[0].Dir = t.NewDir("restored") })
	out := t.Steadfs("admin", "restore", b.kept, "--name", n.Name, "--config", beside)
	t.Expect("holds", out.Code == 0 && strings.Contains(out.Stdout, "have every block"), "the restore says: %s%s", out.Stdout, out.Stderr)
	if t.Failed() {
		return // the data is evidence
	}
	for _, h := range c.Report().Holds {
		_, err := wire.DropHold.Call(t.Soon(), c.Service, &wire.HoldRequest{Id: h.Id})
		t.Must(err)
	}
}
