package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// What befalls a NameNode's own disk.
func init() {
	register(rig.Scenario{
		Name:  "namenode-damage-heals",
		Story: "With the journal trimmed, a stopped standby's tables, then its manifest, then the running active's files are damaged; each copies the other's state under a writer.",
		CI:    true,
		Run:   nameNodeDamageHeals,
	}, rig.Scenario{
		Name:  "last-copy-is-kept",
		Story: "Both NameNodes are damaged and the journal is trimmed: they stay up, delete nothing and say so, and both recover once one's files are put right.",
		Run:   lastCopyIsKept,
	}, rig.Scenario{
		Name:  "last-copy-serves",
		Story: "A standalone NameNode rebuilds a rotten manifest from its own keys; with a rotten table that it does not need, it goes on serving and warns.",
		Run:   lastCopyServes,
	}, rig.Scenario{
		Name:  "namenode-disks-full",
		Story: "A standby with room takes over from a full active; with both full, reads, removals and restarts work, other changes get ENOSPC, and all recovers by itself.",
		Needs: []rig.Need{rig.Root},
		Run:   nameNodeDisksFull,
	})
	for _, policy := range []string{config.PolicyReplicated, config.PolicySharedStore, config.PolicyStandalone} {
		register(rig.Scenario{
			Name:  "damage-replays-journal-" + policy,
			Story: "Every NameNode is damaged at once, stopped and then running, and is rebuilt from a journal that is still whole.",
			Run:   func(t *rig.T) { damageReplaysJournal(t, policy) },
		})
	}
}

const (
	stateTables   = "*.sst"
	stateManifest = "MANIFEST-*"
	stateMended   = "replaced a damaged state"
)

func stateFiles(t *rig.T, n *rig.Node, pattern string) []string {
	paths, err := filepath.Glob(n.Path("state", pattern))
	t.Must(err)
	return paths
}

// invertByte inverts one byte in each of some files of the state, counting from the
// end if at is negative. Doing it again undoes it.
func invertByte(t *rig.T, n *rig.Node, pattern string, at int64) {
	t.Fault("flipped-bits", n.Name)()
	inverted := 0
	for _, path := range stateFiles(t, n, pattern) {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if errors.Is(err, os.ErrNotExist) {
			continue // compacted meanwhile
		}
		t.Must(err)
		info, err := f.Stat()
		t.Must(err)
		if b := []byte{0}; info.Size() > max(at, -at) {
			offset := (at + info.Size()) % info.Size()
			_, err = f.ReadAt(b, offset)
			t.Must(err)
			_, err = f.WriteAt([]byte{^b[0]}, offset)
			inverted++
		}
		t.Must(errors.Join(err, f.Close()))
	}
	if inverted == 0 {
		t.Fatalf("%s has no %s to damage", n.Name, pattern)
	}
}

// rotWhileRunning damages the manifest too: a compaction may mend a table from the cache.
func rotWhileRunning(t *rig.T, nodes ...*rig.Node) {
	for _, n := range nodes {
		n.Freeze()
		invertByte(t, n, stateTables, 10)
		invertByte(t, n, stateManifest, 10)
	}
	for _, n := range nodes {
		n.Thaw()
	}
}

func awaitCheckpoints(t *rig.T, c *rig.Cluster) {
	goal := c.Status(c.Active()).Txid
	for _, n := range c.NameNodes() {
		t.Await(n.Name+"'s checkpoint", func() bool { return c.Status(n).Checkpoint >= goal })
	}
}

func quickChecks(cfg *config.Config) {
	cfg.Journal.CheckpointEvery.Duration, cfg.Storage.ScrubEvery.Duration = 100*time.Millisecond, 200*time.Millisecond
}

// trimmedCluster has some files, and a journal that no longer has their records.
func trimmedCluster(t *rig.T, policy string) (*rig.Cluster, *collection) {
	c := t.Cluster(rig.Options{Policy: policy, Configure: func(cfg *config.Config) {
		smallJournal(cfg)
		quickChecks(cfg)
		keepBlocks(cfg)
	}})
	files := newCollection(t, c)
	files.write("small", 100)
	files.write("large", 1<<20)
	for i := range 32 { // four times the journal's cap
		t.Must(syscall.Setxattr(c.Mount.Dir, "user.filler", rig.Pattern(i).Bytes(0, 32<<10), 0))
	}
	awaitCheckpoints(t, c)
	t.Await("the journal to be trimmed", func() bool {
		return !strings.Contains(c.Steadfs("admin", "journal", "--to", "1").Stdout, "txid 1 ")
	})
	return c, files
}

// awaitMended waits until a NameNode has replaced its state so many times, and is well.
func awaitMended(t *rig.T, c *rig.Cluster, n *rig.Node, times int) {
	t.Check("mended", t.Eventually(rig.Patience, func() error {
		if s, done := c.Status(n), strings.Count(n.Log(), stateMended); done < times || !s.Ready || s.Problem != "" {
			return fmt.Errorf("%s has been mended %d times, not %d: %s", n.Name, done, times, s.Problem)
		}
		return nil
	}))
	kept, err := filepath.Glob(n.Path("state.*"))
	t.Expect("one-copy-set-aside", slices.Equal(kept, []string{n.Path("state.damaged")}), "%s keeps %q: %v", n.Name, kept, err)
}

