package blocks_test

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// without returns b as it is once the columns in a bit set are lost.
func without(b *wire.Block, lost uint) *wire.Block {
	rest := proto.CloneOf(b)
	rest.Shards = nil
	for _, at := range b.Shards {
		if lost&(1<<at.Column) == 0 {
			rest.Shards = append(rest.Shards, at)
		}
	}
	return rest
}

func TestEveryTolerableLossDecodesRoundBoundaries(t *testing.T) {
	for _, l := range []ids.Layout{rs32, replicated, {Data: 2, Parity: 2}, {Data: 2, Parity: 1}, {Data: 2}, {Data: 1}} {
		simulate(t, l.Shards(), nil, func(c *cluster) {
			cell, stripe := int(l.CellSize()), int(l.StripeSize())
			for _, size := range []int{1, cell - 1, cell, cell + 1, stripe - 1, stripe, stripe + 1, 2*stripe + 1} {
				b, data := c.store(l, size)
				padded := make([]byte, b.Length)
				copy(padded, data)
				for lost := range uint(1 << l.Shards()) {
					if bits.OnesCount(lost) <= l.Parity {
						c.wantBytes(without(b, lost), 0, data)
						c.wantBytes(without(b, lost), int64(size-1), padded[size-1:min(size+1, len(padded))])
					} else if _, err := c.read(without(b, lost), 0, len(padded)); err == nil {
						c.t.Fatalf("%v was read without columns %b", l, lost)
					}
				}
			}
		})
	}
}

func TestEveryTolerableLossDecodesInWideLayouts(t *testing.T) {
	for _, l := range []ids.Layout{{Data: 6, Parity: 3}, {Data: 10, Parity: 4}} {
		simulate(t, l.Shards(), nil, func(c *cluster) {
			b, data := c.store(l, int(l.StripeSize()))
			c.wantSound(b)
			for lost := uint(1); lost < 1<<l.Shards(); lost++ {
				if first := bits.TrailingZeros(lost); bits.OnesCount(lost) <= l.Parity && first < l.Data {
					at := int64(first+1)*l.CellSize() - 100
					c.wantBytes(without(b, lost), at, data[at:at+100])
				}
			}
		})
	}
}

func TestRandomRanges(t *testing.T) {
	for _, l := range []ids.Layout{rs32, replicated} {
		simulate(t, 5, nil, func(c *cluster) {
			random := rand.New(rand.NewPCG(1, 2))
			b, data := c.store(l, l.Data*1200_000) // more than one request's worth
			c.wantBytes(without(b, 0b11), 1, data[1:])
			for range 60 {
				from := random.IntN(len(data))
				to := min(from+random.IntN(1<<random.IntN(21)), len(data))
				first, second := random.IntN(8), random.IntN(8)
				c.wantBytes(without(b, 1<<first|1<<second), int64(from), data[from:to])
			}
		})
	}
}

// countReads counts reads of shard files on the first five nodes.
func countReads(c *cluster) (take func() [5]int32) {
	var counts [5]atomic.Int32
	for i := range counts {
		c.disk(dn(i)).SetHook(func(op, path string) error {
			if op == "ReadAt" && strings.Contains(path, "/shards/b") {
				counts[i].Add(1)
			}
			return nil
		})
	}
	return func() (taken [5]int32) {
		for i := range counts {
			taken[i] = counts[i].Swap(0)
		}
		return taken
	}
}

func TestReadFetchesOnlyWhatItNeeds(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(rs32, 2*stripe)
		// Touching either neighbour of the chunk would bring in parity.
		c.flip("dn1", b, 0)
		c.flip("dn1", b, 2*frameSize)
		reads, at := countReads(c), 64<<10+chunkSize
		c.wantBytes(b, int64(at), data[at:at+chunkSize])
		if got := reads(); got != [5]int32{0, 1, 0, 0, 0} {
			t.Errorf("reads for one chunk: %v", got)
		}
		c.wantBytes(b, int64(stripe), data[stripe:])
		if got := reads(); got != [5]int32{1, 1, 1, 0, 0} {
			t.Errorf("reads for one stripe: %v", got)
		}
		b.Shards[0].Silent = true
		c.wantBytes(b, int64(stripe), data[stripe:])
		if got := reads(); got != [5]int32{0, 1, 1, 1, 0} {
			t.Errorf("reads round a silent node: %v", got)
		}
	})
}

