package compactor_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

type lengths = map[string]int64

func (c *cluster) wantSettled(want lengths) {
	c.t.Helper()
	if diff := cmp.Diff(want, c.settle()); diff != "" {
		c.t.Fatal(diff)
	}
}

func TestLoneSmallBlockWaitsForCompany(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.startCompactor("compactor")
		c.create(32 << 10)
		c.wantSettled(lengths{"replicated-3": 32 << 10})
		c.create(32 << 10)
		c.wantSettled(lengths{"RS-3-2": stripe})
		c.create(32 << 10)
		c.wantSettled(lengths{"RS-3-2": stripe})
	})
}

func TestSharedBytesAreCopiedOnceForEachPolicy(t *testing.T) {
	simulate(t, func(c *cluster) {
		original, whole, part, apart := c.create(16*stripe), c.create(0), c.create(0), c.create(0)
		c.punch(original, 2*stripe, 14*stripe)
		c.clone(whole, 0, original, 0, 2*stripe)
		c.clone(part, 12345, original, stripe-777, stripe)
		c.clone(part, 2*stripe, original, stripe, stripe/2)
		c.clone(apart, 0, original, 0, stripe)
		c.setPolicy(apart, ids.Layout{Data: 1, Parity: 2})
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-3-2": 2 * stripe, "replicated-3": stripe})
		c.setPolicy(vfs.Root, ids.Layout{Data: 2, Parity: 1})
		c.wantSettled(lengths{"RS-2-1": 2 * stripe, "replicated-3": stripe})
	})
}

// The file has more extents than a page of fsck or of references holds.
func TestFragmentsAreJoinedInAFileAndItsClone(t *testing.T) {
	simulate(t, func(c *cluster) {
		const size = 6 * stripe
		file, clone := c.create(size), c.create(0)
		var offsets []int
		for at := wire.InlineLimit; at < size-2000; at += 2000 {
			offsets = append(offsets, at)
		}
		c.write(file, 1000, offsets...)
		c.clone(clone, 0, file, 0, size)
		if c.settle(); len(c.extents(file)) < wire.MaxBatch {
			c.t.Fatalf("the file has only %d extents", len(c.extents(file)))
		}
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-3-2": size})
		if got := len(c.extents(file)) + len(c.extents(clone)); got != 2 {
			c.t.Fatalf("the two files have %d extents", got)
		}
	})
}

func TestSparseFileIsNotCopiedAgainForEachCommit(t *testing.T) {
	simulate(t, func(c *cluster) {
		file := c.create(0)
		var offsets []int
		for i := range 96 {
			offsets = append(offsets, (i+1)*16<<10)
		}
		c.write(file, 4<<10, offsets...)
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-3-2": 2 * stripe})
		before := c.extents(file)[0].Block
		c.punch(file, offsets[0], 100)
		if c.settle(); c.extents(file)[0].Block != before {
			c.t.Fatal("it was copied again")
		}
	})
}

func TestWriteBufferedBeforeAPolicyIsSetConvertsToo(t *testing.T) {
	simulate(t, func(c *cluster) {
		const size = 22 * stripe // a smaller block is copied in any case
		file := c.create(0)
		c.edit(file, func(h *vfs.Handle) {
			c.must(h.Write(c.t.Context(), c.model(file, 0, size), 0))
			c.setPolicy(file, ids.Layout{Data: 2, Parity: 1})
		})
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-2-1": size})
	})
}

func TestBlocksNarrowAndWidenWithTheCluster(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create(6 * stripe)
		c.startCompactor("compactor")
		for _, peer := range []string{"nn", "client", "compactor"} {
			c.net.Partition("dn0", peer)
		}
		time.Sleep(3 * every)
		c.wantSettled(lengths{"RS-2-2": 6 * stripe})
		c.net.Heal()
		time.Sleep(3 * every)
		c.wantSettled(lengths{"RS-3-2": 6 * stripe})
	})
}

func TestTwoCompactorsRaceAWriter(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.startCompactor("first")
		c.startCompactor("second")
		for _, n := range c.cfg.DataNodes {
			c.net.Delay("first", string(n.Name), 100*time.Millisecond)
		}
		dice, files := rand.New(rand.NewPCG(1, 2)), []vfs.Inode{c.create(2 * stripe), c.create(2 * stripe)}
		for range 60 {
			i, offset, size := dice.IntN(2), wire.InlineLimit+dice.IntN(stripe), 1+dice.IntN(stripe/2)
			switch dice.IntN(5) {
			case 0:
				c.punch(files[i], offset, size)
			case 1:
				c.clone(files[i], offset, files[1-i], wire.InlineLimit+dice.IntN(stripe), size)
			default:
				c.write(files[i], size, offset)
			}
			time.Sleep(time.Duration(dice.Int64N(int64(every / 3))))
		}
		if got := c.settle(); got["RS-3-2"]+got["replicated-3"] > 6*stripe {
			c.t.Fatalf("two files of two stripes take %v", got)
		}
	})
}
