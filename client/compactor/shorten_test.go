package compactor_test

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// crowd has another program take all that is free on the DataNodes' disks.
func (c *cluster) crowd() {
	for _, n := range c.cfg.DataNodes {
		d := c.disks[string(n.Name)]
		_, free, err := d.Space("/")
		c.must(err)
		held, _ := d.Reserved("/other") // zero the first time
		c.must(d.Reserve("/other", held+free))
	}
}

func (c *cluster) wantFreed(atLeast int64) {
	c.t.Helper()
	for _, n := range c.cfg.DataNodes {
		d := c.disks[string(n.Name)]
		_, free, err := d.Space("/")
		c.must(err)
		ballast, err := d.Reserved("/data/ballast")
		if c.must(err); free < atLeast || ballast != diskSize/100 {
			c.t.Fatalf("%s has %d bytes free, not %d, and a ballast of %d", n.Name, free, atLeast, ballast)
		}
	}
}

func TestDisksWithNoFreeByteGiveBackEachDeadStripe(t *testing.T) {
	simulate(t, func(c *cluster) {
		const stripes, cell = 60, stripe / 3 // a shard is four times the ballast
		file, clone := c.create(0), c.create(0)
		for at := 0; at < stripes*stripe; at += 5 * stripe { // one long write may reach its block out of order
			c.write(file, 5*stripe, at)
		}
		c.clone(clone, 0, file, 50*stripe, stripe/2)
		c.wantSettled(lengths{"RS-3-2": stripes * stripe})
		c.crowd()
		c.startCompactor("compactor")

		before := c.extents(file)[0].Block
		c.punch(file, 55*stripe, 5*stripe)
		c.wantSettled(lengths{"RS-3-2": 55 * stripe})
		if c.wantFreed(5 * cell); len(c.extents(file)) != 1 || c.extents(file)[0].Block != before {
			c.t.Fatalf("a dead end was not simply cut off: %v", c.extents(file))
		}

		c.crowd()
		for i := range 6 {
			c.punch(file, (3+2*i)*stripe+1000, stripe/3)
		}
		c.wantSettled(lengths{"RS-3-2": 53 * stripe})
		if c.wantFreed(2 * cell); c.extents(file)[0].Block != before {
			c.t.Fatal("the start of the block, with nothing dead in it, was copied")
		}
	})
}

func TestReadersAndAbsentNodesFollowAShortenedBlock(t *testing.T) {
	simulate(t, func(c *cluster) {
		file := c.create(8 * stripe)
		c.wantSettled(lengths{"RS-3-2": 8 * stripe})
		page, err := wire.GetExtents.Call(c.t.Context(), c.service, &wire.ExtentsRequest{Inode: uint64(file)})
		c.must(err)
		c.net.Partition("dn0", "nn")
		c.punch(file, 3*stripe+1, 5*stripe-1)
		time.Sleep(every)
		_, err = wire.Shorten.Call(c.t.Context(), c.service, &wire.ShortenRequest{Block: page.Blocks[0].Id})
		c.must(err)
		c.net.Heal()
		c.wantSettled(lengths{"RS-3-2": 4 * stripe})
		c.wantStale(page.Blocks[0], 5*stripe)
		for _, n := range c.cfg.DataNodes {
			if _, free, _ := c.disks[string(n.Name)].Space("/"); diskSize-diskSize/100-free > 5*stripe/3 {
				c.t.Errorf("%s has not cut its shard: %d bytes are free", n.Name, free)
			}
		}
	})
}

func TestFilesOfAnotherPolicyDoNotPinABlocksEnd(t *testing.T) {
	simulate(t, func(c *cluster) {
		files := []vfs.Inode{c.create(4 * stripe), c.create(4 * stripe)}
		c.wantSettled(lengths{"RS-3-2": 8 * stripe})
		c.crowd()
		c.punch(files[0], 0, 2*stripe)
		c.setPolicy(files[1], ids.Layout{Data: 1, Parity: 2})
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-3-2": 6 * stripe})
	})
}

func TestAHeldBlockIsNeitherShortenedNorCopiedWhereRoomIsShort(t *testing.T) {
	simulate(t, func(c *cluster) {
		ctx, file := c.t.Context(), c.create(8*stripe)
		c.settle()
		hold, err := wire.TakeHold.Call(ctx, c.service, &wire.TakeHoldRequest{Seconds: 3600, Nonce: 1})
		c.must(err)
		_, err = wire.SettleHold.Call(ctx, c.service, &wire.HoldRequest{Id: hold.Id})
		c.must(err)
		c.crowd()
		c.punch(file, 2*stripe, 6*stripe)
		c.startCompactor("compactor")
		_, err = wire.Shorten.Call(ctx, c.service, &wire.ShortenRequest{Block: c.extents(file)[0].Block})
		c.must(err)
		c.wantSettled(lengths{"RS-3-2": 8 * stripe})
		_, err = wire.DropHold.Call(ctx, c.service, &wire.HoldRequest{Id: hold.Id})
		c.must(err)
		c.wantSettled(lengths{"RS-3-2": 2 * stripe})
	})
}

func TestHeldBlocksAreStillCompactedInAmpleRoom(t *testing.T) {
	simulate(t, func(c *cluster) {
		file := c.create(8 * stripe)
		c.create(32 << 10)
		c.settle()
		_, err := wire.TakeHold.Call(c.t.Context(), c.service, &wire.TakeHoldRequest{Seconds: 3600, Nonce: 1})
		c.must(err)
		c.punch(file, 0, 6*stripe)
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-3-2": 3 * stripe})
	})
}

func TestClonesHideNoDeadBytesWhereRoomIsShort(t *testing.T) {
	simulate(t, func(c *cluster) {
		removed, original, clone := c.create(4*stripe), c.create(4*stripe), c.create(0)
		c.clone(clone, 0, original, 0, 4*stripe)
		c.wantSettled(lengths{"RS-3-2": 8 * stripe})
		c.crowd()
		c.startCompactor("compactor")
		c.wantSettled(lengths{"RS-3-2": 8 * stripe})
		c.punch(removed, 0, 4*stripe)
		c.wantSettled(lengths{"RS-3-2": 4 * stripe})
	})
}
