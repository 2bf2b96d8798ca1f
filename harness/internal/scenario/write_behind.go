package scenario

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "commits-are-few",
		Story: "Unpacking takes at most 1.2 commits a file, and appending a line takes one.",
		CI:    true,
		Run:   commitsAreFew,
	}, rig.Scenario{
		Name:  "new-files-ride",
		Story: "Others see a new file that is still open, and a sync of its directory makes its name outlive the mount.",
		CI:    true,
		Run:   newFilesRide,
	}, rig.Scenario{
		Name:  "stop-after-a-short-append",
		Story: "A mount is stopped just after a line was appended to a file that stays open. The line is kept.",
		Run:   stopAfterAShortAppend,
	}, rig.Scenario{
		Name:  "many-first-creates",
		Story: "Many processes each make files in a directory of their own, on a mount that has just started. None fails.",
		Run:   manyFirstCreates,
	}, rig.Scenario{
		Name:  "silent-creator",
		Story: "A mount freezes with a new file open. Others read its directory while it keeps it, and cannot take the file's name.",
		Run:   silentCreator,
	}, rig.Scenario{
		Name:  "write-behind-keeps-a-prefix",
		Story: "A mount with write-behind is killed while its bytes cannot be stored. What was synced remains, and nothing that followed those bytes.",
		CI:    true,
		Run:   writeBehindKeepsAPrefix,
	}, rig.Scenario{
		Name:  "write-behind-reports-loss",
		Story: "A mount with write-behind that is cut off loses its directory to another. Its changes go, and its next syncs fail.",
		Run:   writeBehindReportsLoss,
	})
}

// oneActive is for a story that watches the active NameNode, which a busy machine must then not depose.
func oneActive(cfg *config.Config) {
	cfg.HA.HealthTimeout.Duration, cfg.HA.SessionTimeout.Duration = 9*time.Second, 10*time.Second
}

// commitsDuring counts the calls that wait for the journal.
func commitsDuring(c *rig.Cluster, work func()) (total uint64, methods map[string]uint64) {
	before := c.Report().CallsByMethod
	work()
	after, methods := c.Report().CallsByMethod, map[string]uint64{}
	for d := range maps.Values(wire.Ops) {
		if made := after[d.Label] - before[d.Label]; d.Effect != wire.Reads && d != wire.Poll.Descriptor && d != wire.Renew.Descriptor && made > 0 {
			total, methods[d.Label] = total+made, made
		}
	}
	return total, methods
}

func commitsAreFew(t *rig.T) {
	const dirs, each, lines = 10, 40, 100
	source := t.NewDir("source")
	for i := range dirs * each {
		dir := filepath.Join(source, "tree", fmt.Sprint(i/each))
		t.Must(os.MkdirAll(dir, 0o755))
		t.Must(rig.Pattern(i).WriteFile(filepath.Join(dir, fmt.Sprint(i)), int64(1+i*i%20000)))
	}
	t.Shell(`cd "$1"; chmod 640 tree/*/*7; touch -d 2001-01-01 tree/*/*; tar cf tree.tar tree`, source).OK()
	c := t.Cluster(rig.Options{Configure: oneActive})
	other := c.AddMount()

	commits, methods := commitsDuring(c, func() { t.Shell(`tar xf "$1/tree.tar" -C "$2"`, source, c.Mount.Dir).OK() })
	t.Measure("untar", float64(commits)/(dirs*each), "commits a file")
	t.Expect("few-commits", 10*commits <= 12*dirs*each, "%d files took %v", dirs*each, methods)
	t.Check("right-bytes", t.Shell(`tar df "$1/tree.tar" -C "$2"`, source, other.Dir).Err())

	t.Must(t.Eventually(rig.Patience, c.NothingHeld))
	_, methods = callsDuring(c, func() { c.Steadfs("fs", "du", "-s", "/tree").OK() })
	reads := methods[wire.Lookup.Label] + methods[wire.GetAttr.Label] + methods[wire.ReadDir.Label]
	t.Measure("fs du", float64(reads)/(dirs+1), "calls a directory")
	t.Expect("few-calls", reads <= 2*(dirs+1), "%d directories took %v", dirs+1, methods)

	t.Must(os.WriteFile(c.Mount.Path("log"), nil, 0o644))
	t.Must(t.Eventually(rig.Patience, c.NothingHeld))
	commits, methods = commitsDuring(c, func() {
		t.Shell(`for i in $(seq $2); do echo $i >>"$1"; done`, c.Mount.Path("log"), fmt.Sprint(lines)).OK()
	})
	t.Measure("echo >>", float64(commits)/lines, "commits")
	// The allowance is for a line that comes while the mount has no term.
	t.Expect("few-commits", commits <= lines+lines/20, "%d lines took %v", lines, methods)
	t.Check("right-bytes", t.Shell(`seq $2 | cmp - "$1"`, other.Path("log"), fmt.Sprint(lines)).Err())
}

