package scenario

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "stop-a-busy-mount",
		Story: "SIGTERM to a mount in use commits every accepted write and every store to a mapping, and later ones fail.",
		CI:    true, Run: stopBusyMount,
	}, rig.Scenario{
		Name:  "stop-in-an-outage",
		Story: "A mount that is stopped while its cluster is away names the files that it could not commit and fails, and so does `down`.",
		Run:   stopInOutage,
	}, rig.Scenario{
		Name:  "stop-a-replaced-mount",
		Story: "After `umount -l` and a new mount on its directory, stopping the old process commits its writes and leaves the new mount alone.",
		Run:   stopReplacedMount,
	})
}

// startMount runs a mount whose exit the scenario judges by itself.
func startMount(t *rig.T, configPath, dir string) *rig.Command {
	mount := t.Start(t.Binary, "mount", dir, "--config", configPath, "--wait", rig.Patience.String())
	t.Await("the mount", func() bool { return strings.Contains(mount.Stdout(), "Mounted") })
	return mount
}

// leaveOpen returns a file with a write that has been accepted but not synced.
func leaveOpen(t *rig.T, path string, before func()) *os.File {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	t.Must(err)
	before()
	_, err = f.Write(rig.Pattern(1).Bytes(0, 1000))
	t.Must(err)
	return f
}

// storeFaults reports whether a store to a mapping gets SIGBUS.
func storeFaults(mapping []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	mapping[0]++
	return false
}

func stopBusyMount(t *rig.T) {
	const size, record = 4 << 20, 1000
	c, dir := t.Cluster(rig.Options{}), t.NewDir("busy")
	mount := startMount(t, c.ConfigPath(), dir)

	f, err := os.Create(filepath.Join(dir, "mapped"))
	t.Must(err)
	t.Must(f.Truncate(size))
	mapping, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	t.Must(errors.Join(err, f.Close()))
	defer func() { _ = unix.Munmap(mapping) }()

	// Enough of them that some write is under way at any moment of the stop.
	var accepted [8]atomic.Int64
	var waits []func()
	name := func(i int) string { return string(rune('a' + i)) }
	for i := range accepted {
		stream, err := os.OpenFile(filepath.Join(dir, name(i)), os.O_WRONLY|os.O_CREATE, 0o644)
		t.Must(err)
		waits = append(waits, t.Go(func() {
			defer func() { _ = stream.Close() }() // it fails once the mount has gone
			for err := error(nil); err == nil; {
				var n int
				n, err = stream.Write(rig.Pattern(i).Bytes(accepted[i].Load(), record))
				accepted[i].Add(int64(n))
			}
		}))
		t.Await("writes", func() bool { return accepted[i].Load() > 0 })
	}
	copy(mapping, rig.Pattern(9).Bytes(0, size))

	mount.Signal(syscall.SIGTERM)
	t.Check("clean-exit", mount.Wait().Err())
	for i, wait := range waits {
		wait()
		got, err := os.ReadFile(c.Mount.Path(name(i)))
		want := rig.Pattern(i).Bytes(0, int(accepted[i].Load()))
		t.Expect("accepted-is-committed", err == nil && bytes.HasPrefix(got, want), "%d bytes were accepted, and %d are there (%v)", len(want), len(got), err)
	}
	t.Check("mapping-is-committed", rig.Pattern(9).VerifyFile(c.Mount.Path("mapped"), size))
	t.Expect("later-stores-fail", storeFaults(mapping), "a store after the stop was taken")
	t.Expect("no-dead-mount", mountpoint.MountedType(dir) == "", "%s is still mounted", dir)
}

func stopInOutage(t *rig.T) {
	l, second := t.Local(), t.NewDir("second")
	l.Up("--no-restart").OK()
	mount := startMount(t, l.ConfigPath(), second)
	closed := filepath.Join(second, "closed")
	t.Must(rig.Pattern(2).WriteFile(closed, 1000))
	unsynced := []string{filepath.Join(l.Mount, "first"), filepath.Join(second, "second")}
	// Both are open, and so have their leases, before the NameNodes die.
	var inner *os.File
	outer := leaveOpen(t, unsynced[0], func() {
		inner = leaveOpen(t, unsynced[1], func() {
			l.Signal(syscall.SIGKILL, l.Status(config.RoleNameNode)...)
			t.Await("the NameNodes to die", func() bool { return !strings.Contains(strings.Join(l.Processes(), "\n"), " namenode ") })
		})
	})
	defer func() { _, _ = outer.Close(), inner.Close() }()

	mount.Signal(syscall.SIGTERM)
	t.Await("writes to be refused", func() bool {
		_, err := inner.WriteAt([]byte{0}, 0)
		return err != nil
	})
	for i, out := range []rig.Output{mount.Wait(), l.Down()} {
		t.Step("%s", strings.TrimSpace(out.Stderr))
		t.Expect("loss-is-named", out.Code == 1 && strings.Contains(out.Stderr, unsynced[1-i]) && !strings.Contains(out.Stderr, closed),
			"exit %d and %q, where the loss of %s alone was due", out.Code, out.Stderr, unsynced[1-i])
	}
	l.CheckNothingLeft()
	l.Up().OK()
	t.Check("durability", rig.Pattern(2).VerifyFile(filepath.Join(l.Mount, "closed"), 1000))
	l.Down().OK()
}

func stopReplacedMount(t *rig.T) {
	c, other := t.Cluster(rig.Options{}), t.Local()
	other.Up().OK()
	for _, inUse := range []bool{true, false} {
		dir := t.NewDir("replaced")
		old := startMount(t, c.ConfigPath(), dir)
		var f *os.File
		if inUse {
			f = leaveOpen(t, filepath.Join(dir, "file"), func() {})
		} else {
			// Its filesystem then ends unnoticed, and the new one may get the same device number.
			old.Signal(syscall.SIGSTOP)
			if os.Geteuid() == 0 { // without force, root's umount would wait for the process
				t.Must(unix.Unmount(dir, unix.MNT_FORCE|unix.MNT_DETACH))
			}
		}
		t.Must(mountpoint.Detach(dir))
		next := startMount(t, other.ConfigPath(), dir)
		old.Signal(syscall.SIGTERM)
		old.Signal(syscall.SIGCONT)
		t.Check("clean-exit", old.Wait().Err())
		t.Expect("new-mount-stays", mountpoint.Inspect(dir) == mountpoint.Serving && !next.Exited(), "the old process unmounted its successor")
		if inUse {
			_ = f.Close() // its mount has gone
			t.Check("accepted-is-committed", rig.Pattern(1).VerifyFile(c.Mount.Path("file"), 1000))
		}
	}

	// Nor does `down` clear what another cluster has left where its own mount died.
	dir := t.NewDir("shared")
	for _, configPath := range []string{other.ConfigPath(), c.ConfigPath()} {
		mount := startMount(t, configPath, dir)
		mount.Signal(syscall.SIGKILL)
		mount.Wait()
	}
	other.Down().OK()
	t.Expect("new-mount-stays", mountpoint.Inspect(dir) == mountpoint.Stale, "`down` cleared another cluster's mount")
}
