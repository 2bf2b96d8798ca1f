package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "lease-limits",
		Story: "A live writer keeps its lease for ever and hands it over when asked; a dead one's file reads at once and is free after the soft limit.",
		Run:   leaseLimits,
	}, rig.Scenario{
		Name:  "woken-writer",
		Story: "A frozen writer loses its file to another; when it wakes it gets EIO and harms nothing.",
		Run:   wokenWriter,
	}, rig.Scenario{
		Name:  "recover-lease",
		Story: "Writers die at every boundary, synced or not; with two DataNodes down and a failover, recoverLease closes each file at the first try.",
		Run:   recoverLeases,
	}, rig.Scenario{
		Name:  "evict-session",
		Story: "An operator finds who holds a file and its lock, and evicts them.",
		Run:   evictSession,
	})
}

// holdOpen writes a file and leaves it open.
func holdOpen(t *rig.T, path string, content []byte, sync bool) *os.File {
	f, err := os.Create(path)
	t.Must(err)
	_, err = f.Write(content)
	if t.Must(err); sync {
		t.Must(f.Sync())
	}
	return f
}

func appendTo(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}

func expectContent(t *rig.T, path string, parts ...[]byte) {
	got, err := os.ReadFile(path)
	t.Must(err)
	want := slices.Concat(parts...)
	t.Expect("right-bytes", bytes.Equal(got, want), "%s has %d bytes that are not the %d expected", path, len(got), len(want))
}

func leaseLimits(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	limits, other := c.Config.Leases, c.AddMount()
	first, second := rig.Pattern(1).Bytes(0, 100_000), rig.Pattern(2).Bytes(0, 100_000)
	wanted, unwanted := holdOpen(t, other.Path("wanted"), first, true), holdOpen(t, other.Path("unwanted"), first, true)

	t.Step("an idle writer outlasts the hard limit")
	t.Sleep(limits.HardLimit.Duration + time.Second)
	open := viewFsck(c).OpenFiles
	t.Expect("renewal", slices.Equal(open, []string{"/unwanted", "/wanted"}), "the open files are %q", open)

	t.Step("it hands over when asked, and takes the lease back")
	began := time.Now()
	t.Must(appendTo(c.Mount.Path("wanted"), second))
	t.Expect("recall", time.Since(began) < limits.SoftLimit.Duration/2, "a recall took %v", time.Since(began))
	_, err := wanted.WriteAt(first, 200_000)
	t.Check("recall", errors.Join(err, wanted.Sync()))

	other.Kill()
	began = time.Now()
	_, _ = wanted.Close(), unwanted.Close() // their mount is dead
	expectContent(t, c.AddMount().Path("wanted"), first, second, first)
	t.Expect("readable-at-once", len(viewFsck(c).OpenFiles) == 2, "the read had to wait for a lease to end")
	t.Must(appendTo(c.Mount.Path("wanted"), second))
	waited := time.Since(began)
	t.Measure("wait for a dead writer's file", waited.Seconds(), "s")
	t.Expect("soft-limit", waited > limits.SoftLimit.Duration*3/4, "the lease was taken after only %v", waited)
	t.Expect("soft-limit", slices.Contains(viewFsck(c).OpenFiles, "/unwanted"), "a lease that nobody asked for ended before the hard limit")
	t.Check("hard-limit", t.Eventually(rig.Patience, c.NothingHeld))
	expectContent(t, c.Mount.Path("wanted"), first, second, first, second)
	expectContent(t, c.Mount.Path("unwanted"), first)
	c.CheckSound()
}

func wokenWriter(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) { cfg.Leases.SoftLimit.Duration = 2 * time.Second }})
	sleeper := c.AddMount()
	synced, stale, fresh := rig.Pattern(1).Bytes(0, 2<<20), rig.Pattern(2).Bytes(0, 50_000), rig.Pattern(3).Bytes(0, 50_000)
	f := holdOpen(t, sleeper.Path("file"), synced, true)
	_, err := f.WriteAt(stale, 0)
	t.Must(err)
	sleeper.Freeze()

	taker, err := os.OpenFile(c.Mount.Path("file"), os.O_WRONLY, 0)
	t.Must(err)
	_, err = taker.Write(fresh)
	t.Must(errors.Join(err, taker.Close()))
	sleeper.Thaw()
	_, err = f.WriteAt(stale, 0)
	err = errors.Join(err, f.Sync())
	t.Expect("fenced", errors.Is(err, syscall.EIO), "the woken writer got %v, not EIO", err)
	_ = f.Close() // it may repeat the error

	t.Step("its mount goes on working")
	t.Must(appendTo(sleeper.Path("file"), stale))
	expectContent(t, c.AddMount().Path("file"), fresh, synced[len(fresh):], stale)
	c.CheckSound()
}

