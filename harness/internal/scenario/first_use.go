package scenario

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// What a new user does, through the commands alone.
func init() {
	register(rig.Scenario{
		Name:  "up-and-down",
		Story: "`up` on an empty directory gives a usable mount within 3 s; `down` stops all of it, frozen or not, and keeps the data.",
		CI:    true, BothElections: true,
		Run: upAndDown,
	}, rig.Scenario{
		Name:  "up-restarts-the-dead",
		Story: "Under `up` in the foreground, killed daemons and the mount come back by themselves; Ctrl-C stops everything.",
		Run:   upRestartsTheDead,
	}, rig.Scenario{
		Name:  "kill-everything",
		Story: "Every process is killed at once under a writer; a plain `up` brings back all that was synced.",
		CI:    true, BothElections: true,
		Run: killEverything,
	}, rig.Scenario{
		Name:  "copy-tree-through-failovers",
		Story: "`cp -a` of Go's sources succeeds while the active is killed three times, and the copy is exact, also after a restart.",
		Needs: []rig.Need{rig.Go}, Limit: 15 * time.Minute,
		Run: copyTreeThroughFailovers,
	}, rig.Scenario{
		Name:  "big-file-through-failover",
		Story: "A 1 GiB file written across a failover takes 1.6 to 1.8 GiB, and reads back with each pair of DataNodes killed.",
		Limit: 15 * time.Minute,
		Run:   bigFileThroughFailover,
	})
}

func upAndDown(t *rig.T) {
	l := t.Local()
	took := l.Up().OK().Took
	t.Measure("time to a usable mount", took.Seconds(), "s")
	t.Expect("prompt", took < 3*time.Second, "up took %s", took)
	file := filepath.Join(l.Mount, "file")
	t.Must(rig.Pattern(1).WriteFile(file, 3<<20))

	second := t.NewDir("mount")
	l.Steadfs("mount", second, "--detach").OK()
	t.Check("second-mount", rig.Pattern(1).VerifyFile(filepath.Join(second, "file"), 3<<20))
	count := map[string]int{}
	for _, n := range l.Status() {
		count[n.Role+" "+n.State]++
	}
	want := map[string]int{"namenode active": 1, "namenode standby": 1, "zkfc up": 2, "journalnode up": 3, "datanode up": 5, "mount up": 2}
	t.Expect("status", maps.Equal(count, want), "status lists %v, not %v", count, want)

	l.Signal(syscall.SIGSTOP, l.Active())
	t.Await("status to show the frozen NameNode down", func() bool {
		return slices.ContainsFunc(l.Status(config.RoleNameNode), func(n rig.Listed) bool { return n.State == wire.StateDown })
	})
	l.Signal(syscall.SIGSTOP, l.Status(config.RoleDataNode, config.RoleMount)...)
	l.Down().OK()
	l.CheckNothingLeft()
	t.Expect("no-dead-mount", mountpoint.MountedType(second) == "", "%s is still mounted", second)

	l.Up("--datanodes", "6").OK()
	t.Check("durability", rig.Pattern(1).VerifyFile(file, 3<<20))
	t.Expect("status", len(l.Status(config.RoleDataNode)) == 6, "--datanodes 6 did not add a DataNode")
}

func upRestartsTheDead(t *rig.T) {
	l := t.Local()
	console := t.Start(l.UpArgs()...)
	t.Await("up to say how to stop", func() bool { return console.Exited() || strings.Contains(console.Stdout(), "Ctrl-C") })
	if console.Exited() {
		t.Fatalf("up ended: %s", console.Wait().Stderr)
	}
	file := filepath.Join(l.Mount, "file")
	t.Must(rig.Pattern(1).WriteFile(file, 100_000))

	victims := append(l.Status(config.RoleMount, config.RoleZKFC), l.Active(), l.Status(config.RoleDataNode)[0])
	l.Signal(syscall.SIGKILL, victims...)
	t.Await("all to come back", func() bool {
		now := l.Status()
		return !slices.ContainsFunc(victims, func(old rig.Listed) bool {
			return !slices.ContainsFunc(now, func(n rig.Listed) bool { return n.Name == old.Name && n.Pid != old.Pid && n.State != wire.StateDown })
		})
	})
	t.Check("durability", t.Eventually(rig.Patience, func() error { return rig.Pattern(1).VerifyFile(file, 100_000) }))

	t.Step("Ctrl-C")
	console.Signal(syscall.SIGINT)
	t.Check("clean-exit", console.Wait().Err())
	l.CheckNothingLeft()
}

