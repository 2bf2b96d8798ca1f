package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func lacksResend() error { return mountpoint.CheckResend(mountpoint.Release()) }

func init() {
	register(rig.Scenario{
		Name:  "takeover-keeps-what-is-open",
		Story: "A mount is taken over. Unsynced writes, a removed file, a mapping, locks and their waiters, a listing and a bind mount carry on.",
		Run:   func(t *rig.T) { keepsWhatIsOpen(t, func(m *rig.Node) { m.TakeOver().OK() }) },
	}, rig.Scenario{
		Name:  "crash-keeps-what-is-open",
		Story: "The same carry on when the mount's serving process is killed, and its successor too.",
		Lacks: lacksResend, CI: true, Run: func(t *rig.T) { keepsWhatIsOpen(t, func(m *rig.Node) { m.CrashServer(); m.CrashServer() }) },
	}, rig.Scenario{
		Name:  "crash-shows-what-it-commits",
		Story: "A directory that was made and filled just before a write-behind mount's crash has its names afterwards, on that mount too.",
		Lacks: lacksResend, CI: true, Run: crashShowsWhatItCommits,
	}, rig.Scenario{
		Name:  "resent-requests-run-once",
		Story: "The serving process is killed after each kind of change has been committed, and before it hears so. None runs again.",
		Lacks: lacksResend, CI: true, Run: resentRequestsRunOnce,
	}, rig.Scenario{
		Name:  "crash-reports-losses",
		Story: "A lease and a lock are taken while no process serves the mount. Just the files concerned then fail, through further crashes too.",
		Lacks: lacksResend, Run: crashReportsLosses,
	}, rig.Scenario{
		Name:  "crash-leaves-no-old-copy",
		Story: "Another mount changes what the kernel has cached just after the serving process is killed. The change is seen at once.",
		Lacks: lacksResend, Run: crashLeavesNoOldCopy,
	}, rig.Scenario{
		Name:  "holder-and-server-fail",
		Story: "A takeover that cannot start changes nothing, a dead holder is replaced, a crash loop ends in errors, and `umount` and `down` leave nothing.",
		Lacks: lacksResend, Run: holderAndServerFail,
	})
}

func mustOpen(t *rig.T, path string, flags int) *os.File {
	f, err := os.OpenFile(path, flags, 0o644)
	t.Must(err)
	return f
}

func mustWrite(t *rig.T, f *os.File, p []byte) {
	_, err := f.Write(p)
	t.Must(err)
}

func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func expectText(t *rig.T, checker, path, want string) {
	got, err := os.ReadFile(path)
	t.Expect(checker, string(got) == want, "%s holds %q, not %q: %v", path, got, want, err)
}

func keepsWhatIsOpen(t *rig.T, replace func(*rig.Node)) {
	c := t.Cluster(rig.Options{})
	other := c.AddMount()
	for name, m := range map[string]*rig.Node{"plain": c.Mount, "behind": c.AddMount("--write-behind")} {
		dir := prepareDir(t, m, name)
		before := m.Server()
		var checks []func()
		for _, begin := range []func(*rig.T, string, string) func(){keepListing, keepOrphan, keepMapping, keepLocks, keepPlaces, keepWrites} {
			checks = append(checks, begin(t, dir, other.Path(name)))
		}
		replace(m)
		for _, check := range slices.Backward(checks) {
			check()
		}
		var status struct{ Nodes []rig.Listed }
		c.Steadfs("status", "--json").JSON(&status)
		t.Expect("status", m.Server() != before && slices.ContainsFunc(status.Nodes, func(n rig.Listed) bool { return n.Dir == m.Dir && n.Pid == m.Server() }),
			"process %d serves in place of %d, and status lists %v", m.Server(), before, status.Nodes)
	}
	t.Check("no-leaked-lease-or-lock", t.Eventually(rig.Patience, c.NothingHeld))
	c.CheckSound()
}