// prepareDir makes a directory, which its mount then has exclusively.
func prepareDir(t *rig.T, mount *rig.Node, name string) string {
	t.Must(os.Mkdir(mount.Path(name), 0o755))
	t.Must(os.WriteFile(mount.Path(name, "first"), nil, 0o644))
	return mount.Path(name)
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func expectNames(t *rig.T, checker, dir string, allowed ...string) {
	entries, err := os.ReadDir(dir)
	t.Must(err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	t.Expect(checker, slices.Contains(allowed, strings.Join(names, " ")), "%s has %q, and may have only one of %q", dir, names, allowed)
}

func stopAfterAShortAppend(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Must(os.WriteFile(c.Mount.Path("log"), []byte("old,"), 0o644))
	t.Must(t.Eventually(rig.Patience, c.NothingHeld))
	f, err := os.OpenFile(c.Mount.Path("log"), os.O_WRONLY|os.O_APPEND, 0)
	t.Must(err)
	_, err = f.WriteString("new")
	t.Must(err)
	c.Mount.Stop()
	_ = f.Close() // its mount has gone
	got, err := os.ReadFile(c.AddMount().Path("log"))
	t.Expect("durability", string(got) == "old,new", "the file holds %q: %v", got, err)
}

func manyFirstCreates(t *rig.T) {
	const rounds, makers, each = 5, 64, 6
	c := t.Cluster(rig.Options{})
	for round := range rounds {
		t.Shell(`mkdir "$1"; cd "$1"; seq $2 | xargs mkdir`, c.Mount.Path(fmt.Sprint(round)), fmt.Sprint(makers)).OK()
		c.Mount.Stop()
		c.Mount.Start()
		var waits []func()
		for maker := range makers {
			waits = append(waits, t.Go(func() {
				for file := range each {
					t.Check("no-errors", os.WriteFile(c.Mount.Path(fmt.Sprint(round), fmt.Sprint(maker+1), fmt.Sprint(file)), []byte("x"), 0o644))
				}
			}))
		}
		for _, wait := range waits {
			wait()
		}
	}
}

const createNew = os.O_WRONLY | os.O_CREATE | os.O_EXCL

func silentCreator(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) {
		cfg.Leases.SoftLimit.Duration, cfg.Leases.HardLimit.Duration = time.Hour, 2*time.Hour
	}})
	a, b := c.Mount, c.AddMount()
	f, err := os.OpenFile(prepareDir(t, a, "dir")+"/lock", createNew, 0o600)
	t.Must(err)
	a.Freeze()
	expectNames(t, "reads-go-on", b.Path("dir"), "first", "first lock")
	wait := t.Go(func() {
		_, err := os.OpenFile(b.Path("dir", "lock"), createNew, 0o600)
		t.Expect("one-creator", errors.Is(err, os.ErrExist), "a second exclusive create gave %v", err)
	})
	t.Sleep(time.Second) // the time in which it would have got through
	a.Thaw()
	wait()
	t.Must(f.Close())
	expectNames(t, "seen-at-once", b.Path("dir"), "first lock")
}

