package scenario

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// release is a commit that users may be running.
type release struct {
	commit       string
	featureLevel uint32
}

// releases gains a line with each release, and never loses one.
var releases = []release{
	{commit: "ca16356", featureLevel: 1},
}

func init() {
	register(rig.Scenario{
		Name:  "rolling-upgrade",
		Story: "Each released commit is built and fills a cluster, which is upgraded one host at a time under old and new mounts; then its old backup is restored.",
		Needs: []rig.Need{rig.Go, rig.Program("git"), rig.ACLs},
		Lacks: releasesLack,
		Limit: time.Duration(len(releases)) * 15 * time.Minute,
		Run: func(t *rig.T) {
			for _, r := range releases {
				upgradeFrom(t, r)
			}
		},
	})
}

// prebuilt is the path of the release's binary, if the environment gives one.
func (r release) prebuilt() string { return os.Getenv("STEADFS_RELEASE_" + r.commit) }

func releasesLack() error {
	for _, r := range releases {
		if r.prebuilt() == "" && exec.Command("git", "cat-file", "-e", r.commit+"^{commit}").Run() != nil {
			return fmt.Errorf("it builds commit %s: run it in a clone of SteadFS that has the whole history", r.commit)
		}
	}
	return nil
}

func (r release) build(t *rig.T) (binary string) {
	if r.prebuilt() != "" {
		return r.prebuilt()
	}
	t.Step("building %s", r.commit)
	cache, err := os.UserCacheDir() // the rig's commands have an empty one
	t.Must(err)
	dir := t.NewDir("release")
	t.Shell(`git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -xC "$2"
		cd "$2"; XDG_CACHE_HOME="$3" CGO_ENABLED=0 go build -buildvcs=false -o steadfs ./cmd/steadfs`, r.commit, dir, cache).OK()
	return filepath.Join(dir, "steadfs")
}

// upgrade is a cluster on its way from a release to the binary under test.
type upgrade struct {
	release
	t   *rig.T
	c   *rig.Cluster
	old string
	// c.Mount runs the release, and newMount the binary under test.
	newMount *rig.Node
	writers  []*rig.Writer
}

func upgradeFrom(t *rig.T, r release) {
	u := &upgrade{release: r, t: t, old: r.build(t)}
	// A backup of level 1 holds no blocks, so the compactor must not move them.
	t.With(u.old, func() { u.c = t.Cluster(rig.Options{Configure: keepBlocks}) })
	c, backup := u.c, filepath.Join(t.NewDir("backup"), "old")
	tree := plantTree(t, c)
	t.With(u.old, func() { c.Steadfs("admin", "backup", backup).OK() })
	oldHandles := openHandles(t, c.Mount)
	u.writers = append(u.writers, t.StartWriter(c.Mount.Dir, "by-old-mount"))

	t.Step("a new mount works against the old cluster")
	u.newMount = c.AddMount()
	tree.verify(u.newMount)
	newHandles := openHandles(t, u.newMount)
	u.writers = append(u.writers, t.StartWriter(u.newMount.Dir, "by-new-mount"))
	checkLocks := func() {
		oldHandles.checkExclude(u.newMount)
		newHandles.checkExclude(c.Mount)
	}
	checkLocks()

	jn, dn, oldNameNode, newNameNode := c.JournalNodes(), c.DataNodes(), c.Active(), c.Standby()
	u.install(c.ZKFC(newNameNode), newNameNode, jn[0], dn[0])
	u.failOverBothWays(oldNameNode, newNameNode, checkLocks)
	u.install(jn[1], dn[1])
	u.install(dn[2])
	u.failOverBothWays(oldNameNode, newNameNode, checkLocks)
	u.install(c.ZKFC(oldNameNode), oldNameNode, jn[2], dn[3])
	t.Expect("handed-over", c.Active() == newNameNode, "%s is still active", oldNameNode.Name)
	u.install(dn[4])

	t.Step("the feature level rises by itself")
	t.Await("the feature level to rise", func() bool { return c.Report().FeatureLevel == wire.FeatureLevel })
	expectOutput(t, c.Steadfs("admin", "backup", backup+"-held"), 0, "keeps its blocks")
	u.checkNoWayBack()
	c.Active().Restart()
	u.settle()

	t.Step("its members and settings can be changed, with no other step")
	expectOutput(t, c.Enrol(config.RoleNameNode, "nn9"), 1, "earlier release", c.Mount.Dir)
	c.AddMember(config.RoleJournalNode)
	c.RemoveMember(jn[0])
	c.Steadfs("config", "set", "storage.repair-rate", "200MiB").OK()
	u.settle()

	t.Step("checking the locks, the removed files and all data through old and new mounts")
	checkLocks()
	oldHandles.finish(u.newMount)
	newHandles.finish(c.Mount)
	for _, w := range u.writers {
		t.Check("no-errors", w.Stop())
	}
	u.verifyAll(tree)
	t.Check("no-leaked-lease-or-lock", t.Eventually(rig.Patience, c.NothingHeld))
	t.Await("the removed files to be freed", func() bool { return c.Report().Orphans == 0 })
	c.CheckSound()
	u.restore(backup, tree)
	c.KillAll(c.Nodes()...)
}

