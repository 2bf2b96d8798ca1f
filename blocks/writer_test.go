package blocks_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func syncs(op, path string) bool { return op == "Sync" && strings.Contains(path, "/shards/b") }

func (c *cluster) wantBlame(err error, want error, nodes ...ids.Node) {
	c.t.Helper()
	c.wantError(err, want)
	if failure, ok := errors.AsType[*blocks.WriteError](err); !ok || !slices.Equal(failure.Nodes, nodes) {
		c.t.Fatalf("got %v, want a WriteError naming %v", err, nodes)
	}
}

func TestAppendPadsAndNeverRewrites(t *testing.T) {
	for _, l := range []ids.Layout{rs32, replicated} {
		simulate(t, 5, nil, func(c *cluster) {
			b := c.allocate(l)
			w, stripe := c.writer(b), int(l.StripeSize())
			var want, before []byte
			for i, size := range []int{1, stripe, 0, stripe + 1, 1 << 20} {
				data := noise(uint64(i), size)
				offset, err := w.Append(c.t.Context(), [][]byte{nil, data[:size/3], {}, data[size/3:]}, true)
				if err != nil || offset != int64(len(want)) {
					c.t.Fatalf("Append = %d, %v, want offset %d", offset, err, len(want))
				}
				want = append(append(want, data...), make([]byte, (stripe-size%stripe)%stripe)...)
				after := c.content(dn(l.Shards()-1), b)
				if w.Length() != int64(len(want)) || !bytes.HasPrefix(after, before) {
					c.t.Fatalf("append %d gave length %d, want %d, or changed earlier frames", i, w.Length(), len(want))
				}
				before = after[:len(want)/l.Data/chunkSize*frameSize]
				c.wantBytes(b, 0, want)
			}
		})
	}
}

func TestAppendKeepsNoHoldOnData(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		c.net.Delay("client", "dn0", 50*time.Millisecond)
		b, data := c.allocate(replicated), noise(1, 10_000)
		w, lent, started := c.writer(b), slices.Clone(data), time.Now()
		c.mustAppend(w, lent, false)
		if clear(lent); time.Since(started) > 0 {
			t.Error("an unsynced append waited for the network")
		}
		if synced, err := w.Sync(c.t.Context()); synced != 3*chunkSize || err != nil {
			t.Errorf("Sync = %d, %v", synced, err)
		}
		c.wantBytes(b, 0, data)
	})
}

func TestFullBlock(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b := c.allocate(rs32)
		w, piece := c.writer(b), make([]byte, stripe)
		c.mustAppend(w, piece, false)
		rest := slices.Repeat([][]byte{piece}, int(rs32.Capacity())/stripe-1)
		_, err := w.Append(c.t.Context(), append(rest, []byte{1}), false)
		c.wantError(err, blocks.ErrFull)
		if offset := c.mustAppend(w, []byte("x"), true); offset != int64(stripe) {
			t.Errorf("after ErrFull an append went to %d", offset)
		}
	})
}

func TestConcurrentAppendsShareSyncs(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		var count atomic.Int32
		c.disk("dn1").SetHook(func(op, path string) error {
			if strings.HasPrefix(op, "Sync") && strings.Contains(path, "/shards") {
				count.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
			return nil
		})
		b := c.allocate(replicated)
		w := c.writer(b)
		c.mustAppend(w, []byte("the first also syncs the file's name"), true)
		count.Store(0)
		for range 100 {
			c.mustAppend(w, []byte("small"), true)
		}
		if _, err := w.Sync(c.t.Context()); err != nil || count.Swap(0) != 100 {
			t.Errorf("serial appends did not cost one sync each: %v", err)
		}
		var running sync.WaitGroup
		offsets := make([]int64, 50)
		for i := range offsets {
			running.Go(func() {
				var err error
				if offsets[i], err = c.append(w, noise(uint64(i), 5000), true); err != nil {
					t.Error(err)
				}
			})
		}
		if running.Wait(); count.Load() > 2 {
			t.Errorf("50 appends at once cost %d syncs", count.Load())
		}
		c.powerCut("dn1", nil)
		for i, offset := range offsets {
			c.wantBytes(without(b, 0b101), offset, noise(uint64(i), 5000))
		}
	})
}