// Each of these begins something in a directory that another mount has as seen, and returns what ends and checks it.

func keepWrites(t *rig.T, dir, seen string) func() {
	const long = 9 << 20 // more than one batch
	t.Must(os.WriteFile(dir+"/log", []byte("old,"), 0o644))
	stream := mustOpen(t, dir+"/stream", createNew)
	mustWrite(t, stream, rig.Pattern(1).Bytes(0, long))
	fresh := prepareSubdir(t, dir, "fresh")
	cut := mustOpen(t, fresh+"/cut", createNew)
	mustWrite(t, cut, []byte("abcdef"))
	t.Must(errors.Join(cut.Truncate(2), cut.Chmod(0o600), os.WriteFile(fresh+"/a", []byte("closed"), 0o644), os.Rename(fresh+"/a", fresh+"/b")))
	log := mustOpen(t, dir+"/log", os.O_WRONLY|os.O_APPEND)
	mustWrite(t, log, []byte("new,"))
	return func() {
		mustWrite(t, stream, rig.Pattern(1).Bytes(long, 1000))
		mustWrite(t, log, []byte("last"))
		t.Check("no-errors", errors.Join(stream.Close(), cut.Close(), log.Close()))
		t.Check("accepted-survives", rig.Pattern(1).VerifyFile(seen+"/stream", long+1000))
		expectText(t, "accepted-survives", seen+"/log", "old,new,last")
		expectText(t, "accepted-survives", seen+"/fresh/cut", "ab")
		expectText(t, "accepted-survives", seen+"/fresh/b", "closed")
		info, err := os.Stat(seen + "/fresh/cut")
		t.Expect("accepted-survives", err == nil && info.Mode() == 0o600, "after a chmod, stat gave %v, %v", info, err)
	}
}

func prepareSubdir(t *rig.T, dir, name string) string {
	t.Must(errors.Join(os.Mkdir(dir+"/"+name, 0o755), os.WriteFile(dir+"/"+name+"/first", nil, 0o644)))
	return dir + "/" + name
}

// keepListing removes the name at which the listing stands, which shares its start with all the others.
func keepListing(t *rig.T, dir, _ string) func() {
	const names = 12
	t.Shell(`mkdir "$1"; cd "$1"; seq -f name%02g $2 | xargs touch`, dir+"/listed", fmt.Sprint(names)).OK()
	f := mustOpen(t, dir+"/listed", os.O_RDONLY)
	next := func() []string {
		entries := make([]byte, 200)
		n, err := unix.Getdents(int(f.Fd()), entries)
		t.Must(err)
		_, _, listed := unix.ParseDirent(entries[:n], -1, nil)
		return listed
	}
	listed := next()
	t.Must(os.Remove(dir + "/listed/" + listed[len(listed)-1]))
	return func() {
		for more := next(); len(more) > 0; more = next() {
			listed = append(listed, more...)
		}
		t.Expect("listing-goes-on", len(listed) == names && slices.IsSorted(listed), "the listing gave %q", listed)
		t.Must(f.Close())
	}
}

func keepOrphan(t *rig.T, dir, _ string) func() {
	const size = 100_000
	t.Must(errors.Join(rig.Pattern(2).WriteFile(dir+"/orphan", size), unix.Mkfifo(dir+"/fifo", 0o600)))
	f, fifo := mustOpen(t, dir+"/orphan", os.O_RDONLY), mustOpen(t, dir+"/fifo", os.O_RDWR)
	t.Must(errors.Join(os.Remove(dir+"/orphan"), os.Remove(dir+"/fifo")))
	return func() {
		t.Check("orphan-stays", rig.Pattern(2).VerifyFile(fmt.Sprint("/proc/self/fd/", f.Fd()), size))
		_, err := fifo.Stat()
		t.Check("orphan-stays", errors.Join(err, f.Close(), fifo.Close()))
	}
}