func nameNodeDamageHeals(t *rig.T) {
	c, files := trimmedCluster(t, config.PolicyReplicated)
	active, standby := c.Active(), c.Standby()
	writer := t.StartWriter(c.Mount.Dir, "file")
	for i, pattern := range []string{stateTables, stateManifest} {
		standby.Kill()
		invertByte(t, standby, pattern, 10)
		standby.Start()
		awaitMended(t, c, standby, i+1)
	}
	rotWhileRunning(t, active)
	awaitMended(t, c, active, 1)
	finishWriter(t, c, writer)
	files.verify()
}

func lastCopyIsKept(t *rig.T) {
	c, files := trimmedCluster(t, config.PolicyReplicated)
	first, second := c.NameNodes()[0], c.NameNodes()[1]
	c.KillAll(first, second)
	invertByte(t, first, stateManifest, 10)
	invertByte(t, second, stateTables, 10)
	tables := stateFiles(t, first, stateTables)
	first.Start()
	second.Start()
	for _, n := range c.NameNodes() {
		awaitStatusText(t, c, "This may be the last copy, so keep "+n.Dir)
	}
	left := stateFiles(t, first, stateTables)
	t.Expect("nothing-deleted", slices.Equal(left, tables), "%s has %q of %q", first.Name, left, tables)

	t.Step("putting %s's manifest right", first.Name)
	invertByte(t, first, stateManifest, 10)
	awaitMended(t, c, second, 1)
	c.AwaitReady()
	files.verify()
	c.CheckSound()
}

func lastCopyServes(t *rig.T) {
	c, files := trimmedCluster(t, config.PolicyStandalone)
	n := c.Active()
	invertByte(t, n, stateManifest, 10)
	awaitMended(t, c, n, 1)
	files.verify()

	t.Step("damaging a part of the state that nothing reads")
	c.Reconfigure(func(cfg *config.Config) { cfg.Journal.CheckpointEvery.Duration = time.Hour })
	n.Restart()
	c.AwaitReady()
	t.Must(os.Mkdir(c.Mount.Path("cold"), 0o755))
	for i := range 16 {
		path := c.Mount.Path("cold", fmt.Sprint(i))
		t.Must(os.WriteFile(path, nil, 0o644))
		t.Must(syscall.Setxattr(path, "user.filler", rig.Pattern(i).Bytes(0, 32<<10), 0))
	}
	n.Stop()
	// A table ends with its index, and the last keys before that are the fillers.
	invertByte(t, n, stateTables, -200<<10)
	n.Start()
	awaitStatusText(t, c, "it serves until it needs that part")
	files.write("later", 100)
	files.verify()
}

func damageReplaysJournal(t *rig.T, policy string) {
	c := t.Cluster(rig.Options{Policy: policy, Configure: quickChecks})
	files := newCollection(t, c)
	files.write("small", 100)
	files.write("large", 1<<20)
	awaitCheckpoints(t, c)
	c.KillAll(c.NameNodes()...)
	for _, n := range c.NameNodes() {
		invertByte(t, n, stateTables, 10)
		n.Start()
	}
	for _, n := range c.NameNodes() {
		awaitMended(t, c, n, 1)
	}
	writer := t.StartWriter(c.Mount.Dir, "file")
	writer.AwaitProgress()
	rotWhileRunning(t, c.NameNodes()...)
	for _, n := range c.NameNodes() {
		awaitMended(t, c, n, 2)
	}
	finishWriter(t, c, writer)
	files.verify()
}

func nameNodeDisksFull(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Disks: true, DiskSize: 256 << 20})
	files := newCollection(t, c)
	files.writeApart("file-", 2, 8<<20)
	writer, first := t.StartWriter(c.Mount.Dir, "file"), c.Active()
	first.FillDisk()
	second := c.AwaitFailover(first)
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())

	second.FillDisk()
	awaitStatusText(t, c, "files can only be read and removed")
	// Until it has asked the other anew, it hopes that that has room, and spends its reserve.
	t.Check("enospc", t.Eventually(rig.Patience, func() error {
		dir := c.Mount.Path("refused")
		if err := os.Mkdir(dir, 0o755); !errors.Is(err, syscall.ENOSPC) {
			return errors.Join(errors.New("mkdir did not give ENOSPC"), err, os.Remove(dir))
		}
		return nil
	}))
	files.verify()
	before := c.Stored()
	files.remove("file-0")
	t.Await("the space to come back", func() bool { return c.Stored() < before-8<<20 })
	awaitCheckpoints(t, c)

	t.Step("restarting both on their full disks")
	c.KillAll(first, second)
	for _, n := range c.NameNodes() {
		n.FillDisk() // takes what they had released
		n.Start()
	}
	c.AwaitReady()
	awaitStatusText(t, c, "files can only be read and removed")
	files.verify()
	files.remove("file-1")
	awaitCheckpoints(t, c)

	for _, n := range c.NameNodes() {
		n.FreeDisk()
	}
	for _, n := range c.NameNodes() {
		t.Await(n.Name+" to have room", func() bool { return c.Status(n).Problem == "" })
	}
	files.write("later", 1<<20)
	files.verify()
	t.Check("durability", writer.Verify(c.AddMount().Dir))
	c.CheckSound()
}