func TestALongAppendIsDurableWithoutWaitingForTheNext(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b := c.allocate(rs32)
		w := c.writer(b)
		c.mustAppend(w, noise(0, 1), true)
		resume := c.stall("dn1", everything)
		long := noise(1, 22*stripe)
		var syncs atomic.Int32
		var running sync.WaitGroup
		for _, data := range [][]byte{long, noise(2, stripe)} {
			running.Go(func() {
				if _, err := c.append(w, data, true); err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		c.disk("dn1").SetHook(func(op, path string) error {
			if op == "Sync" && strings.Contains(path, "/shards") {
				syncs.Add(1)
			}
			return nil
		})
		resume()
		if running.Wait(); syncs.Load() != 2 {
			t.Errorf("a long append and the one behind it had %d syncs", syncs.Load())
		}
		c.wantBytes(b, int64(stripe), long)
	})
}

func TestFailedNodesAreNamedInTime(t *testing.T) {
	faults := map[string]func(*cluster, string){
		"dead":    (*cluster).stop,
		"frozen":  (*cluster).freeze,
		"stalled": func(c *cluster, node string) { c.stall(node, syncs) },
	}
	for name, fault := range faults {
		for _, l := range []ids.Layout{rs32, replicated} {
			for _, victims := range [][]ids.Node{{"dn2"}, {"dn0", "dn2"}} {
				for _, midway := range []bool{false, true} {
					if name == "dead" && len(victims) > 1 {
						continue // the first refusal ends the write
					}
					t.Run(fmt.Sprint(name, l, victims, midway), func(t *testing.T) {
						simulate(t, 5, nil, func(c *cluster) {
							var w *blocks.Writer
							var durable int64
							if midway {
								w = c.writer(c.allocate(l))
								c.mustAppend(w, []byte("early"), true)
								durable = l.StripeSize()
							}
							for _, node := range victims {
								fault(c, string(node))
							}
							started := time.Now()
							if !midway {
								w = c.writer(c.allocate(l))
							}
							_, err := c.append(w, noise(1, 2*stripe), true)
							c.wantBlame(err, errs.Unavailable, victims...)
							if took := time.Since(started); took > 1500*time.Millisecond {
								t.Errorf("it took %v", took)
							}
							_, err = c.append(w, []byte("late"), false)
							c.wantBlame(err, errs.Unavailable, victims...)
							if synced, err := w.Sync(c.t.Context()); synced != durable || err == nil && w.Length() != durable {
								t.Errorf("Sync = %d, %v, want %d", synced, err, durable)
							}
						})
					})
				}
			}
		}
	}
}

func TestFrozenNodeBoundsAnUnsyncedStream(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		c.freeze("dn1")
		// More writers in turn than the client's memory allows at once.
		for range 35 {
			w, started := c.writer(c.allocate(ids.Layout{Data: 1, Parity: 1})), time.Now()
			_, err := w.Append(c.t.Context(), slices.Repeat([][]byte{make([]byte, 1<<20)}, 100), false)
			c.wantBlame(err, errs.Unavailable, "dn1")
			if w.Length() > 4<<20 || time.Since(started) > 1500*time.Millisecond {
				c.t.Fatalf("took %d bytes in %v", w.Length(), time.Since(started))
			}
		}
	})
}

func TestGeneralLoadIsNoFailure(t *testing.T) {
	for _, delays := range [][]int{{2000, 3000, 4000, 5000, 8000}, {0, 0, 3000, 3000, 3500}, {0, 0, 0, 0, 900}} {
		simulate(t, 5, nil, func(c *cluster) {
			for i, delay := range delays {
				c.disk(dn(i)).SetHook(func(op, path string) error {
					if syncs(op, path) {
						time.Sleep(time.Duration(delay) * time.Millisecond)
					}
					return nil
				})
			}
			w := c.writer(c.allocate(rs32))
			for range 3 {
				c.mustAppend(w, []byte("slow"), true)
			}
			time.Sleep(time.Minute)
			c.mustAppend(w, []byte("after a rest"), true)
		})
	}
}