func recoverLeases(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: keepBlocks})
	writer, pattern := c.AddMount(), rig.Pattern(t.Seed)
	type written struct {
		file        *os.File
		name        string
		least, most int64
	}
	var files []written
	for _, sync := range []bool{true, false} {
		for _, size := range boundarySizes {
			w := written{name: fmt.Sprint("synced-", sync, "-", size), most: size}
			if w.file = holdOpen(t, writer.Path(w.name), pattern.Bytes(0, int(size)), sync); sync {
				w.least = size
			}
			files = append(files, w)
		}
	}
	t.Must(second(os.ReadDir(c.Mount.Dir))) // has the writer commit the names, and give the directory back
	c.KillAll(writer, c.DataNodes()[0], c.DataNodes()[1])
	for _, w := range files {
		_ = w.file.Close() // its mount is dead
	}
	expectOutput(t, c.Steadfs("fsck", "-openforwrite"), 0, "/"+files[0].name+" 0 bytes, 0 block(s): OPENFORWRITE:", "is HEALTHY")

	took := make([]time.Duration, len(files))
	recoverAll := func(from, to int, command ...string) (wait func()) {
		var waits []func()
		for i := from; i < to; i++ {
			waits = append(waits, t.Go(func() {
				out := c.Steadfs(append(slices.Clone(command), "-path", "/"+files[i].name, "-retries", "1")...)
				expectOutput(t, out, 0, "recoverLease SUCCEEDED on /"+files[i].name)
				took[i] = out.Took
			}))
		}
		return func() {
			for _, wait := range waits {
				wait()
			}
		}
	}
	recoverAll(0, 1, "recoverLease")()
	t.Measure("recoverLease", took[0].Seconds(), "s")
	t.Step("a failover in the middle of the other recoveries")
	wait, old := recoverAll(1, len(files), "debug", "recoverLease"), c.Active()
	t.Await("a second file to close", func() bool { return len(viewFsck(c).OpenFiles) < len(files)-1 })
	old.Kill()
	wait()
	t.Check("closed", c.NothingHeld())

	tail := []byte("after recovery")
	for _, w := range files {
		got, err := os.ReadFile(c.Mount.Path(w.name))
		t.Must(err)
		size := int64(len(got))
		t.Expect("durability", size >= w.least && size <= w.most, "%s has %d bytes", w.name, size)
		t.Must(appendTo(c.Mount.Path(w.name), tail))
		expectContent(t, c.Mount.Path(w.name), pattern.Bytes(0, len(got)), tail)
	}
	c.Heal()
	c.Mount.Stop()
	awaitRest(t, c)
	t.Check("fsck", c.Steadfs("fsck", "--verify").Err())
	t.Check("namenodes-agree", c.NameNodesAgree())
}

func evictSession(t *rig.T) {
	c := t.Cluster(rig.Options{})
	holder, content := c.AddMount(), rig.Pattern(1).Bytes(0, 100_000)
	t.Must(os.Mkdir(holder.Path("logs"), 0o755))
	f := holdOpen(t, holder.Path("logs", "a\x1b[2Jb"), content, true)
	t.Must(syscall.Flock(int(f.Fd()), syscall.LOCK_EX))
	elsewhere := holdOpen(t, holder.Path("elsewhere"), content, true)
	t.Await("the directories to be given back", func() bool { return strings.Contains(fmt.Sprint(c.NothingHeld()), "has 2 leases") })
	holder.Freeze()

	var open []struct {
		Session          uint64
		Path, Mountpoint string
	}
	t.Step("a path inside the frozen mount is understood without entering it")
	c.Steadfs("admin", "open-files", "-path", holder.Path("logs"), "--json").OK().JSON(&open)
	if len(open) != 1 || open[0].Mountpoint != holder.Dir {
		t.Fatalf("the open files below /logs are %+v", open)
	}
	expectOutput(t, c.Steadfs("admin", "-listOpenFiles"), 0, `"/logs/a\x1b[2Jb"`, "/elsewhere")
	expectOutput(t, c.Steadfs("admin", "sessions"), 0, holder.Dir, "silent for")
	expectOutput(t, c.Steadfs("recoverLease", "-path", holder.Path("elsewhere")), 0, "SUCCEEDED")
	expectOutput(t, c.Steadfs("admin", "evict", "999"), 1, "steadfs admin sessions")
	session := strconv.FormatUint(open[0].Session, 10)
	expectOutput(t, c.Steadfs("admin", "evict", session), 1, "has 1 lease", "drops all that it has buffered", "nothing was changed")
	expectOutput(t, c.Steadfs("admin", "evict", session, "-force"), 0, "1 leases, and locks on 1 files")
	t.Check("evicted", c.NothingHeld())

	holder.Thaw()
	_, err := f.Write(content)
	err = errors.Join(err, f.Sync())
	t.Expect("fenced", errors.Is(err, syscall.EIO), "the evicted writer got %v, not EIO", err)
	_, _ = f.Close(), elsewhere.Close() // they may repeat the error
	expectContent(t, holder.Path(open[0].Path), content)
	c.CheckSound()
}
