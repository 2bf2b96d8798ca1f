package blocks_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestHeartbeatsArePromptAndOtherwiseSparse(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		before := c.nn2.report("dn0").heartbeats
		time.Sleep(10 * time.Second)
		if n := c.nn2.report("dn0").heartbeats - before; n < 19 || n > 22 {
			t.Errorf("%d heartbeats in 10 idle seconds", n)
		}

		c.net.Partition("dn0", "nn2")
		b := c.allocate(single)
		c.mustAppend(c.writer(b), []byte{1}, true)
		c.awaitState("dn0", b, wire.Shard_OPEN, time.Millisecond)
		time.Sleep(time.Minute)
		c.net.Heal()
		c.await("the standby to learn of the shard", 200*time.Millisecond, func() bool { return c.nn2.shard("dn0", b) != nil })

		for _, away := range []time.Duration{0, 10250 * time.Millisecond} {
			c.nn.stop()
			time.Sleep(away)
			c.nn.start()
			c.awaitState("dn0", b, wire.Shard_OPEN, 150*time.Millisecond)
		}

		c.nn.locked(func() { clear(c.nn.nodes) })
		c.awaitState("dn0", b, wire.Shard_OPEN, 600*time.Millisecond)
	})
}

func TestFullReportComesInPages(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		c.stop("dn0")
		for block := range 4500 {
			_, err := c.disk("dn0").Create(fmt.Sprintf("/dn0/a/shards/b%d-c1-i1-g1-n0.sealed", block+1))
			c.must(err)
		}
		c.must(disk.ReplaceFile(c.disk("dn0"), "/dn0/a/shards/notes.txt", []byte("not ours")))
		c.start("dn0")
		if r := c.nn.report("dn0"); len(r.shards) != 4500 || r.heartbeats < 3 {
			t.Errorf("%d shards in %d heartbeats", len(r.shards), r.heartbeats)
		}
		_, err := disk.ReadFile(c.disk("dn0"), "/dn0/a/shards/notes.txt")
		c.must(err)
	})
}

func TestStatus(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		want := func(ready bool, problem string) {
			t.Helper()
			time.Sleep(time.Second)
			s := c.status("dn0")
			if s.Ready != ready || !strings.Contains(s.Problem, problem) || (problem == "") != (s.Problem == "") || s.Role != "datanode" || s.Dir != "/dn0/a" {
				t.Errorf("status is %v, want ready %v and problem %q", s, ready, problem)
			}
		}
		want(true, "")
		c.nn2.stop()
		want(true, "")

		resume := c.stall("dn0", everything)
		c.await("the stall to be reported", 5*time.Second, func() bool { return c.nn.report("dn0").last.Unwritable })
		want(true, "stalled")
		resume()
		c.await("the stall to end", time.Second, func() bool { return !c.nn.report("dn0").last.Unwritable })

		c.nn.stop()
		want(false, "no NameNode")
	})
}

func twoDisks(cfg *config.Config) { cfg.DataNodes[0].Dirs = []string{"/dn0/a", "/dn0/b"} }

func (c *cluster) breakDir(dir string) {
	c.disk("dn0").SetHook(func(_, path string) error {
		if strings.HasPrefix(path, dir) {
			return syscall.EIO
		}
		return nil
	})
}

// spread stores blocks until each of two disks has one.
func (c *cluster) spread() (onA, onB *wire.Block) {
	for onA == nil || onB == nil {
		if b, _ := c.store(single, 1); strings.HasPrefix(c.file("dn0", b), "/dn0/a") {
			onA = b
		} else {
			onB = b
		}
	}
	return onA, onB
}

func TestSurvivesLosingADisk(t *testing.T) {
	simulate(t, 1, twoDisks, func(c *cluster) {
		onA, onB := c.spread()
		if h := c.nn.report("dn0").last; h.Capacity != 1<<40 || h.Free > 1<<40-1<<30 {
			t.Errorf("one filesystem is counted twice: %v", h)
		}
		c.nn.become(5)
		c.await("the new epoch", time.Second, func() bool { return c.nn.report("dn0").last.Epoch == 5 })
		c.nn.become(0)

		c.breakDir("/dn0/a")
		c.awaitState("dn0", onA, wire.Shard_GONE, 2*time.Second)
		for range 2 {
			if h := c.nn.report("dn0").last; h.FailedDisks != 1 || h.Unwritable || h.Epoch != 5 || !strings.Contains(c.status("dn0").Problem, "/dn0/a") {
				t.Errorf("heartbeat %v, status %v", h, c.status("dn0"))
			}
			c.wantSound(onB)
			for range 10 {
				c.mustAppend(c.writer(c.allocate(single)), []byte{1}, true)
			}
			c.stop("dn0")
			c.start("dn0")
		}

		c.disk("dn0").SetHook(nil)
		c.awaitState("dn0", onA, wire.Shard_SEALED, 6*time.Second)
		c.wantSound(onA)
	})
}