func TestANodeThatFallsBehindInAStreamIsNotBlamedForALittle(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		for i, took := range []int{1000, 1400, 1000, 1000, 1000} {
			c.disk(dn(i)).SetHook(func(op, path string) error {
				if op == "Sync" && strings.Contains(path, "/shards") {
					time.Sleep(time.Duration(took) * time.Millisecond)
				}
				return nil
			})
		}
		w, batch := c.writer(c.allocate(rs32)), make([]byte, 22*stripe)
		var running sync.WaitGroup
		for range 3 {
			running.Go(func() {
				for range 2 {
					if _, err := c.append(w, batch, true); err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
	})
}

func TestBlocksOnAStalledNodeLeaveRoomForAnother(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		c.freeze("dn4")
		var running sync.WaitGroup
		defer running.Wait()
		for range 4 {
			w := c.writer(c.allocate(rs32))
			running.Go(func() {
				_, err := w.Append(c.t.Context(), slices.Repeat([][]byte{make([]byte, 1<<20)}, 16), true)
				c.wantBlame(err, errs.Unavailable, "dn4")
			})
			synctest.Wait()
		}
		started := time.Now()
		if c.mustAppend(c.writer(c.allocate(replicated)), []byte("small"), true); time.Since(started) > 0 {
			t.Errorf("a write to other nodes waited for %v", time.Since(started))
		}
	})
}

func TestWriteEndsWhenEveryNodeIsSilent(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		c.net.Partition("client", "dn0", "dn1", "dn2")
		w, started := c.writer(c.allocate(replicated)), time.Now()
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		_, err := w.Append(ctx, [][]byte{{1}}, true)
		c.wantError(err, context.DeadlineExceeded)
		_, err = w.Sync(c.t.Context())
		c.wantBlame(err, errs.Unavailable, "dn0", "dn1", "dn2")
		if took := time.Since(started); took > 21*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestCloseFailsWaitingCalls(t *testing.T) {
	for _, whole := range []bool{false, true} {
		simulate(t, 3, nil, func(c *cluster) {
			c.net.Partition("client", "dn0", "dn1", "dn2")
			w, started := c.writer(c.allocate(replicated)), time.Now()
			time.AfterFunc(time.Second, map[bool]func(){false: w.Close, true: c.client.Close}[whole])
			_, err := c.append(w, []byte{1}, true)
			if c.wantError(err, errs.Unavailable); time.Since(started) != time.Second {
				t.Errorf("it took %v", time.Since(started))
			}
			c.client.Close()
			_, err = c.append(c.writer(c.allocate(replicated)), []byte{1}, false)
			c.wantError(err, errs.Unavailable)
		})
	}
}

func TestWriteRefusesBadBlocks(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		for _, spoil := range []func(*wire.Block){
			func(b *wire.Block) { b.Layout = nil },
			func(b *wire.Block) { b.Id = 0 },
			func(b *wire.Block) { b.Length = chunkSize },
			func(b *wire.Block) { b.Shards = b.Shards[:2] },
			func(b *wire.Block) { b.Shards[0].Column = 1 },
		} {
			b := c.allocate(replicated)
			spoil(b)
			_, err := c.append(c.writer(b), []byte{1}, true)
			c.wantError(err, errs.Invalid)
		}
		b := c.allocate(replicated)
		c.mustAppend(c.writer(b), []byte("first"), true)
		_, err := c.append(c.writer(b), []byte("second"), true)
		c.wantError(err, errs.Exists)
		c.wantBytes(b, 0, []byte("first"))
	})
}

func TestNoSpace(t *testing.T) {
	const room = 9 << 18
	for name, limit := range map[string]func(*config.Config){
		"reserve":  func(*config.Config) {},
		"capacity": func(cfg *config.Config) { cfg.DataNodes[1].Capacity = room },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, limit, func(c *cluster) {
				if name == "reserve" {
					// A tenth of the disk is the reserve, and a hundredth the ballast.
					c.stop("dn1")
					c.must(c.disk("dn1").Remove("/dn1/a/ballast"))
					c.disk("dn1").SetCapacity(room * 100 / 89)
					c.start("dn1")
				}
				b := c.allocate(replicated)
				w, data := c.writer(b), noise(1, 64<<10)
				var err error
				for err == nil {
					_, err = c.append(w, data, true)
				}
				c.wantBlame(err, errs.NoSpace, "dn1")
				synced, _ := w.Sync(c.t.Context())
				c.seal(b, synced)
				c.wantBytes(without(b, 0b101), synced-int64(len(data)), data)
				h := c.nn.report("dn1").last
				if h.Used != synced/chunkSize*frameSize || h.Used > room || h.Used < room-70_000 || h.Free > 70_000 || h.FailedDisks > 0 || (h.Volume == "") != (name == "capacity") {
					t.Errorf("with %d bytes stored the heartbeat is %v", synced, h)
				}
				c.must(c.nn.order("dn1", wire.Order_DELETE, b, 1, c.nn.shard("dn1", b).Instance))
				c.await("the space to return", 100*time.Millisecond, func() bool {
					h := c.nn.report("dn1").last
					return h.Used == 0 && h.Free > room-1000
				})
			})
		})
	}
}

