package scenario

import (
	"path/filepath"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "older-backup-first",
		Story: "Two backups share a block that was still open. Restoring the older cuts nothing off it, so the newer still restores whole.",
		Run:   olderBackupFirst,
	})
}

func olderBackupFirst(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		keepBlocks(cfg)
		cfg.Storage.SealIdle.Duration = time.Hour
	}})
	files, older, newer := newCollection(t, c), filepath.Join(t.Dir, "older"), filepath.Join(t.Dir, "newer")
	files.write("first", 32<<10)
	c.Steadfs("admin", "backup", older).OK()
	files.write("second", 32<<10)
	c.Steadfs("admin", "backup", newer).OK()
	t.Expect("story", len(blocksBelow(c, "/")) == 1, "the files do not share a block")
	c.KillAll(c.Mount) // or it would seal the block
	restore := func(backup string) {
		for _, n := range c.Nodes(config.RoleNameNode, config.RoleJournalNode) {
			n.WipeDisk()
		}
		expectOutput(t, c.Steadfs("admin", "restore", backup, "--name", "nn1"), 0, "have every block")
		c.Heal()
		t.Await("the old session to go, and its block to be examined", func() bool {
			r := c.Report()
			return r.Sessions == 1 && !r.Counting && r.Orders == 0
		})
	}
	restore(older)
	expectOutput(t, c.Steadfs("admin", "safemode", "leave"), 1, "written after the backup", "add -force")
	c.Mount.Stop()
	restore(newer)
	files.verify()
	c.Steadfs("admin", "safemode", "leave").OK()
	awaitRest(t, c)
	files.verify()
	c.CheckSound()
}