func TestReadGoesRoundAndRemembersSlowNodes(t *testing.T) {
	for name, fault := range map[string]func(*cluster, string){
		"dead":    (*cluster).stop,
		"frozen":  (*cluster).freeze,
		"stalled": func(c *cluster, node string) { c.stall(node, everything) },
	} {
		for _, l := range []ids.Layout{rs32, replicated} {
			t.Run(fmt.Sprint(name, l), func(t *testing.T) {
				simulate(t, 5, nil, func(c *cluster) {
					b, data := c.store(l, stripe+1)
					c.wantBytes(b, 0, data)
					fault(c, "dn0")
					fault(c, dn(l.Data))
					for _, limit := range []time.Duration{350 * time.Millisecond, 0} {
						started := time.Now()
						if c.wantBytes(b, 0, data); time.Since(started) > limit {
							t.Errorf("the read took %v, want at most %v", time.Since(started), limit)
						}
					}
				})
			})
		}
	}
}

func TestReadsStopGoingRoundWhatIsUsual(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(rs32, stripe)
		for i := range 5 {
			c.net.Delay(dn(i), "client", 300*time.Millisecond)
		}
		for range 30 {
			c.wantBytes(b, 0, data)
		}
		reads := countReads(c)
		if c.wantBytes(b, 0, data); reads() != [5]int32{1, 1, 1, 0, 0} {
			t.Error("nodes that are all as slow as ever are still gone round")
		}
	})
}

func TestAReadThatWaitsForAFrozenNodeNoticesAnothersReturn(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		b, data := c.store(replicated, 100)
		c.freeze("dn0")
		c.stop("dn1")
		c.stop("dn2")
		started, read := time.Now(), make(chan error)
		go func() { read <- c.client.Read(c.t.Context(), b, 0, make([]byte, len(data))) }()
		time.Sleep(500 * time.Millisecond)
		c.start("dn2")
		if err := <-read; err != nil || time.Since(started) > time.Second {
			t.Errorf("after %v: %v", time.Since(started), err)
		}
	})
}

func TestAReadOfAMovedBlockDoesNotWaitForAFrozenNode(t *testing.T) {
	for _, l := range []ids.Layout{rs32, replicated} {
		simulate(t, 5, nil, func(c *cluster) {
			b, data := c.store(l, 100)
			b.Id++
			c.freeze("dn0")
			started := time.Now()
			if err := c.client.Read(c.t.Context(), b, 0, data); err == nil || errors.Is(err, errs.Corrupt) || time.Since(started) > 350*time.Millisecond {
				t.Errorf("after %v: %v", time.Since(started), err)
			}
		})
	}
}

func TestAReadLearnsToWaitForFarNodesWhenANearOneHasLostItsShard(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(replicated, 100)
		b.Shards[0].Address = c.address("dn4")
		for _, node := range []string{"dn1", "dn2"} {
			c.net.Delay(node, "client", 200*time.Millisecond)
		}
		var err error
		for range 20 {
			if err = c.client.Read(c.t.Context(), b, 0, data); err == nil {
				return
			}
		}
		t.Errorf("it keeps giving up: %v", err)
	})
}

func TestAShortReadGoesRoundANodeThatFreezesUnderAnIdleConnection(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(rs32, stripe)
		c.wantBytes(b, 0, data[:100])
		c.freeze("dn0")
		started := time.Now()
		if c.wantBytes(b, 0, data[:100]); time.Since(started) > 200*time.Millisecond {
			t.Errorf("the read took %v", time.Since(started))
		}
	})
}

func TestReadUsesShunnedNodesWhenItMustAndForgives(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(rs32, stripe)
		c.freeze("dn0")
		c.wantBytes(b, 0, data)
		c.net.Heal()
		c.wantBytes(without(b, 0b11000), 0, data)
		time.Sleep(6 * time.Second)
		reads := countReads(c)
		if c.wantBytes(b, 0, data); reads() != [5]int32{1, 1, 1, 0, 0} {
			t.Error("the node is still avoided")
		}
	})
}

