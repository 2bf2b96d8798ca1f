package blocks_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestAPowerCutWhileAShardIsShortenedDamagesNothing(t *testing.T) {
	for steps, done := int32(0), false; !done && !t.Failed(); steps++ {
		simulate(t, 1, nil, func(c *cluster) {
			b, data := c.store(single, 8*chunkSize)
			instance, shorter := c.nn.shard("dn0", b).Instance, proto.CloneOf(b)
			shorter.Generation, shorter.Length = b.Generation+1, 3*chunkSize
			var taken atomic.Int32
			c.disk("dn0").SetHook(func(_, path string) error {
				if strings.Contains(path, "/shards") && taken.Add(1) > steps {
					return syscall.EIO
				}
				return nil
			})
			done = c.nn.order("dn0", wire.Order_SEAL, shorter, 0, instance) == nil
			c.powerCut("dn0", rand.New(rand.NewPCG(uint64(steps), 0)))
			c.wantBytes(b, 0, data[:shorter.Length])
			// A scrub may come before the order does again. It passes over an open shard.
			if err := c.nn.order("dn0", wire.Order_VERIFY, b, 0, instance); err != nil {
				c.wantRefusal(err, "not sealed yet")
			}
			c.must(c.nn.order("dn0", wire.Order_SEAL, shorter, 0, instance))
			c.wantSound(shorter)
			if s := c.nn.shard("dn0", b); s.State != wire.Shard_SEALED || len(c.content("dn0", b)) != 3*frameSize {
				t.Errorf("after %d steps the shard is %v", steps, s)
			}
			_, err := c.read(b, 5*chunkSize, 1)
			c.wantError(err, errs.Stale)
		})
	}
}

func TestOnlyABorrowerGetsTheBallast(t *testing.T) {
	simulate(t, 1, nil, func(c *cluster) {
		source, _ := c.store(single, 1<<20)
		d, ballast := c.disk("dn0"), c.nn.report("dn0").last.Ballast
		_, free, err := d.Space("/")
		c.must(err)
		c.must(d.Reserve("/other", free))
		c.must(errors.Join(d.SyncDir("/"), d.SyncDir("/dn0/a")))
		plain, borrower := c.allocate(single), c.allocate(single)
		plain.Reclaims, borrower.Borrows = true, true
		_, err = c.append(c.writer(plain), noise(1, 1<<20), true)
		c.wantBlame(err, errs.NoSpace, "dn0")
		c.powerCut("dn0", nil)
		c.mustAppend(c.writer(borrower), noise(1, 1<<20), true)
		c.must(c.nn.order("dn0", wire.Order_DELETE, source, 0, c.nn.shard("dn0", source).Instance))
		if got := c.nn.report("dn0").last.Ballast; ballast != 16<<20 || got < ballast-1000 {
			t.Errorf("the ballast went from %d to %d", ballast, got)
		}
	})
}
