package blocks_test

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

var single = ids.Layout{Data: 1}

func (c *cluster) wantRefusal(err error, text string) {
	c.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		c.t.Fatalf("got %v, want an error saying %q", err, text)
	}
}

func TestGenerationsFenceAppendsNeverReads(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		b := c.allocate(replicated)
		w := c.writer(b)
		c.mustAppend(w, []byte("committed"), true)
		c.mustAppend(w, []byte("never committed"), true)
		recovered := proto.CloneOf(b)
		recovered.Generation++
		c.wantBytes(recovered, 0, []byte("committed"))
		for range 2 {
			c.seal(recovered, chunkSize)
		}
		_, err := c.append(w, []byte("late"), true)
		c.wantBlame(err, errs.Sealed)
		c.powerCut("dn0", nil)
		_, err = c.append(c.writer(b), []byte("anew"), true)
		c.wantBlame(err, errs.Sealed)
		c.wantBytes(b, 0, []byte("committed"))
		if s := c.nn2.shard("dn1", b); len(c.content("dn0", b)) != frameSize || s.Generation != 2 || s.Length != chunkSize {
			t.Errorf("the shard is not cut: %v", s)
		}
	})
}

func TestSealFencesAWriterThatHasNotArrived(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b := c.allocate(single)
		c.wantRefusal(c.nn.order("dn0", wire.Order_SEAL, b, 0, 7), "no such shard")
		c.seal(proto.CloneOf(b), 0)
		_, err := c.append(c.writer(b), []byte("late"), true)
		c.wantBlame(err, errs.Sealed)
	})
}

func TestSealReportsAShortShardsTrueLength(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b := c.allocate(single)
		c.mustAppend(c.writer(b), noise(1, 3*chunkSize), true)
		c.overwrite("dn0", b, c.content("dn0", b)[:2*frameSize-1])
		c.seal(b, 3*chunkSize)
		if s := c.nn.shard("dn0", b); s.Length != chunkSize || s.State != wire.Shard_SEALED {
			t.Errorf("reported %v", s)
		}
	})
}

func TestBadOrdersHarmNothing(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, data := c.store(single, 2*chunkSize)
		for text, spoil := range map[string]func(*wire.Order){
			"no id":              func(o *wire.Order) { o.Block = nil },
			"unknown layout":     func(o *wire.Order) { o.Block.Layout = nil },
			"cannot have length": func(o *wire.Order) { o.Block.Length = -chunkSize },
			"already sealed":     func(o *wire.Order) { o.Block.Length = chunkSize },
			"is at generation":   func(o *wire.Order) { o.Block.Generation, o.Block.Length = 0, 0 },
			"no column":          func(o *wire.Order) { o.Kind, o.Column = wire.Order_REBUILD, 1 },
			"cannot read":        func(o *wire.Order) { o.Kind, o.Block.Shards = wire.Order_REBUILD, nil },
			"upgrade":            func(o *wire.Order) { o.Kind = 99 },
		} {
			o := &wire.Order{Kind: wire.Order_SEAL, Block: proto.CloneOf(b)}
			spoil(o)
			c.wantRefusal(c.nn.send("dn0", o)().err, text)
		}
		c.wantRefusal(c.nn2.order("dn0", wire.Order_DELETE, b, 0, c.nn.shard("dn0", b).Instance), "epoch 0")
		c.wantBytes(b, 0, data)
		c.file("dn0", b)
	})
}

func TestDeleteNamesOneInstance(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		b, _ := c.store(replicated, 1)
		first := c.nn.shard("dn0", b).Instance
		c.must(c.nn.order("dn0", wire.Order_REBUILD, b, 0, 0))
		c.must(c.nn.order("dn0", wire.Order_DELETE, b, 0, first))
		c.wantSound(b)
		c.wantRefusal(c.nn.order("dn0", wire.Order_VERIFY, b, 0, first), "no such shard")
		second := c.nn.shard("dn0", b).Instance
		for range 2 {
			got := c.nn.send("dn0", &wire.Order{Kind: wire.Order_DELETE, Block: &wire.Block{Id: b.Id}, Instance: second})()
			if got.err != nil || got.shards[b.Id] != nil {
				t.Errorf("the result %v came while the shard was %v", got.err, got.shards[b.Id])
			}
		}
		c.awaitState("dn0", b, wire.Shard_GONE, time.Second)
		if c.powerCut("dn0", nil); len(c.files("dn0", b)) > 0 {
			t.Error("the file is still there")
		}
	})
}

func TestVerifyOrder(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, data := c.store(single, 300*chunkSize)
		instance := c.nn.shard("dn0", b).Instance
		c.must(c.nn.order("dn0", wire.Order_VERIFY, b, 0, instance))
		c.flip("dn0", b, 299*frameSize)
		c.wantRefusal(c.nn.order("dn0", wire.Order_VERIFY, b, 0, instance), "checksum")
		c.powerCut("dn0", nil)
		c.seal(b, b.Length)
		c.awaitState("dn0", b, wire.Shard_BAD, time.Second)
		c.wantRefusal(c.nn.order("dn0", wire.Order_VERIFY, b, 0, instance), "damaged")
		c.wantBytes(b, 0, data[:299*chunkSize])
	})
}

