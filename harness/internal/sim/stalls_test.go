package sim

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// timedWrite makes a small file through the first client, and checks it through the
// second. It returns how long the writing took, and the file's block.
func (c *cluster) timedWrite(name string) (time.Duration, *wire.Block) {
	data, began := rig.Pattern(len(name)).Bytes(0, 2*wire.InlineLimit), time.Now()
	d, err := c.mounts()[0].Enter()
	c.must(err)
	f, err := d.Open(name, unix.O_WRONLY|unix.O_CREAT)
	c.must(err)
	_, err = f.WriteAt(data, 0)
	c.must(errors.Join(err, f.Close()))
	took := time.Since(began)

	file, err := wire.Lookup.Call(c.life, c.service, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte(name)})
	c.must(err)
	extents, err := wire.GetExtents.Call(c.life, c.service, &wire.ExtentsRequest{Inode: file.Inode})
	c.must(err)
	d, err = c.mounts()[1].Enter()
	c.must(err)
	f, err = d.Open(name, unix.O_RDONLY)
	c.must(err)
	got := make([]byte, len(data))
	_, err = f.ReadAt(got, 0)
	c.must(errors.Join(err, f.Close(), errIf(!bytes.Equal(got, data), "%s has the wrong bytes", name)))
	return took, extents.Blocks[0]
}

func (c *cluster) holder(b *wire.Block) *node {
	for _, n := range c.of(config.RoleDataNode) {
		if n.host == b.Shards[0].Node {
			return n
		}
	}
	return nil
}

// keepThreeDataNodes returns once the NameNode waits for no other.
func (c *cluster) keepThreeDataNodes() {
	for _, n := range c.of(config.RoleDataNode)[3:] {
		n.kill()
	}
	c.Sleep(c.config.Storage.DeadAfter.Duration)
}

func TestAWriteGoesAroundASlowDataNode(t *testing.T) {
	for name, fault := range map[string]func(*node) func(){
		"cut off": func(n *node) func() { return n.split(n) },
		"stalled": func(n *node) func() { return n.process.Load().stall() },
	} {
		t.Run(name, func(t *testing.T) {
			tell(t, func(c *cluster) {
				_, b := c.timedWrite("before")
				defer fault(c.holder(b))()
				for i, limit := range []time.Duration{250 * time.Millisecond, 80 * time.Millisecond} {
					took, b := c.timedWrite(fmt.Sprint(i))
					c.Expect("story", took < limit && b.Layout.Parity == 2, "write %d took %v, and has layout %v", i, took, b.Layout)
				}
			})
		})
	}
}

func TestSlownessAloneCostsNoCopy(t *testing.T) {
	tell(t, func(c *cluster) {
		c.keepThreeDataNodes()
		for i := range 5 {
			resume := c.of(config.RoleDataNode)[0].process.Load().stall()
			time.AfterFunc(time.Second, resume)
			_, b := c.timedWrite(fmt.Sprint(i))
			c.Expect("durability", b.Layout.Parity == 2, "write %d has layout %v", i, b.Layout)
		}
	})
}

func TestOneOfThreeDataNodesIsGivenUpWithinASecond(t *testing.T) {
	for name, fault := range map[string]func(*node) func(){
		"cut off": func(n *node) func() { return n.split(n) },
		"killed":  func(n *node) func() { n.kill(); return n.start },
	} {
		t.Run(name, func(t *testing.T) {
			tell(t, func(c *cluster) {
				c.keepThreeDataNodes()
				_, b := c.timedWrite("before")
				victim := c.holder(b)
				undo := fault(victim)
				for i := range 20 {
					took, b := c.timedWrite(fmt.Sprint(i))
					c.Expect("story", took < 900*time.Millisecond && b.Layout.Parity == 1, "write %d took %v, and has layout %v", i, took, b.Layout)
					c.Sleep(250 * time.Millisecond)
				}
				undo()
				c.Sleep(2500 * time.Millisecond)
				took, b := c.timedWrite("after")
				c.Expect("durability", took < 100*time.Millisecond && b.Layout.Parity == 2, "with %s back, a write took %v and has layout %v", victim.host, took, b.Layout)
			})
		})
	}
}

func TestALostHostIsAShortPause(t *testing.T) {
	tell(t, func(c *cluster) {
		c.timedWrite("before")
		c.Sleep(time.Second)
		active, _ := c.lastActive()
		defer c.split(active, c.zkfc(active))()
		took, _ := c.timedWrite("during")
		c.Expect("story", took < 700*time.Millisecond, "the loss of the active's host stalled a write for %v", took)
	})
}
