package scenario

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// The promises of docs/semantics.md that take a fault or a real disk to test.
func init() {
	register(rig.Scenario{
		Name:  "locks-outlive-failover",
		Story: "Locks of every kind, and waits for them, carry on through a failover; a dead mount's locks are freed.",
		Run:   locksOutliveFailover,
	}, rig.Scenario{
		Name:  "space-is-truthful",
		Story: "A full cluster gives ENOSPC, also for a background write; `rm` still works, and the space returns at the last close.",
		Run:   spaceIsTruthful,
	}, rig.Scenario{
		Name:  "kill-a-waiting-process",
		Story: "In an outage a waiting process can be killed, one that catches its signal waits on, and `--timeout` gives EIO.",
		Run:   killAWaitingProcess,
	}, rig.Scenario{
		Name:  "tail-follows",
		Story: "`tail -f` on another mount follows a writer that never syncs.",
		Run:   tailFollows,
	}, rig.Scenario{
		Name:  "list-a-million",
		Story: "A directory of a million entries is listed exactly once, across a failover and in bounded memory.",
		Limit: 30 * time.Minute,
		Run:   listAMillion,
	})
}

func openFile(t *rig.T, path string, flags int) *os.File {
	f, err := os.OpenFile(path, flags, 0o644)
	t.Must(err)
	return f
}

func locksOutliveFailover(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	other := c.AddMount()
	record := func(try, block int) func(*os.File, bool) error {
		return func(f *os.File, wait bool) error {
			return unix.FcntlFlock(f.Fd(), map[bool]int{false: try, true: block}[wait], &unix.Flock_t{Type: unix.F_WRLCK})
		}
	}
	kinds := map[string]func(f *os.File, wait bool) error{
		"fcntl": record(unix.F_SETLK, unix.F_SETLKW),
		"ofd":   record(unix.F_OFD_SETLK, unix.F_OFD_SETLKW),
		"flock": func(f *os.File, wait bool) error {
			return unix.Flock(int(f.Fd()), unix.LOCK_EX|map[bool]int{false: unix.LOCK_NB}[wait])
		},
	}
	var granted atomic.Int32
	holders, rivals := map[string]*os.File{}, map[string]*os.File{}
	for name, lock := range kinds {
		holders[name] = openFile(t, c.Mount.Path(name), os.O_RDWR|os.O_CREATE)
		t.Must(lock(holders[name], false))
		rival := openFile(t, other.Path(name), os.O_RDWR)
		rivals[name] = rival
		t.Go(func() {
			t.Must(lock(rival, true))
			granted.Add(1)
		})
	}

	victim := c.Active()
	victim.Kill()
	c.AwaitFailover(victim)
	victim.Start()
	for name, lock := range kinds {
		err := lock(rivals[name], false)
		t.Expect("locks-survive", errors.Is(err, unix.EAGAIN) && granted.Load() == 0, "after the failover %s gave %v, and %d waits ended", name, err, granted.Load())
		_, err = holders[name].WriteString(name)
		t.Check("no-errors", errors.Join(err, holders[name].Sync()))
	}

	c.Mount.Kill()
	t.Await("the dead mount's locks to pass on", func() bool { return int(granted.Load()) == len(kinds) })
	for name := range kinds {
		got, err := io.ReadAll(rivals[name])
		t.Expect("locks-carry-data", string(got) == name, "under %s the file has %q: %v", name, got, err)
		t.Must(rivals[name].Close())
		_ = holders[name].Close() // its mount is dead
	}
	c.Heal()
	c.CheckSound()
}

func freeSpace(t *rig.T, path string) int64 {
	var s unix.Statfs_t
	t.Must(unix.Statfs(path, &s))
	return int64(s.Bavail) * s.Bsize
}