func TestDeposedNameNodeCannotHarmABlock(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, data := c.store(single, 1)
		instance := c.nn.shard("dn0", b).Instance
		c.nn2.become(2)
		c.await("the new epoch", 10*time.Millisecond, func() bool { return c.nn2.report("dn0").last.Epoch == 2 })
		c.nn2.stop()
		c.powerCut("dn0", nil)
		cut := &wire.Block{Id: b.Id, Layout: b.Layout, Generation: 9}
		for _, kind := range []wire.Order_Kind{wire.Order_DELETE, wire.Order_SEAL, wire.Order_REBUILD, wire.Order_VERIFY} {
			c.wantRefusal(c.nn.order("dn0", kind, cut, 0, instance), "has seen 2")
		}
		c.wantBytes(b, 0, data)
		if c.nn.report("dn0").last.Epoch != 2 || c.status("dn0").Epoch != 2 {
			t.Error("the node does not tell of the higher epoch")
		}
	})
}

func TestOrdersWaitForTheirEpochToBeDurable(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, data := c.store(single, 1)
		resume := c.stall("dn0", func(op, path string) bool { return op == "SyncDir" && path == "/dn0/a" })
		c.nn.become(2)
		wait := c.nn.send("dn0", &wire.Order{Kind: wire.Order_DELETE, Block: b, Instance: c.nn.shard("dn0", b).Instance})
		time.Sleep(10 * time.Second)
		if c.wantBytes(b, 0, data); c.nn.report("dn0").last.Epoch != 1 {
			t.Error("the node claims an epoch that is not on disk")
		}
		resume()
		c.must(wait().err)
	})
}

func TestFullDiskStillObeysANewActive(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, _ := c.store(single, 1)
		c.disk("dn0").SetCapacity(0)
		c.nn2.become(2)
		c.must(c.nn2.order("dn0", wire.Order_DELETE, b, 0, c.nn.shard("dn0", b).Instance))
	})
}

func TestRebuildOvertakenByAnEpochReplacesNothing(t *testing.T) {
	for _, at := range []string{"Sync", "Rename"} {
		simulate(t, 5, nil, func(c *cluster) {
			b, _ := c.store(rs32, 1)
			before := c.file("dn0", b)
			resume := c.stall("dn0", func(op, path string) bool { return op == at && strings.HasSuffix(path, ".partial") })
			wait := c.nn.send("dn0", &wire.Order{Kind: wire.Order_REBUILD, Block: b, Column: 4})
			time.Sleep(time.Second)
			c.nn2.become(2)
			c.await("the new epoch", time.Second, func() bool { return c.nn2.report("dn0").last.Epoch == 2 })
			resume()
			if c.wantRefusal(wait().err, "has seen 2"); c.file("dn0", b) != before {
				t.Error("the shard was replaced")
			}
		})
	}
}

func TestLoseTwoRebuildLoseTwoMore(t *testing.T) {
	for _, lost := range [][2]int{{0, 1}, {2, 3}, {3, 4}} {
		simulate(t, 7, nil, func(c *cluster) {
			b, data := c.store(rs32, 17*stripe)
			c.stop(dn(lost[0]))
			c.stop(dn(lost[1]))
			for i, column := range lost {
				c.must(c.nn.order(dn(5+i), wire.Order_REBUILD, b, uint32(column), 0))
				if !bytes.Equal(c.content(dn(5+i), b), c.content(dn(column), b)) {
					t.Errorf("column %d is not rebuilt as it was", column)
				}
			}
			for i, column := range lost {
				b.Shards = append(b.Shards, c.location(column, dn(5+i)))
				c.powerCut(dn(5+i), nil)
				c.stop(dn((lost[1] + 1 + i) % 5))
			}
			c.wantBytes(b, 0, data)
		})
	}
}

func TestRebuildCopiesFromAnotherHolderAtTheSetRate(t *testing.T) {
	simulate(t, 6, func(cfg *config.Config) { cfg.Storage.RepairRate = 256 << 10 }, func(c *cluster) {
		b, _ := c.store(rs32, 32*stripe)
		reads, started := countReads(c), time.Now()
		c.must(c.nn.order("dn5", wire.Order_REBUILD, b, 4, 0))
		if got := reads(); got != [5]int32{4: 2} {
			t.Errorf("reads: %v", got)
		}
		// The first MiB is the burst.
		if took := time.Since(started); took < 4*time.Second || took > 5*time.Second {
			t.Errorf("2 MiB took %v", took)
		}
	})
}

func TestPowerCutAtEveryStepOfAnOrder(t *testing.T) {
	for _, kind := range []wire.Order_Kind{wire.Order_SEAL, wire.Order_REBUILD} {
		for step, finished := int32(0), false; !finished; step++ {
			for seed := range uint64(2) {
				simulate(t, 3, nil, func(c *cluster) {
					b := c.allocate(replicated)
					w, data := c.writer(b), noise(1, 2*chunkSize)
					c.mustAppend(w, data, true)
					c.mustAppend(w, data, false)
					time.Sleep(time.Millisecond)
					if b.Length = int64(len(data)); kind == wire.Order_REBUILD {
						c.seal(b, b.Length)
					}
					var steps atomic.Int32
					c.disk("dn0").SetHook(func(_, path string) error {
						if strings.Contains(path, "/shards") && steps.Add(1) > step {
							return syscall.EIO
						}
						return nil
					})
					_ = c.nn.order("dn0", kind, without(b, 1), 0, 0) // either outcome must be safe
					finished = steps.Load() <= step
					c.powerCut("dn0", rand.New(rand.NewPCG(seed, uint64(step))))
					c.wantBytes(without(b, 0b110), 0, data)
					c.file("dn0", b)
					c.seal(b, b.Length)
					c.wantSound(b)
				})
			}
		}
	}
}