func TestReadSurvivesRestartBehindIdleConnection(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		b, data := c.store(ids.Layout{Data: 1}, 10)
		c.wantBytes(b, 0, data)
		c.powerCut("dn0", nil)
		c.wantBytes(b, 0, data)
	})
}

func TestReadErrors(t *testing.T) {
	three := func(fault func(*cluster, string, *wire.Block)) func(*cluster, *wire.Block) {
		return func(c *cluster, b *wire.Block) {
			for i := range 3 {
				fault(c, dn(i), b)
			}
		}
	}
	for name, test := range map[string]struct {
		fault func(*cluster, *wire.Block)
		want  errs.Kind
	}{
		"dead":    {three(func(c *cluster, n string, _ *wire.Block) { c.stop(n) }), errs.Unavailable},
		"frozen":  {three(func(c *cluster, n string, _ *wire.Block) { c.freeze(n) }), errs.Unavailable},
		"flipped": {three(func(c *cluster, n string, b *wire.Block) { c.flip(n, b, 7) }), errs.Corrupt},
		"deleted": {three(func(c *cluster, n string, b *wire.Block) {
			c.must(c.nn.order(n, wire.Order_DELETE, b, 0, c.nn.shard(n, b).Instance))
		}), errs.Stale},
		"two flipped and one dead": {func(c *cluster, b *wire.Block) {
			c.flip("dn0", b, 7)
			c.flip("dn1", b, 7)
			c.stop("dn4")
		}, errs.Unavailable},
		"not reported yet": {func(_ *cluster, b *wire.Block) { b.Shards = b.Shards[3:] }, errs.Unavailable},
		"lost":             {func(_ *cluster, b *wire.Block) { b.Shards, b.Lost = b.Shards[3:], true }, errs.Corrupt},
		"no layout":        {func(_ *cluster, b *wire.Block) { b.Layout = nil }, errs.Invalid},
		"no such column":   {func(_ *cluster, b *wire.Block) { b.Shards[0].Column = 5 }, errs.Invalid},
		"closed":           {func(c *cluster, _ *wire.Block) { c.client.Close() }, errs.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 5, nil, func(c *cluster) {
				b, data := c.store(rs32, stripe)
				test.fault(c, b)
				started := time.Now()
				_, err := c.read(b, 0, len(data))
				if errs.KindOf(err) != test.want || errors.Is(err, context.DeadlineExceeded) || time.Since(started) > 6*time.Second {
					t.Errorf("after %v got %v (%s), want %s", time.Since(started), err, errs.KindOf(err), test.want)
				}
			})
		})
	}
}

func TestReadOutsideTheBlockAndCancelled(t *testing.T) {
	simulate(t, 3, nil, func(c *cluster) {
		b, _ := c.store(replicated, chunkSize)
		for offset, want := range map[int64]error{-1: errs.Invalid, 1 << 62: errs.Invalid, chunkSize: errs.Corrupt} {
			_, err := c.read(b, offset, 1)
			c.wantError(err, want)
		}
		c.wantSound(b)
		c.net.Partition("client", "dn0", "dn1", "dn2")
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		c.wantError(c.client.Read(ctx, b, 0, make([]byte, 1)), context.DeadlineExceeded)
		if s := c.nn.shard("dn0", b); s.State != wire.Shard_SEALED {
			t.Errorf("a read past the end left %v", s)
		}
	})
}

// damages are ways to spoil the shard on dn0 or dn1 from its second chunk on.
var damages = map[string]struct {
	do    func(c *cluster, node string, b *wire.Block)
	state wire.Shard_State
}{
	"flipped byte":     {func(c *cluster, n string, b *wire.Block) { c.flip(n, b, frameSize+9) }, wire.Shard_BAD},
	"flipped checksum": {func(c *cluster, n string, b *wire.Block) { c.flip(n, b, 2*frameSize-1) }, wire.Shard_BAD},
	"shortened":        {func(c *cluster, n string, b *wire.Block) { c.overwrite(n, b, c.content(n, b)[:2*frameSize-1]) }, wire.Shard_BAD},
	"zeroed": {func(c *cluster, n string, b *wire.Block) {
		content := c.content(n, b)
		clear(content[frameSize:])
		c.overwrite(n, b, content)
	}, wire.Shard_BAD},
	"misplaced write": {func(c *cluster, n string, b *wire.Block) {
		content := c.content(n, b)
		copy(content[frameSize:], content[:frameSize])
		c.overwrite(n, b, content)
	}, wire.Shard_BAD},
	"another block's": {func(c *cluster, n string, b *wire.Block) {
		other, _ := c.store(b.Layout.Value(), int(b.Length))
		c.overwrite(n, b, c.content(n, other))
	}, wire.Shard_BAD},
	"deleted": {func(c *cluster, n string, b *wire.Block) { c.must(c.disks[n].Remove(c.file(n, b))) }, wire.Shard_GONE},
}