func spaceIsTruthful(t *rig.T) {
	const capacity, size = 48 << 20, 16 << 20
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		for i := range cfg.DataNodes {
			cfg.DataNodes[i].Capacity = capacity
		}
	}})
	other := c.AddMount()
	room := freeSpace(t, other.Dir)
	t.Expect("statfs", room > 2*capacity && room <= 3*capacity, "five nodes of %d bytes offer %d at RS-3-2", capacity, room)
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("kept"), size))
	stored := c.Stored()
	t.Must(t.Shell(`cp --reflink=auto "$1/kept" "$1/shared"`, c.Mount.Dir).Err())
	t.Expect("copy-shares", c.Stored() < stored+size/2, "a copy by copy_file_range took %d bytes", c.Stored()-stored)
	t.Must(os.Remove(c.Mount.Path("shared")))

	t.Step("filling the cluster")
	err := rig.Pattern(2).WriteFile(c.Mount.Path("filler"), 2*room)
	t.Expect("enospc", errors.Is(err, unix.ENOSPC), "writing twice what fits gave %v", err)
	info, err := os.Stat(other.Path("filler"))
	t.Must(err)
	t.Measure("share of the offered space that was filled", float64(info.Size()+size)/float64(room), "")
	t.Check("right-bytes", rig.Pattern(2).VerifyFile(other.Path("filler"), info.Size()))

	// Each write fits the buffer, so it is the timer's commit that fails.
	late := openFile(t, c.Mount.Path("late"), os.O_WRONLY|os.O_CREATE)
	failures := func() int { return strings.Count(c.Mount.Log(), "buffered writes are lost") }
	for before := failures(); failures() == before; {
		_, err := late.Write(make([]byte, 7<<20))
		t.Must(err)
		written, err := late.Seek(0, io.SeekCurrent)
		t.Must(err)
		t.Await("the write to end", func() bool {
			info, err := os.Stat(other.Path("late"))
			return failures() > before || err == nil && info.Size() == written
		})
	}
	for _, err := range []error{late.Sync(), late.Close()} {
		t.Expect("enospc", errors.Is(err, unix.ENOSPC), "after a failed background write, fsync or close gave %v", err)
	}

	held := openFile(t, other.Path("kept"), os.O_RDONLY)
	t.Check("rm-works", t.Shell(`rm "$1"/*`, c.Mount.Dir).Err())
	t.Await("the removed files' space", func() bool { return c.Stored() < 2*stored && freeSpace(t, other.Dir) > room/2 })
	t.Check("open-file-survives", rig.Pattern(1).VerifyFile(fmt.Sprint("/proc/self/fd/", held.Fd()), size))
	t.Must(held.Close())
	t.Await("the closed file's space", func() bool { return c.Stored() < size/4 })
	t.Check("writable-again", rig.Pattern(3).WriteFile(c.Mount.Path("again"), size))
	c.CheckSound()
}

func killAWaitingProcess(t *rig.T) {
	c := t.Cluster(rig.Options{})
	impatient := c.AddMount("--timeout", "300ms")
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("file"), 1<<20))
	// A change of names holds the kernel's lock on its directory, and no signal ends a wait for that.
	t.Must(errors.Join(os.Mkdir(c.Mount.Path("victim"), 0o755), os.Mkdir(c.Mount.Path("survivor"), 0o755)))
	gate := t.NewDir("gate") + "/open"
	// Each opens its files, and makes its call once the outage has begun.
	waiter := func(before, call string) *rig.Command {
		command := t.StartShell(before+`; echo ready; until [ -e "$2" ]; do sleep 0.02; done; `+call, c.Mount.Dir, gate)
		t.Await("a process to start", func() bool { return command.Stdout() != "" })
		return command
	}
	victims := []*rig.Command{
		waiter(`:`, `exec mkdir "$1/victim/dir"`),
		waiter(`exec <"$1/file"`, `exec cat >/dev/null`),
		// The first close of a new file commits it, which must not be left to the loop's sleep.
		waiter(`exec 3>"$1/synced"; true >&3`, `exec dd if=/dev/zero bs=64k count=1 conv=fsync >&3`),
		waiter(`exec 3>"$1/closed"; true >&3`, `echo text >&3; exec 3>&-`),
		waiter(`exec 3<"$1/file"`, `exec flock 3`),
	}
	bystander := waiter(`exec <"$1/file"`, `exec sleep 600`)
	survivor := waiter(`trap : TERM`, `: >"$1/survivor/made"`)

	c.KillAll(append(c.NameNodes(), c.DataNodes()...)...)
	t.Must(os.WriteFile(gate, nil, 0o644))
	_, err := os.Stat(impatient.Path("file"))
	t.Expect("timeout", errors.Is(err, unix.EIO), "with --timeout, a call in an outage gave %v", err)
	for i, v := range append(victims, survivor) {
		t.Await(fmt.Sprintf("process %d to wait for the mount", i+1), func() bool {
			if v.Exited() {
				t.Fatalf("process %d did not wait: %v", i+1, v.Wait().Err())
			}
			where, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", v.Pid))
			return strings.Contains(string(where), "request") || strings.Contains(string(where), "fuse") || strings.Contains(string(where), "folio")
		})
		v.Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[i%2])
	}
	bystander.Signal(syscall.SIGKILL) // its close must not wait for another's lock call
	for _, v := range append(victims, bystander) {
		code := v.Wait().Code
		t.Expect("killable", code == -1, "a process ended with %d, not by its signal", code)
	}

	c.Heal()
	t.Check("no-eintr", survivor.Wait().Err())
	t.Check("no-leaked-lease-or-lock", t.Eventually(rig.Patience, c.NothingHeld))
	c.CheckSound()
}