func keepMapping(t *rig.T, dir, seen string) func() {
	const size = 64 << 10
	f := mustOpen(t, dir+"/mapped", os.O_RDWR|os.O_CREATE)
	t.Must(f.Truncate(size))
	mapping, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	t.Must(errors.Join(err, f.Close()))
	want := rig.Pattern(3).Bytes(0, size)
	copy(mapping, want[:size/2])
	return func() {
		copy(mapping[size/2:], want[size/2:])
		t.Expect("mapping-goes-on", bytes.Equal(mapping, want), "the mapping has lost stores")
		t.Check("mapping-goes-on", errors.Join(unix.Msync(mapping, unix.MS_SYNC), unix.Munmap(mapping), rig.Pattern(3).VerifyFile(seen+"/mapped", size)))
	}
}

func keepLocks(t *rig.T, dir, seen string) func() {
	held, waiter := mustOpen(t, dir+"/lock", os.O_RDWR|os.O_CREATE), mustOpen(t, dir+"/lock", os.O_RDWR)
	record := mustOpen(t, dir+"/record", os.O_RDWR|os.O_CREATE)
	whole := unix.Flock_t{Type: unix.F_WRLCK}
	t.Must(errors.Join(flock(held, unix.LOCK_EX), unix.FcntlFlock(record.Fd(), unix.F_SETLK, &whole)))
	granted := make(chan error, 1)
	t.Go(func() { granted <- flock(waiter, unix.LOCK_EX) })
	return func() {
		rival, recordRival := mustOpen(t, seen+"/lock", os.O_RDWR), mustOpen(t, seen+"/record", os.O_RDWR)
		t.Expect("locks-stay", errors.Is(flock(rival, unix.LOCK_EX|unix.LOCK_NB), unix.EAGAIN) && len(granted) == 0, "the flock was lost")
		t.Expect("locks-stay", errors.Is(unix.FcntlFlock(recordRival.Fd(), unix.F_SETLK, &whole), unix.EAGAIN), "the record lock was lost")
		t.Must(errors.Join(held.Close(), record.Close()))
		t.Go(func() {
			t.Check("locks-go", errors.Join(<-granted, unix.FcntlFlock(recordRival.Fd(), unix.F_SETLK, &whole)))
		})()
		t.Must(errors.Join(waiter.Close(), rival.Close(), recordRival.Close()))
	}
}

// keepPlaces has a shell stay in a directory, which for root is a bind mount in a namespace of its own.
func keepPlaces(t *rig.T, dir, seen string) func() {
	local := t.NewDir("places")
	enter, line := `cd "$1"`, []string{"sh", "-ec"}
	if os.Geteuid() == 0 {
		enter, line = `mkdir "$2/bound"; mount --bind "$1" "$2/bound"; cd "$2/bound"`, []string{"unshare", "-m", "sh", "-ec"}
	}
	shell := t.Start(append(line, enter+`; echo in; until test -e "$2/go"; do sleep 0.02; done; echo here >place`, "sh", dir, local)...)
	t.Await("the shell", func() bool { return shell.Stdout() != "" || shell.Exited() })
	return func() {
		t.Must(os.WriteFile(local+"/go", nil, 0o644))
		t.Check("places-stay", shell.Wait().Err())
		expectText(t, "places-stay", seen+"/place", "here\n")
	}
}

func crashShowsWhatItCommits(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true, Configure: oneActive})
	m, active := c.AddMount("--write-behind"), c.Active()
	owned := prepareDir(t, m, "owned")
	t.Must(errors.Join(os.Mkdir(owned+"/first-dir", 0o755), syncPath(owned)))
	// One call is sent at a time, so what follows this one is left to the next process.
	called, heal := c.WithholdReply(active, m, wire.Batch.Name)
	t.Must(os.Symlink("target", owned+"/in-flight"))
	t.Await("the first change to be sent", called)
	dir := owned + "/new"
	// On a slow machine they wait for the cluster, and then show less.
	made := make(chan error, 1)
	t.Go(func() { made <- errors.Join(os.Mkdir(dir, 0o755), os.Symlink("target", dir+"/link")) })
	t.Sleep(wire.CallbackTerm / 5)
	m.CrashServer()
	heal()
	t.Must(<-made)
	t.Sleep(3 * wire.CallbackTerm / 2) // until then it would ask the NameNode
	_, failure := os.Lstat(dir + "/link")
	listed, err := os.ReadDir(dir)
	t.Expect("names-stay", len(listed) == 1 && failure == nil, "it lists %v: %v", listed, errors.Join(err, failure))
}