func killEverything(t *rig.T) {
	l := t.Local()
	l.Up("--no-restart").OK()
	t.Shell(`mkdir "$1/dir"; echo kept >"$1/dir/a"; mv "$1/dir/a" "$1/dir/b"`, l.Mount).OK()
	writer := t.StartWriter(l.Mount, "file")

	l.Signal(syscall.SIGKILL, l.Status()...)
	t.Expect("no-false-success", writer.Stop() != nil, "a file was closed without error on a dead mount")
	t.Steadfs("up", l.Mount, "--dir", l.Dir, "--detach").OK()

	t.Check("durability", writer.Verify(l.Mount))
	t.Check("durability", t.Shell(`test "$(cat "$1"/dir/*)" = kept; test -f "$1/dir/b"`, l.Mount).Err())
	t.Check("fsck", l.Steadfs("fsck", "--verify").Err())
}

func copyTreeThroughFailovers(t *rig.T) {
	source := filepath.Join(strings.TrimSpace(t.Run("go", "env", "GOROOT").OK().Stdout), "src") + "/."
	files := strings.Count(t.Run("find", source).OK().Stdout, "\n")
	l := t.Local()
	l.Up("--no-restart").OK()
	tree := filepath.Join(l.Mount, "src")

	t.Step("copying %d files", files)
	cp := t.Start("cp", "-av", source, tree)
	for kill := 1; kill <= 3; kill++ {
		for !cp.Exited() && strings.Count(cp.Stdout(), "\n") < files*kill/6 {
			t.Sleep(50 * time.Millisecond)
		}
		if cp.Exited() {
			t.Fatalf("cp ended before kill %d: %s", kill, cp.Wait().Stderr)
		}
		victim := l.Active()
		l.Signal(syscall.SIGKILL, victim)
		t.Await("a failover", func() bool { return l.Active().Name != victim.Name })
		l.Up("--no-restart").OK()
	}
	copied := cp.Wait()
	t.Check("no-errors", copied.Err())
	t.Measure("cp -a", float64(files)/copied.Took.Seconds(), "files/s")
	t.Check("exact-copy", t.Run("diff", "-r", source, tree).Err())

	l.Down().OK()
	l.Up().OK()
	t.Check("exact-copy", t.Run("diff", "-r", source, tree).Err())
	t.Step("ls -lR, mv and rm -r")
	t.Check("no-errors", t.Shell(`cd "$1"; ls -lR >/dev/null; chmod -R u+w src; mv src moved; rm -r moved; test -z "$(ls -A)"`, l.Mount).Err())
	t.Check("fsck", l.Steadfs("fsck", "--verify").Err())
}

func bigFileThroughFailover(t *rig.T) {
	const size = 1 << 30
	pattern := rig.Pattern(t.Seed)
	l := t.Local()
	l.Up("--no-restart").OK()
	dataNodes := l.Status(config.RoleDataNode)
	stored := func() (total int64) {
		for _, n := range dataNodes {
			_, size := diskfault.Files(n.Dir)
			total += size
		}
		return total
	}

	t.Step("writing 1 GiB")
	written := t.Go(func() { t.Must(pattern.WriteFile(filepath.Join(l.Mount, "big"), size)) })
	t.Await("a tenth of it", func() bool { return stored() > size/6 })
	l.Signal(syscall.SIGKILL, l.Active())
	t.Expect("killed-in-time", stored() < size, "the write was all but over before the kill")
	written()
	ratio := float64(stored()) / size
	t.Measure("space on the DataNodes", ratio, "times the size")
	t.Expect("space", ratio >= 1.6 && ratio <= 1.8, "the file takes %.2f times its size", ratio)

	for i := range dataNodes {
		for j := range i {
			l.Up("--no-restart").OK()
			now := l.Status(config.RoleDataNode)
			l.Signal(syscall.SIGKILL, now[j], now[i])
			mount := t.NewDir("mount")
			l.Steadfs("mount", mount, "--detach").OK()
			t.Check("durability", pattern.VerifyFile(filepath.Join(mount, "big"), size))
			t.Run("fusermount3", "-u", mount).OK()
		}
	}
}
