package blocks_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// failShards fails the named operations on dn0's paths that contain part.
func (c *cluster) failShards(part string, cause error, ops ...string) {
	c.disk("dn0").SetHook(func(op, path string) error {
		if strings.Contains(path, part) && strings.Contains(strings.Join(ops, " "), op) {
			return cause
		}
		return nil
	})
}

// awaitTrouble waits for a heartbeat whose trouble contains want; "" is for none.
func (c *cluster) awaitTrouble(want string, within time.Duration) {
	c.t.Helper()
	c.await("the trouble "+want, within, func() bool {
		got := c.nn.report("dn0").last.Trouble
		return strings.Contains(got, want) && (got == "") == (want == "")
	})
}

const trialAndMore = 40 * time.Second

func TestLackOfDescriptorsIsReportedAndFailsNoDisk(t *testing.T) {
	// Each set lets a different step be the first to fail.
	for _, ops := range [][]string{{"Open", "Create", "List", "SyncDir"}, {"SyncDir"}, {"Create"}} {
		simulate(t, 1, nil, func(c *cluster) {
			b, _ := c.store(single, 1)
			c.failShards("/", syscall.EMFILE, ops...)
			c.nn.become(2)
			c.awaitTrouble("raise its limit", trialAndMore)
			for range 240 {
				time.Sleep(time.Second / 2)
				if h := c.nn.report("dn0").last; h.FailedDisks > 0 || h.Trouble == "" || c.nn.shard("dn0", b).GetState() != wire.Shard_SEALED {
					t.Fatalf("with %v failing, the heartbeat is %v and the shard %v", ops, h, c.nn.shard("dn0", b))
				}
			}
			c.disk("dn0").SetHook(nil)
			c.awaitTrouble("", 5*time.Second)
			c.await("the new epoch", time.Second, func() bool { return c.nn.report("dn0").last.Epoch == 2 })
			c.wantSound(b)
		})
	}
}

func TestLackOfDescriptorsAtTheStartFailsNoDisk(t *testing.T) {
	simulate(t, 1, twoDisks, func(c *cluster) {
		c.stop("dn0")
		c.failShards("/dn0/b", syscall.EMFILE, "List")
		c.wantRefusal(blocks.RunDataNode(c.t.Context(), c.env("dn0")), "raise its limit")
	})
}

func TestIdleNodeFindsThatItCannotBeReached(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		c.net.Cut("dn0", "dn0")
		c.awaitTrouble("cannot connect to itself", trialAndMore)
		if s := c.status("dn0"); s.Ready {
			t.Errorf("status is %v", s)
		}
		c.net.Heal()
		c.awaitTrouble("", 5*time.Second)
	})
}

func TestIdleNodeFindsThatItCannotWrite(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		c.failShards("/", syscall.ENOSPC, "Create") // as when no inode is left
		c.await("no room", trialAndMore, func() bool { h := c.nn.report("dn0").last; return h.Free == 0 && h.FailedDisks == 0 })
		c.disk("dn0").SetHook(nil)
		c.await("room", 3*time.Second, func() bool { return c.nn.report("dn0").last.Free > 0 })
		c.failShards("/", syscall.EIO, "Sync")
		c.await("a failed disk", trialAndMore, func() bool { return c.nn.report("dn0").last.FailedDisks == 1 })
	})
}

func TestShardsThatCannotBeOpenedCountOnlyOnceTheyCan(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		first, _ := c.store(single, 1)
		second, _ := c.store(single, 1)
		c.failShards("/shards/b", syscall.EACCES, "Open")
		c.awaitState("dn0", first, wire.Shard_GONE, trialAndMore)
		c.awaitState("dn0", second, wire.Shard_GONE, time.Second)
		if s := c.status("dn0"); !strings.Contains(s.Problem, "cannot read 2 of its shards") || s.Store.FailedDisks+uint32(s.Store.DamagedShards) > 0 {
			t.Errorf("status is %v", s)
		}

		c.failShards(c.file("dn0", first), syscall.EACCES, "Open")
		c.awaitState("dn0", second, wire.Shard_SEALED, 4*time.Second)
		c.awaitState("dn0", first, wire.Shard_GONE, time.Millisecond)
		c.disk("dn0").SetHook(nil)
		c.awaitState("dn0", first, wire.Shard_SEALED, 2*time.Second)
		c.wantSound(first)
		c.wantSound(second)
	})
}

func TestReadsThatHangAreTrouble(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, _ := c.store(single, 1)
		resume := c.stall("dn0", func(op, path string) bool { return op == "ReadAt" && strings.Contains(path, "/shards/b") })
		_, err := c.read(b, 0, 1)
		c.wantError(err, errs.Unavailable)
		c.awaitTrouble("hang", time.Second)
		resume()
		c.awaitTrouble("", time.Second)
		c.wantSound(b)
	})
}
