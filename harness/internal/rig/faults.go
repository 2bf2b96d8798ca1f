package rig

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/netfault"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func names(nodes []*Node) []string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Name
	}
	return all
}

func list(nodes []*Node) string { return strings.Join(names(nodes), ",") }

// Isolate cuts nodes off from all the others, though not from each other. Like
// each network fault it needs Options.Network, and lasts until heal or Heal.
func (c *Cluster) Isolate(nodes ...*Node) (heal func()) {
	return c.cut("isolate", list(nodes), nodes, Without(c.Nodes(), nodes...), true, netfault.Fault{Blocked: true})
}

// Partition blocks all traffic between two groups.
func (c *Cluster) Partition(a, b []*Node) (heal func()) {
	return c.cut("partition", list(a)+" | "+list(b), a, b, true, netfault.Fault{Blocked: true})
}

// Block stops what from sends to to, and lets the other direction through.
func (c *Cluster) Block(from, to []*Node) (heal func()) {
	return c.cut("one-way-partition", list(from)+" > "+list(to), from, to, false, netfault.Fault{Blocked: true})
}

// Delay holds up all that a node sends and receives, by d each way.
func (c *Cluster) Delay(n *Node, d time.Duration) (heal func()) {
	return c.cut("delay", fmt.Sprintf("%s by %s", n.Name, d), []*Node{n}, c.Nodes(), true, netfault.Fault{Delay: d})
}

// DelayLinks holds up what from sends to to, by d.
func (c *Cluster) DelayLinks(from, to []*Node, d time.Duration) (heal func()) {
	return c.cut("delay", fmt.Sprintf("%s > %s by %s", list(from), list(to), d), from, to, false, netfault.Fault{Delay: d})
}

// WithholdReply lets client's next call of a method reach server, and blocks all
// that server sends it from then on. called reports whether that has begun.
func (c *Cluster) WithholdReply(server, client *Node, method string) (called func() bool, heal func()) {
	trigger := &netfault.Trigger{Text: method}
	target := fmt.Sprintf("%s > %s to %s", server.Name, client.Name, method)
	return trigger.Pulled, c.cut("withheld-reply", target, []*Node{server}, []*Node{client}, false, netfault.Fault{Blocked: true, After: trigger})
}

// LoseReplies loses one in so many of the replies from servers, each with its
// connection, after the call has run.
func (c *Cluster) LoseReplies(servers, clients []*Node, oneIn int) (heal func()) {
	return c.cut("lost-replies", list(servers)+" > "+list(clients), servers, clients, false, netfault.Fault{LoseOneIn: oneIn})
}

func (c *Cluster) cut(kind, target string, from, to []*Node, bothWays bool, f netfault.Fault) (heal func()) {
	if c.network == nil {
		c.t.Fatalf("%s needs Options.Network", kind)
	}
	undo := []func(){c.t.Fault(kind, target), c.network.Break(names(from), names(to), f)}
	if bothWays {
		undo = append(undo, c.network.Break(names(to), names(from), f))
	}
	heal = sync.OnceFunc(func() {
		c.t.Step("end %s %s", kind, target)
		for _, step := range undo {
			step()
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts = append(c.cuts, heal)
	return heal
}

// HealNetwork ends every network fault.
func (c *Cluster) HealNetwork() {
	c.mu.Lock()
	cuts := c.cuts
	c.cuts = nil
	c.mu.Unlock()
	for _, heal := range cuts {
		heal()
	}
}

// KillAll kills nodes at the same moment.
func (c *Cluster) KillAll(nodes ...*Node) { c.killAll("kill", nodes) }

func (c *Cluster) killAll(kind string, nodes []*Node) {
	target := list(nodes)
	if len(nodes) == len(c.Nodes()) {
		target = "everything"
	}
	ended := c.t.Fault(kind, target)
	for _, n := range nodes {
		n.life().Signal(syscall.SIGSTOP) // so that none sees another die
		n.hold(faultDown, ended)
	}
	for _, n := range nodes {
		n.signalToEnd(syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.awaitEnd()
	}
}

// PowerCut kills nodes at the same moment and drops all that they had not
// synced. They stay down until Start or Heal. It needs Options.Disks.
func (c *Cluster) PowerCut(nodes ...*Node) {
	if !c.options.Disks {
		c.t.Fatalf("a power cut needs Options.Disks")
	}
	c.killAll("power-cut", nodes)
	for _, step := range []func(*diskfault.Volume) error{(*diskfault.Volume).CutPower, (*diskfault.Volume).RestorePower} {
		for _, n := range nodes {
			if n.volume != nil {
				c.t.Must(step(n.volume))
			}
		}
		if c.store != nil && len(nodes) == len(c.Nodes()) {
			c.t.Must(step(c.store))
		}
	}
}

func (n *Node) disk() *diskfault.Volume {
	if n.volume == nil {
		n.t.Fatalf("%s has no volume: it needs a data directory and Options.Disks", n.Name)
	}
	return n.volume
}

// outlivesDiskFaults reports whether it must stay up on a damaged or full disk.
func (n *Node) outlivesDiskFaults() bool { return n.Role == config.RoleNameNode }

func (n *Node) excuseDiskFault() {
	if !n.outlivesDiskFaults() {
		n.MayExit()
	}
}

// FillDisk leaves its disk no free space, until FreeDisk.
func (n *Node) FillDisk() {
	n.begin(faultFull, faultFull)
	n.excuseDiskFault()
	n.t.Must(n.disk().Fill())
}

// FreeDisk ends a FillDisk.
func (n *Node) FreeDisk() {
	if n.end(faultFull) {
		n.t.Step("free %s's disk", n.Name)
		n.t.Must(n.volume.Free())
	}
}

// StallDisk makes every write to its disk hang, until ResumeDisk or its death.
func (n *Node) StallDisk() {
	n.begin(faultStalled, faultStalled)
	n.t.Must(n.disk().Stall())
}

// ResumeDisk ends a StallDisk.
func (n *Node) ResumeDisk() {
	if n.end(faultStalled) {
		n.t.Step("resume %s's disk", n.Name)
		n.t.Must(diskfault.Resume(n.volume.Path))
	}
}

// Files lists its data files, and their total size.
func (n *Node) Files() (paths []string, size int64) { return diskfault.Files(n.Dir) }

// FlipBits inverts one bit in each of paths, or else in every one of its data
// files, and returns how many it inverted. It needs no volume.
func (n *Node) FlipBits(dice *rand.Rand, paths ...string) (flipped int) {
	if len(paths) == 0 {
		paths, _ = n.Files()
	}
	n.t.Fault("flipped-bits", n.Name)()
	n.excuseDiskFault()
	for _, path := range paths {
		done, err := diskfault.Flip(path, dice)
		if n.t.Must(err); done {
			flipped++
		}
	}
	return flipped
}

// WipeDisk kills it and deletes its data. It stays down until Start or Heal.
func (n *Node) WipeDisk() {
	if n.Role == config.RoleMount || n.Dir == "" {
		n.t.Fatalf("%s has no disk to wipe", n.Name)
	}
	n.begin(faultDown, "wiped-disk")
	n.signalToEnd(syscall.SIGKILL)
	n.awaitEnd()
	n.t.Must(os.RemoveAll(n.Dir))
	n.t.Must(disk.OS{}.SyncDir(filepath.Dir(n.Dir)))
}