func resentRequestsRunOnce(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true, Configure: oneActive})
	m, other := c.Mount, c.AddMount()
	// Both mounts use the directory, so neither decides anything there by itself.
	t.Must(errors.Join(os.WriteFile(m.Path("a"), nil, 0o644), os.WriteFile(other.Path("log"), nil, 0o644)))
	log := mustOpen(t, m.Path("log"), os.O_WRONLY|os.O_APPEND|syscall.O_DSYNC)
	exists := func(name string, want bool) func() bool {
		return func() bool { _, err := os.Lstat(other.Path(name)); return (err == nil) == want }
	}
	for _, step := range []struct {
		method string
		call   func() error
		shown  func() bool
	}{
		{wire.Create.Name, func() error { return os.Mkdir(m.Path("dir"), 0o755) }, exists("dir", true)},
		{wire.Create.Name, func() error {
			f, err := os.OpenFile(m.Path("new"), createNew, 0o644)
			return errors.Join(err, f.Close())
		}, exists("new", true)},
		{wire.Link.Name, func() error { return os.Link(m.Path("a"), m.Path("b")) }, exists("b", true)},
		{wire.Rename.Name, func() error { return os.Rename(m.Path("b"), m.Path("c")) }, exists("c", true)},
		{wire.Remove.Name, func() error { return unix.Unlink(m.Path("c")) }, exists("c", false)},
		{wire.SetXattr.Name, func() error { return unix.Setxattr(m.Path("a"), "user.x", nil, unix.XATTR_CREATE) }, func() bool {
			_, err := unix.Getxattr(other.Path("a"), "user.x", nil)
			return err == nil
		}},
		// The other mount's mode is the later, and must stay.
		{wire.SetAttr.Name, func() error { return os.Chmod(m.Path("a"), 0o600) }, func() bool {
			info, err := os.Stat(other.Path("a"))
			return err == nil && info.Mode() == 0o600 && os.Chmod(other.Path("a"), 0o640) == nil
		}},
		{wire.Commit.Name, func() error { _, err := log.WriteString("once"); return err }, func() bool {
			text, _ := os.ReadFile(other.Path("log"))
			return len(text) > 0
		}},
	} {
		called, heal := c.WithholdReply(c.Active(), m, step.method)
		returned := t.Go(func() { t.Check("runs-once", step.call()) })
		t.Await(step.method+" to be committed", func() bool { return called() && step.shown() })
		m.CrashServer()
		heal()
		returned()
	}
	t.Must(log.Close())
	expectText(t, "runs-once", other.Path("log"), "once")
	info, err := os.Stat(other.Path("a"))
	t.Expect("runs-once", err == nil && info.Mode() == 0o640, "stat gave %v, %v", info, err)
	t.Check("no-leaked-lease-or-lock", t.Eventually(rig.Patience, c.NothingHeld))
}

// unserved runs work while a mount's holder is frozen and its serving process is dead.
func unserved(t *rig.T, m *rig.Node, work func()) {
	keeper := rig.ParentOf(m.Server())
	t.Must(syscall.Kill(keeper, syscall.SIGSTOP))
	m.CrashServer()
	work()
	t.Must(syscall.Kill(keeper, syscall.SIGCONT))
}