func TestFailedSyncIsNeverForgotten(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		b := c.allocate(replicated)
		w := c.writer(b)
		c.mustAppend(w, []byte("safe"), true)
		var once atomic.Bool
		c.disk("dn0").SetHook(func(op, path string) error {
			if syncs(op, path) && !once.Swap(true) {
				return syscall.EIO
			}
			return nil
		})
		_, err := c.append(w, []byte("doubtful"), true)
		c.wantBlame(err, errs.Internal, "dn0")
		if synced, err := w.Sync(c.t.Context()); synced != chunkSize || err == nil {
			t.Errorf("Sync = %d, %v", synced, err)
		}
		c.seal(b, chunkSize)
		c.wantSound(b)
	})
}

func TestPowerCutLosesNothingSynced(t *testing.T) {
	for seed := range uint64(12) {
		simulate(t, 5, nil, func(c *cluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := []ids.Layout{rs32, replicated}[seed%2]
			b := c.allocate(l)
			w, synced := c.writer(b), map[int64][]byte{}
			var committed int64
			for i := range random.IntN(6) {
				data, sync := noise(uint64(i), 1+random.IntN(int(2*l.StripeSize()))), random.IntN(2) == 0
				if synced[c.mustAppend(w, data, sync)] = data; sync {
					committed = w.Length()
				}
			}
			time.Sleep(time.Millisecond) // the unsynced tail arrives
			for i := range l.Shards() {
				c.powerCut(dn(i), random)
			}
			b.Generation++
			c.seal(b, committed)
			for i := range l.Shards() {
				c.powerCut(dn(i), nil)
				if s := c.nn.shard(dn(i), b); s.GetState() != wire.Shard_SEALED || s.Length != l.ShardLength(committed) || s.Generation != 2 {
					c.t.Fatalf("seed %d: %s has %v after a seal at %d", seed, dn(i), s, committed)
				}
			}
			c.wantSound(b)
			for offset, data := range synced {
				if offset < committed {
					c.wantBytes(b, offset, data)
				}
			}
		})
	}
}

func TestLaggardsAreJudgedByWhatIsUsual(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		w := c.writer(c.allocate(rs32))
		// named appends while dn1's syncs take so long, and says when dn1 was named.
		named := func(delay time.Duration) (after time.Duration) {
			c.disk("dn1").SetHook(func(op, path string) error {
				if syncs(op, path) {
					time.Sleep(delay)
				}
				return nil
			})
			started, done := time.Now(), make(chan struct{})
			go func() {
				defer close(done)
				if _, err := c.append(w, []byte("x"), true); err != nil {
					t.Error(err)
				}
			}()
			for {
				select {
				case <-done:
					return after
				case <-time.After(10 * time.Millisecond):
				}
				if nodes := w.Laggards(); nodes != nil && !slices.Equal(nodes, []ids.Node{"dn1"}) {
					t.Errorf("named %v", nodes)
				} else if nodes != nil && after == 0 {
					after = time.Since(started)
				}
			}
		}
		named(0)
		if after := named(80 * time.Millisecond); after != 0 {
			t.Errorf("a node that took 80 ms was named after %v", after)
		}
		if after := named(300 * time.Millisecond); after == 0 || after > 200*time.Millisecond {
			t.Errorf("a node that took 300 ms for once was named after %v", after)
		}
		for range 20 {
			named(300 * time.Millisecond)
		}
		if after := named(300 * time.Millisecond); after != 0 {
			t.Errorf("a node that always takes 300 ms was named after %v", after)
		}
	})
}
