package scenario

import (
	"fmt"
	"os"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "volumes-after-upgrade",
		Story: "The first release's files are counted, can be undone at once and become a volume. Its mount reads snapshots, and cannot pass a quota.",
		Lacks: releasesLack,
		Limit: 10 * rig.Patience,
		Run:   volumesAfterUpgrade,
	})
}

func volumesAfterUpgrade(t *rig.T) {
	var c *rig.Cluster
	t.With(releases[0].build(t), func() { c = t.Cluster(rig.Options{}) })
	old, original := c.Mount, t.NewDir("original")
	t.Shell(`cd "$1"; mkdir -p d/e; head -c 5000000 /dev/urandom >d/big; for i in $(seq 1500); do echo 123456789 >d/e/$i; done; ln d/big d/link; cp -a d "$2"`, original, old.Dir).OK()
	daemons := c.Nodes(config.RoleZKFC, config.RoleNameNode, config.RoleJournalNode, config.RoleDataNode)
	c.KillAll(daemons...)
	for _, n := range daemons {
		n.Install(t.Binary)
	}
	c.Heal()
	t.Await("the files to be counted", func() bool {
		var all []volumeView
		out := c.Steadfs("volume", "list", "--json")
		if out.Code == 0 {
			out.JSON(&all)
		}
		return len(all) == 1 && !all[0].Counting && all[0].UndoSnapshots == 1
	})
	root := viewVolume(c, "/")
	t.Expect("usage", root.Bytes == 5015000 && root.Inodes == 1504, "the root is %+v", root)
	c.Steadfs("snapshot", "create", "/", "migrated").OK()
	c.Steadfs("volume", "create", "/d", "--quota", "6MiB").OK()
	t.Must(os.RemoveAll(old.Path("d/e")))
	c.Steadfs("undo", "/d/e").OK()
	for _, tree := range []string{old.Path(), old.Path(".snapshot/migrated"), c.AddMount().Path(".snapshot/migrated")} {
		expectSameTree(t, "migrated", fmt.Sprint(tree, "/d"), original+"/d")
	}
	t.Expect("quota", rig.Pattern(1).WriteFile(old.Path("d/more"), 2<<20) != nil && viewVolume(c, "/d").Bytes <= 6<<20, "the old mount passed the quota")
	c.CheckSound()
}