func TestDiskThatOnlyFailsWritesIsGivenUp(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		c.disk("dn0").SetHook(func(op, _ string) error { return map[string]error{"WriteAt": syscall.EIO}[op] })
		_, err := c.append(c.writer(c.allocate(single)), []byte{1}, true)
		c.wantRefusal(err, "input/output error")
		time.Sleep(time.Minute)
		if h := c.nn.report("dn0").last; h.FailedDisks != 1 || !h.Unwritable {
			t.Errorf("heartbeat %v", h)
		}
		_, err = c.append(c.writer(c.allocate(single)), []byte{1}, true)
		c.wantBlame(err, errs.Unavailable, "dn0")
	})
}

func TestLackOfDescriptorsCondemnsNothing(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, _ := c.store(single, 1)
		c.disk("dn0").SetHook(func(op, _ string) error { return map[string]error{"Open": syscall.EMFILE}[op] })
		_, err := c.read(b, 0, 1)
		c.wantError(err, errs.Unavailable)
		time.Sleep(2 * time.Minute)
		c.awaitState("dn0", b, wire.Shard_SEALED, time.Millisecond)
	})
}

func TestUnreadableSectorCondemnsOnlyItsShard(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, _ := c.store(single, 1)
		other, _ := c.store(single, 1)
		bad := c.file("dn0", b)
		c.disk("dn0").SetHook(func(op, path string) error { return map[string]error{"ReadAt" + bad: syscall.EIO}[op+path] })
		_, err := c.read(b, 0, 1)
		c.wantError(err, errs.Corrupt)
		time.Sleep(10 * time.Second)
		c.awaitState("dn0", b, wire.Shard_BAD, time.Millisecond)
		c.wantSound(other)
	})
}

func TestStalledDiskHoldsUpOnlyItsOwnShards(t *testing.T) {
	simulate(t, 1, twoDisks, func(c *cluster) {
		onA, onB := c.spread()
		c.stall("dn0", func(_, path string) bool { return strings.HasPrefix(path, "/dn0/a") })
		c.nn.become(2)
		for range 20 {
			c.nn.send("dn0", &wire.Order{Kind: wire.Order_SEAL, Block: &wire.Block{Id: onA.Id, Layout: onA.Layout, Generation: 2, Length: onA.Length}})
		}
		c.must(c.nn.order("dn0", wire.Order_DELETE, onB, 0, c.nn.shard("dn0", onB).Instance))
		started := time.Now()
		for range 10 {
			c.store(single, 1)
		}
		if h := c.nn.report("dn0").last; h.Unwritable || time.Since(started) > time.Second {
			t.Errorf("after %v the heartbeat is %v", time.Since(started), h)
		}
	})
}

func TestDiskThatHangsIsGivenUpUntilItAnswers(t *testing.T) {
	simulate(t, 1, twoDisks, func(c *cluster) {
		onA, onB := c.spread()
		resume := c.stall("dn0", func(_, path string) bool { return strings.HasPrefix(path, "/dn0/a") })
		c.awaitState("dn0", onA, wire.Shard_GONE, c.config.Storage.DeadAfter.Duration+5*time.Second)
		c.wantSound(onB)
		resume()
		time.Sleep(11 * time.Second)
		c.wantSound(onA)
	})
}

func TestReturningDiskBeatsAnEmptyFence(t *testing.T) {
	simulate(t, 1, twoDisks, func(c *cluster) {
		onA, _ := c.spread()
		c.breakDir("/dn0/a")
		c.awaitState("dn0", onA, wire.Shard_GONE, 2*time.Second)
		c.seal(onA, onA.Length)
		c.disk("dn0").SetHook(nil)
		time.Sleep(6 * time.Second)
		c.wantSound(onA)
		c.file("dn0", onA)
	})
}