func crashReportsLosses(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: shortSoftLimit})
	m, other := c.Mount, c.AddMount()
	taken, spared := mustOpen(t, m.Path("taken"), createNew), mustOpen(t, m.Path("spared"), createNew)
	t.Must(syncPath(m.Dir))
	for _, n := range c.DataNodes() {
		n.Freeze() // so that the writes stay in memory
	}
	mustWrite(t, taken, rig.Pattern(1).Bytes(0, 1<<20))
	mustWrite(t, spared, rig.Pattern(2).Bytes(0, 1<<20))
	unserved(t, m, func() {
		for _, n := range c.DataNodes() {
			n.Thaw()
		}
		t.Must(os.WriteFile(other.Path("taken"), []byte("theirs"), 0o644))
	})
	t.Check("accepted-survives", errors.Join(spared.Close(), rig.Pattern(2).VerifyFile(other.Path("spared"), 1<<20)))
	m.CrashServer()
	_, err := taken.WriteString("more")
	for _, err := range []error{err, taken.Sync(), taken.Close()} {
		t.Expect("loss-is-reported", errors.Is(err, syscall.EIO), "a call on the file gave %v", err)
	}
	expectText(t, "no-old-write-lands", m.Path("taken"), "theirs")

	lock, rival := mustOpen(t, m.Path("spared"), os.O_RDONLY), mustOpen(t, other.Path("spared"), os.O_RDONLY)
	t.Must(flock(lock, unix.LOCK_EX))
	unserved(t, m, func() { t.Must(errors.Join(flock(rival, unix.LOCK_EX), rival.Close())) })
	err = os.Mkdir(m.Path("dir"), 0o755)
	t.Expect("lost-lock-fences", errors.Is(err, syscall.EIO), "a mkdir by the lock's holder gave %v", err)
	t.Check("recovers", errors.Join(lock.Close(), os.Mkdir(m.Path("dir"), 0o755)))

	// The whole session goes.
	open := leaveOpen(t, m.Path("evicted"), func() {})
	unserved(t, m, func() {
		sessions, err := wire.ListSessions.Call(t.Soon(), c.Service, &wire.Empty{})
		t.Must(err)
		for _, s := range sessions.Sessions {
			if string(s.Info.GetMountpoint()) == m.Dir {
				c.Steadfs("admin", "evict", fmt.Sprint(s.Session), "-force").OK()
			}
		}
	})
	t.Expect("loss-is-reported", errors.Is(open.Close(), syscall.EIO), "a close after the session's end gave no EIO")
	t.Check("recovers", os.WriteFile(m.Path("after"), []byte("x"), 0o644))
}

func crashLeavesNoOldCopy(t *rig.T) {
	c := t.Cluster(rig.Options{})
	m, other := c.Mount, c.AddMount()
	t.Must(os.WriteFile(m.Path("file"), []byte("0"), 0o644))
	for round := range 3 {
		// By then the mount has a term, and lets its kernel keep what it asks for.
		for began := time.Now(); time.Since(began) < 2*wire.CallbackTerm; t.Sleep(10 * time.Millisecond) {
			expectText(t, "seen-at-once", m.Path("file"), strings.Repeat("0", round+1))
		}
		// A read makes the kernel ask for the attributes again, so they are fetched last.
		late := fmt.Sprint("late", round)
		_, err := os.Stat(m.Path(late))
		expectError(t, "seen-at-once", "a stat before the file is made", err, os.ErrNotExist)
		_, err = os.Stat(m.Path("file"))
		t.Must(err)
		if m.CrashServer(); round != 1 { // the change comes once the next server answers, or before it has begun
			t.Must(syscall.Statfs(m.Dir, new(syscall.Statfs_t)))
		}
		t.Must(os.Symlink("file", other.Path(late)))
		_, err = os.Lstat(m.Path(late))
		t.Check("seen-at-once", err)
		t.Must(os.WriteFile(other.Path("file"), bytes.Repeat([]byte("0"), round+2), 0o644))
		info, err := os.Stat(m.Path("file"))
		t.Expect("seen-at-once", err == nil && info.Size() == int64(round+2), "stat gave %v, %v", info, err)
	}
}