// install upgrades one host's daemons, as docs/deploy.md says.
func (u *upgrade) install(host ...*rig.Node) {
	var names []string
	for _, n := range host {
		names = append(names, n.Name)
	}
	run := func(command ...string) { u.t.Step("%s", u.c.Steadfs(append(command, names...)...).OK().Stdout) }
	run("ok-to-stop", "--wait", "1m")
	run("maintenance", "start", "--for", "15m")
	u.t.Expect("handed-over", !slices.Contains(host, u.c.Active()), "the active is among %v", names)
	for _, n := range host {
		n.Stop()
		n.Install(u.t.Binary)
	}
	for _, w := range u.writers {
		w.AwaitProgress()
	}
	for _, n := range host {
		n.Start()
	}
	run("maintenance", "end")
	for _, w := range u.writers {
		w.AwaitProgress()
	}
}

// settle waits until `status` says that the data is safe, and the writers go on.
func (u *upgrade) settle() {
	u.c.AwaitReady()
	u.t.Must(u.t.Eventually(rig.Patience, func() error {
		var status struct{ Verdict string }
		if u.c.Steadfs("status", "--json").JSON(&status); status.Verdict != "safe" {
			return fmt.Errorf("status says:\n%s", u.c.Steadfs("status").Stdout)
		}
		return nil
	}))
	for _, w := range u.writers {
		w.AwaitProgress()
	}
}

// failOverBothWays goes from the old NameNode to the new and back, first by command
// and then by crashes.
func (u *upgrade) failOverBothWays(old, upgraded *rig.Node, check func()) {
	t, c := u.t, u.c
	u.settle()
	for i, from := range []*rig.Node{old, upgraded, old, upgraded} {
		if t.Expect("failover", c.Active() == from, "%s is not the active", from.Name); i < 2 {
			c.Steadfs("haadmin", "-failover", from.Name, c.Standby().Name).OK()
		} else {
			from.Kill()
		}
		c.AwaitFailover(from)
		from.Start()
		u.settle()
		check()
		level := c.Report().FeatureLevel
		t.Expect("feature-level", level <= u.featureLevel, "the level is %d while %s supports %d", level, old.Name, u.featureLevel)
		if u.featureLevel < 2 { // which brought holds
			refused(t, c.Steadfs("admin", "backup", filepath.Join(t.Dir, "refused")), "hold", "every NameNode upgraded")
		}
	}
}

// checkNoWayBack starts the release where the new binary has been.
func (u *upgrade) checkNoWayBack() {
	if u.featureLevel == wire.FeatureLevel {
		return
	}
	t, c := u.t, u.c
	expectRefusal := func(n *rig.Node) {
		logged := len(n.Log())
		n.Install(u.old)
		n.StartToFail()
		t.Check("old-is-refused", t.Eventually(rig.Patience, func() error {
			if said := n.Log()[logged:]; !strings.Contains(said, "upgrade it") || c.Status(n).Ready {
				return fmt.Errorf("the release runs as %s, and says: %s", n.Name, said)
			}
			return nil
		}))
		n.Kill()
		n.Install(t.Binary)
	}
	standby, journalNode, dataNode := c.Standby(), c.JournalNodes()[0], c.DataNodes()[0]
	for _, n := range []*rig.Node{standby, journalNode} {
		t.Step("the release must refuse %s's directory", n.Name)
		n.Stop()
		expectRefusal(n)
		n.Start()
		u.settle()
	}
	t.Expect("old-is-refused", !strings.Contains(standby.Log()+journalNode.Log(), "damaged"), "the release has harmed %s or %s", standby.Name, journalNode.Name)

	t.Step("the release must not become a standby from nothing")
	standby.WipeDisk()
	expectRefusal(standby)
	standby.Start()
	u.settle()

	t.Step("a DataNode's formats are the same, so the release can use its directory")
	for _, binary := range []string{u.old, t.Binary} {
		dataNode.Stop()
		dataNode.Install(binary)
		dataNode.Start()
		u.settle()
	}
}

// verifyAll also uses a mount of each version that has nothing cached.
func (u *upgrade) verifyAll(tree *tree) {
	u.t.With(u.old, func() { u.c.AddMount() })
	u.c.AddMount()
	for _, mount := range u.c.Nodes(config.RoleMount) {
		tree.verify(mount)
		for _, w := range u.writers {
			u.t.Check("durability", w.Verify(mount.Dir))
		}
	}
}

func (u *upgrade) restore(backup string, tree *tree) {
	t, c := u.t, u.c
	t.Step("restoring the release's backup")
	for _, mount := range c.Nodes(config.RoleMount) {
		mount.Stop()
	}
	metadata := c.Nodes(config.RoleNameNode, config.RoleJournalNode)
	for _, n := range metadata {
		n.WipeDisk()
	}
	expectOutput(t, c.Steadfs("admin", "restore", backup, "--name", "nn1"), 0, "have every block")
	for _, n := range slices.Backward(metadata) {
		n.Start()
	}
	c.AwaitReady()
	u.newMount.Start()
	tree.verify(u.newMount)
	c.Steadfs("admin", "safemode", "leave", "-force").OK()
	t.Must(rig.Pattern(1).WriteFile(u.newMount.Path("after-restore"), 1<<20))
	t.Await("the feature level to rise again", func() bool { return c.Report().FeatureLevel == wire.FeatureLevel })
	c.CheckSound()
}