func TestStartRefusals(t *testing.T) {
	simulate(t, 2, twoDisks, func(c *cluster) {
		b, _ := c.store(single, 1)
		c.wantError(blocks.RunDataNode(c.t.Context(), c.env("dn0")), disk.ErrLocked)
		c.wantError(blocks.RunDataNode(c.t.Context(), c.env("dn9")), errs.Invalid)
		c.stop("dn0")

		env, changed := c.env("dn0"), *c.config
		env.Config, changed.Cluster = &changed, "other"
		c.wantError(blocks.RunDataNode(c.t.Context(), env), errs.WrongCluster)

		squatter, err := c.network("dn0").Listen(c.address("dn0"))
		c.must(err)
		c.wantRefusal(blocks.RunDataNode(c.t.Context(), c.env("dn0")), "free the port")
		c.must(squatter.Close())

		c.breakDir("/dn0")
		c.wantRefusal(blocks.RunDataNode(c.t.Context(), c.env("dn0")), "no working directory")
		c.disk("dn0").SetHook(nil)

		identity, err := disk.ReadFile(c.disk("dn0"), "/dn0/b/identity.json")
		newer := strings.Replace(string(identity), `"format":1`, `"format":20`, 1)
		c.must(errors.Join(err, disk.ReplaceFile(c.disk("dn0"), "/dn0/b/identity.json", []byte(newer))))
		c.wantError(blocks.RunDataNode(c.t.Context(), c.env("dn0")), errs.TooNew)
		c.must(disk.ReplaceFile(c.disk("dn0"), "/dn0/b/identity.json", identity))

		c.start("dn0")
		c.wantSound(b)
	})
}

func scrubEvery(d time.Duration) func(*config.Config) {
	return func(cfg *config.Config) { cfg.Storage.ScrubEvery.Duration = d }
}

func TestScrubberFindsWhatNobodyReads(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			simulate(t, 5, scrubEvery(5*time.Second), func(c *cluster) {
				b, _ := c.store(rs32, stripe)
				damage.do(c, "dn4", b)
				c.awaitState("dn4", b, damage.state, 6*time.Second)
			})
		})
	}
}

func TestMissingFileIsFoundBetweenPasses(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, _ := c.store(single, 1)
		damages["deleted"].do(c, "dn0", b)
		c.awaitState("dn0", b, wire.Shard_GONE, 61*time.Second)
	})
}

func TestScrubberRaisesNoFalseAlarm(t *testing.T) {
	simulate(t, 1, scrubEvery(3*time.Millisecond), func(c *cluster) {
		var scrubbed atomic.Int32
		c.disk("dn0").SetHook(func(op, path string) error {
			if strings.Contains(path, "/shards/b") {
				time.Sleep(time.Millisecond) // lets it in between any two steps
				if op == "ReadAt" {
					scrubbed.Add(1)
				}
			}
			return nil
		})
		for round := range 5 {
			b := c.allocate(single)
			w := c.writer(b)
			for i := range 30 {
				c.mustAppend(w, noise(1, 5000), i%3 == round%3)
				time.Sleep(time.Millisecond)
			}
			c.seal(b, chunkSize) // the scrubber may be reading what this cuts
			time.Sleep(100 * time.Millisecond)
			c.awaitState("dn0", b, wire.Shard_SEALED, time.Millisecond)
		}
		if scrubbed.Load() < 50 {
			t.Errorf("only %d reads", scrubbed.Load())
		}

		// What a power cut tore is not damage either.
		b := c.allocate(single)
		c.mustAppend(c.writer(b), noise(1, 2*chunkSize), true)
		c.stop("dn0")
		c.flip("dn0", b, frameSize)
		c.start("dn0")
		time.Sleep(time.Second)
		c.awaitState("dn0", b, wire.Shard_OPEN, time.Millisecond)
	})
}

func TestScrubberIsThrottledAndKeepsItsPlace(t *testing.T) {
	simulate(t, 1, func(cfg *config.Config) {
		cfg.Storage.ScrubEvery.Duration, cfg.Storage.ScrubRate = 10*time.Minute, 64<<10
		cfg.Storage.Heartbeat.Duration = 10 * time.Second
	}, func(c *cluster) {
		var b *wire.Block
		for range 8 {
			b, _ = c.store(single, 1<<20)
		}
		c.flip("dn0", b, 0)
		// The pass needs 2 minutes; each life has only a part of that.
		for started := time.Now(); c.nn.shard("dn0", b).State != wire.Shard_BAD; {
			time.Sleep(40 * time.Second)
			bad, took := c.nn.shard("dn0", b).State == wire.Shard_BAD, time.Since(started)
			if bad && took < 10*time.Minute+time.Minute || took > 14*time.Minute {
				c.t.Fatalf("after %v bad is %v", took, bad)
			}
			c.stop("dn0")
			c.start("dn0")
		}
	})
}