func holderAndServerFail(t *rig.T) {
	l, second := t.Local(), t.NewDir("second")
	l.Up().OK()
	server := func() int { return l.Status(config.RoleMount)[0].Pid }
	open, first := leaveOpen(t, l.Mount+"/file", func() {}), server()
	good, err := os.ReadFile(l.ConfigPath())
	t.Must(err)
	withBadConfig := func(work func()) {
		t.Must(os.WriteFile(l.ConfigPath(), []byte("nonsense"), 0o600))
		work()
		t.Must(os.WriteFile(l.ConfigPath(), good, 0o600))
	}
	withBadConfig(func() { refused(t, t.Steadfs("mount", l.Mount, "--takeover"), "steadfs.toml", "the old one goes on") })
	refused(t, t.Steadfs("mount", second, "--takeover"), "no SteadFS is mounted", second)
	t.Expect("old-goes-on", server() == first, "the serving process has changed")
	if os.Geteuid() == 0 {
		t.Expect("only-its-user", t.Run("unshare", "--pid", "--mount-proc", "--fork", t.Binary, "mount", l.Mount, "--takeover").Code == 1 && server() == first,
			"root in a container has taken the mount over")
	}

	t.Step("killing the holder")
	t.Must(syscall.Kill(rig.ParentOf(first), syscall.SIGKILL))
	t.Shell(`until grep -q "$2" "$1"/logs/mount-*.log; do sleep 0.02; done`, l.Dir, "another has been started").OK()
	t.Must(syscall.Kill(first, syscall.SIGKILL))
	t.Check("accepted-survives", errors.Join(open.Close(), rig.Pattern(1).VerifyFile(l.Mount+"/file", 1000)))
	t.Steadfs("mount", l.Mount, "--takeover").OK()

	t.Step("a crash while the config file is being edited, and one without the credentials")
	mount := startMount(t, l.ConfigPath(), second)
	crash := func() {
		open := leaveOpen(t, second+"/other", func() {})
		t.Must(syscall.Kill(rig.ServersAt(second)[0], syscall.SIGKILL))
		t.Check("accepted-survives", errors.Join(open.Close(), rig.Pattern(1).VerifyFile(l.Mount+"/other", 1000), os.Remove(second+"/other")))
	}
	withBadConfig(crash)
	identity := l.Dir + "/credentials/" + credentials.IdentityFile
	t.Must(os.Rename(identity, identity+".away"))
	crash()
	t.Must(os.Rename(identity+".away", identity))

	t.Step("a crash loop")
	nameNodes := l.Status(config.RoleNameNode)
	for _, n := range nameNodes { // so that no server gets to serve
		t.Must(syscall.Kill(n.Pid, syscall.SIGSTOP))
	}
	t.Must(syscall.Kill(rig.ServersAt(second)[0], syscall.SIGKILL))
	ended := make(chan error, 1)
	go func() { ended <- os.Mkdir(second+"/dir", 0o755) }()
	t.Await("the waiting call to end", func() bool {
		for _, pid := range rig.ServersAt(second) {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may be dying already
		}
		return len(ended) > 0
	})
	for _, n := range nameNodes {
		t.Must(syscall.Kill(n.Pid, syscall.SIGCONT))
	}
	err = <-ended
	t.Expect("loop-ends", errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED), "a call gave %v", err)
	out := mount.Wait()
	t.Expect("loop-ends", out.Code == 1 && strings.Contains(out.Stderr, "keeps dying"), "the holder exited with %d: %s", out.Code, out.Stderr)

	t.Step("umount after a takeover")
	mount = startMount(t, l.ConfigPath(), second)
	t.Steadfs("mount", second, "--takeover").OK()
	t.Must(mountpoint.Detach(second))
	t.Check("clean-exit", mount.Wait().Err())
	l.Down().OK()
	l.CheckNothingLeft()
}