func TestDamageIsMaskedReportedAndRebuiltInPlace(t *testing.T) {
	for name, damage := range damages {
		for _, l := range []ids.Layout{rs32, replicated} {
			t.Run(fmt.Sprint(name, l), func(t *testing.T) {
				simulate(t, 5, nil, func(c *cluster) {
					b, data := c.store(l, stripe)
					sound := [][]byte{c.content("dn0", b), c.content("dn1", b)}
					damage.do(c, "dn0", b)
					damage.do(c, "dn1", b)
					c.wantBytes(b, 0, data)
					for i := range sound {
						c.awaitState(dn(i), b, damage.state, 50*time.Millisecond)
					}
					for i := range sound {
						c.must(c.nn.order(dn(i), wire.Order_REBUILD, b, uint32(i), 0))
						if string(c.content(dn(i), b)) != string(sound[i]) {
							t.Errorf("column %d is not rebuilt as it was", i)
						}
					}
					c.wantSound(b)
				})
			})
		}
	}
}

func TestAnotherColumnsShardIsNeverDecoded(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(rs32, stripe)
		c.overwrite("dn0", b, c.content("dn1", b))
		c.wantBytes(b, 0, data)
		b.Shards[0].Column, b.Shards[2].Column = 2, 0
		c.wantBytes(b, 0, data)
	})
}

func TestDamageInDifferentPlacesOfEveryShardIsReadable(t *testing.T) {
	simulate(t, 5, nil, func(c *cluster) {
		b, data := c.store(rs32, stripe)
		for i := range 5 {
			c.flip(dn(i), b, i*frameSize)
		}
		c.wantBytes(b, 0, data)
		if faults, readable, err := c.client.Verify(c.t.Context(), b); len(faults) != 5 || !readable || err != nil {
			t.Errorf("Verify = %v, %v, %v", faults, readable, err)
		}
	})
}

func TestVerify(t *testing.T) {
	simulate(t, 6, nil, func(c *cluster) {
		b, _ := c.store(rs32, 17*stripe)
		want := func(b *wire.Block, wantReadable bool, want ...string) {
			t.Helper()
			faults, readable, err := c.client.Verify(c.t.Context(), b)
			c.must(err)
			var got []string
			for _, f := range faults {
				got = append(got, fmt.Sprint(f.Column, " ", f.Node, ": ", errs.KindOf(f.Err)))
			}
			if diff := cmp.Diff(want, got); diff != "" || readable != wantReadable {
				t.Errorf("readable = %v; faults: %s", readable, diff)
			}
		}
		want(b, true)

		// Wrong parity under right checksums, as a writer's bad memory would make.
		last := 17*16 - 1
		parity := c.content("dn4", b)
		parity[last*frameSize]++
		chunk.Key{Block: ids.Block(b.Id), Column: 4}.Stamp(0, parity)
		c.overwrite("dn4", b, parity)
		want(b, true, "4 dn4: data is damaged")

		c.flip("dn3", b, last*frameSize)
		want(b, true, "3 dn3: data is damaged", "4 dn4: data is damaged")
		c.awaitState("dn3", b, wire.Shard_BAD, time.Second)

		c.freeze("dn1")
		b.Shards = append(b.Shards, c.location(2, "dn5"))
		want(without(b, 1), false, "0 : no such file or directory", "1 dn1: unavailable", "2 dn5: no such file or directory", "3 dn3: data is damaged")
	})
}