func newFilesRide(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: shortSoftLimit})
	a, b := c.Mount, c.AddMount()
	create := func(path string) {
		f, err := os.OpenFile(path, createNew, 0o600)
		t.Must(err)
		t.Go(func() {
			<-t.Context().Done()
			_ = f.Close() // its mount has been killed
		})
	}
	create(prepareDir(t, a, "shared") + "/open")
	_, err := os.OpenFile(b.Path("shared", "open"), createNew, 0o600)
	t.Expect("seen-at-once", errors.Is(err, os.ErrExist), "a second exclusive create gave %v", err)

	runtime.LockOSThread() // only its maker's chmod rides with a new file
	stalled, err := os.OpenFile(prepareDir(t, a, "stalled")+"/lock", createNew, 0o600)
	t.Must(err)
	_, err = stalled.Write(make([]byte, 64<<10))
	t.Must(errors.Join(err, stalled.Chmod(0o400)))
	runtime.UnlockOSThread()
	for _, n := range c.DataNodes() {
		n.Freeze()
	}
	_, err = os.OpenFile(b.Path("stalled", "lock"), createNew, 0o600)
	t.Expect("seen-at-once", errors.Is(err, os.ErrExist), "with no DataNode, a second exclusive create gave %v", err)
	c.Heal()
	t.Must(stalled.Close())

	create(prepareDir(t, a, "synced") + "/open")
	t.Must(syncPath(a.Path("synced")))
	a.Kill()
	expectNames(t, "durability", b.Path("synced"), "first open")
}

func writeBehindKeepsAPrefix(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: shortSoftLimit, MountFlags: []string{"--write-behind"}})
	a, b := c.Mount, c.AddMount()
	dir := prepareDir(t, a, "dir")
	t.Must(errors.Join(os.Symlink("x", dir+"/synced"), syncPath(dir)))
	for _, n := range c.DataNodes() {
		n.Freeze()
	}
	// On a slow machine these may wait for the DataNodes, so they run aside.
	t.Go(func() {
		_ = errors.Join(os.WriteFile(dir+"/stuck", rig.Pattern(1).Bytes(0, 1<<19), 0o644), os.Symlink("x", dir+"/then"), os.Remove(dir+"/first")) // the mount is killed
	})
	t.Sleep(time.Second) // the time in which all would have been committed
	a.Kill()
	for _, n := range c.DataNodes() {
		n.Thaw()
	}
	expectNames(t, "prefix", b.Path("dir"), "first synced", "first stuck synced")
}

func writeBehindReportsLoss(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: shortSoftLimit, Network: true, MountFlags: []string{"--write-behind"}})
	a, b := c.Mount, c.AddMount()
	var dir string
	t.Await("a change to return while the mount is cut off", func() bool {
		c.HealNetwork()
		dir = prepareDir(t, a, fmt.Sprint("dir", time.Now().UnixNano()))
		t.Must(syncPath(dir))
		c.Isolate(a)
		made := make(chan error, 1)
		go func() { made <- os.Symlink("mine", dir+"/name") }()
		select {
		case err := <-made:
			return err == nil
		case <-time.After(time.Second): // its term had run out
			return false
		}
	})
	t.Must(os.Symlink("theirs", b.Path(filepath.Base(dir), "name")))
	c.HealNetwork()
	// Whether or not this is refused, it must not become durable.
	_ = os.Symlink("x", dir+"/done")
	for _, path := range []string{a.Dir, dir} {
		err := syncPath(path)
		t.Expect("loss-is-reported", errors.Is(err, syscall.EIO), "a sync of %s gave %v", path, err)
	}
	expectNames(t, "prefix", b.Path(filepath.Base(dir)), "first name")
	t.Check("seen-at-once", t.Eventually(rig.Patience, func() error {
		if target, err := os.Readlink(dir + "/name"); err != nil || target != "theirs" {
			return fmt.Errorf("the name leads to %q: %w", target, err)
		}
		return nil
	}))
	t.Check("recovers", t.Eventually(rig.Patience, func() error { return errors.Join(os.WriteFile(dir+"/after", nil, 0o644), syncPath(dir)) }))
}
