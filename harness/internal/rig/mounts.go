package rig

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/fuse/holder"
)

// A mount is a group of processes. Kill and Freeze befall them all, as they would a machine.

// ServersAt lists the serving processes of the mount at a path. It asks the mount nothing.
func ServersAt(path string) []int {
	return slices.DeleteFunc(holder.Servers(), func(pid int) bool {
		at, _ := holder.Variable(pid, "STEADFS_MOUNT_PATH")
		return at != path
	})
}

// ParentOf is zero for a process that has ended.
func ParentOf(pid int) int {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 2 || fields[0] == "Z" {
		return 0
	}
	parent, _ := strconv.Atoi(fields[1])
	return parent
}

// Server waits until a mount has just one serving process, and returns that.
func (n *Node) Server() (pid int) {
	n.t.Await("a process to serve "+n.Name, func() bool {
		pids := ServersAt(n.Dir)
		if len(pids) == 1 {
			pid = pids[0]
		}
		return pid != 0
	})
	return pid
}

// CrashServer kills a mount's serving process alone, and waits for its end.
func (n *Node) CrashServer() {
	pid := n.Server()
	defer n.t.Fault("crash", n.Name)()
	n.t.Must(syscall.Kill(pid, syscall.SIGKILL))
	n.t.Await("the process to end", func() bool { return !slices.Contains(ServersAt(n.Dir), pid) })
}

// TakeOver has the binary under test take a mount over.
func (n *Node) TakeOver() Output {
	defer n.t.Fault("takeover", n.Name)()
	return n.t.Steadfs("mount", n.Dir, "--takeover")
}

var ownDeath = regexp.MustCompile(holder.Died + `" how="(exit status [1-9]|signal: (seg|abort|bus|ill))`)

// watchServers fails a mount whose serving process ends by itself, which its holder would hide.
func (n *Node) watchServers(l *life) {
	log, err := os.Open(n.log)
	n.t.Must(err)
	defer func() { _ = log.Close() }()
	_, err = log.Seek(0, io.SeekEnd)
	for ; err == nil && !l.Exited() && !l.mayExit.Load(); n.t.Sleep(100 * time.Millisecond) {
		var news []byte
		if news, err = io.ReadAll(log); ownDeath.Match(news) && !l.mayExit.Load() {
			n.t.Check("no-crash", fmt.Errorf("the process that serves %s has died: see %s", n.Name, n.log))
		}
	}
	n.t.Must(err)
}

// AddUnseeingMount mounts in a PID namespace of its own, outside which it sees no caller. It is no Node, so no fault is aimed at it.
func (c *Cluster) AddUnseeingMount(name string, flags ...string) (dir string, unmount func()) {
	t := c.t
	dir = t.NewDir(name)
	before, err := os.Stat(dir)
	t.Must(err)
	inner := t.Start(append([]string{"unshare", "--pid", "--fork", "--kill-child", t.Binary, "mount", dir, "--config", c.ConfigPath()}, flags...)...)
	t.Await("the mount in a PID namespace of its own", func() bool { now, err := os.Stat(dir); return err == nil && !os.SameFile(before, now) })
	return dir, func() {
		t.Must(syscall.Unmount(dir, syscall.MNT_DETACH))
		t.Check("clean-exit", inner.Wait().Err())
	}
}