func tailFollows(t *rig.T) {
	c := t.Cluster(rig.Options{})
	log := openFile(t, c.Mount.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	tail := t.Start("tail", "-f", "-s", "0.1", c.AddMount().Path("log"))
	var written string
	var slowest time.Duration
	for i, dice := 0, t.Dice(1); i < 8; i++ {
		t.Sleep(time.Duration(dice.Int64N(int64(time.Second)))) // so that writes fall all over the cache's period
		line, began := fmt.Sprintln("line", i), time.Now()
		_, err := log.WriteString(line)
		t.Must(err)
		written += line
		t.Await("tail to print "+line, func() bool { return tail.Stdout() == written })
		slowest = max(slowest, time.Since(began))
	}
	t.Measure("longest delay", slowest.Seconds(), "s")
	t.Expect("follows", slowest < 3*time.Second, "a line took %s", slowest)
	t.Must(log.Close())
}

func listAMillion(t *rig.T) {
	const count, memoryLimit = 1_000_000, 128 << 10 // KiB
	c := t.Cluster(rig.Options{})
	t.Step("making the entries") // past the kernel, which would make them one at a time
	client, err := vfs.Connect(t.Soon(), daemon.Env{Config: c.Config, Network: rpc.TCP{}}, vfs.Options{})
	t.Must(err)
	var next atomic.Int64
	var waits []func()
	for range 256 {
		waits = append(waits, t.Go(func() {
			for i := next.Add(1) - 1; i < count; i = next.Add(1) - 1 {
				_, err := client.Make(t.Context(), vfs.Root, fmt.Sprintf("%07d", i), vfs.Node{Mode: unix.S_IFREG | 0o644})
				t.Must(err)
			}
		}))
	}
	for _, wait := range waits {
		wait()
	}
	t.Must(client.Close())

	t.Step("listing them, and removing some on the way")
	dir, seen, listed := openFile(t, c.Mount.Dir, os.O_RDONLY), make([]bool, count), 0
	for {
		names, err := dir.Readdirnames(10_000)
		if errors.Is(err, io.EOF) {
			break
		}
		t.Must(err)
		for _, name := range names {
			i, err := strconv.Atoi(name)
			t.Must(err)
			if seen[i] {
				t.Fatalf("%s was listed twice", name)
			}
			seen[i] = true
			if listed++; listed == count/2 {
				c.Active().Kill()
			}
		}
		t.Must(os.Remove(c.Mount.Path(names[0])))
	}
	t.Must(dir.Close())
	t.Expect("each-once", listed == count, "%d of %d entries were listed", listed, count)
	peak, err := strconv.Atoi(strings.TrimSpace(t.Run("awk", "/^VmHWM/ { print $2 }", fmt.Sprintf("/proc/%d/status", c.Mount.Pid())).OK().Stdout))
	t.Must(err)
	t.Measure("the mount's peak memory", float64(peak)/1024, "MiB")
	t.Expect("bounded-memory", peak < memoryLimit, "the mount grew to %d KiB", peak)
}
