package sim

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
)

// rollBack gives the first JournalNode an old copy of its disk, while it and the
// nodes that missed the same records make a majority. Nobody could tell if every
// witness were away too, so it runs with no other fault.
func (n *nemesis) rollBack(dice *rand.Rand) {
	journalNodes := n.of(config.RoleJournalNode)
	half := len(journalNodes) / 2
	victim, holders, laggards := journalNodes[0], journalNodes[1:half+1], journalNodes[half+1:]
	defer n.announce("roll back", victim)()
	victim.bury()
	old := n.copyOf(victim.disk, "/data")
	victim.awaitWell()
	for _, v := range laggards {
		v.kill()
	}
	// Far more records than can have been on their way to the laggards.
	var from uint64
	n.await(func() error {
		status, err := ask(victim, wire.Status)
		if from == 0 {
			from = status.GetTxid()
		}
		return errIf(from == 0 || status.GetTxid() < from+20, "%s takes no records: %v", victim.host, err)
	})
	n.Sleep(200 * time.Millisecond)
	dead := holders
	if dice.IntN(2) == 0 {
		dead = slices.Concat(holders, n.of(config.RoleNameNode))
	}
	for _, v := range dead {
		v.kill()
	}
	victim.bury()
	victim.disk = old
	for _, v := range without(n.nodes, holders...) {
		v.start()
	}
	n.Sleep(2*time.Second + lasts(dice))
	n.startAll()
	n.Sleep(time.Second) // it may have passed for well before it was found out
	victim.awaitWell()
}

// copyOf returns a new disk with the files of dir, all synced.
func (c *cluster) copyOf(from disk.FS, dir string) *memdisk.Disk {
	to := memdisk.New()
	c.await(func() error {
		names, err := from.List(dir)
		if err == nil {
			err = disk.MakeDir(to, dir)
		}
		for i := 0; i < len(names) && err == nil; i++ {
			var content []byte
			if content, err = disk.ReadFile(from, filepath.Join(dir, names[i])); err == nil {
				err = disk.ReplaceFile(to, filepath.Join(dir, names[i]), content)
			}
		}
		return err
	})
	return to
}
