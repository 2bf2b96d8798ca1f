package sim

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

// tell runs a story that random faults would seldom come upon.
func tell(t *testing.T, story func(*cluster)) {
	options := Options{Seed: 1, Dir: t.TempDir()}
	synctest.Test(t, func(t *testing.T) {
		for checker, why := range perform(options, story).Failures {
			t.Errorf("%s: %v", checker, why)
		}
	})
}

func (c *cluster) must(err error) { c.await(func() error { return err }) }

func (c *cluster) create(call *wire.Call) (inode uint64) {
	made, err := wire.Create.Call(c.life, c.service, &wire.CreateRequest{Call: call, Parent: uint64(ids.Root), Name: []byte("f"), Mode: unix.S_IFREG, Lease: true})
	c.must(err)
	return made.Attr.Inode
}

// session returns the calls of a client that does only what the story says.
func (c *cluster) session() (next func() *wire.Call) {
	opened, err := wire.OpenSession.Call(c.life, c.service, &wire.SessionInfo{})
	c.must(err)
	var sequence uint64
	return func() *wire.Call {
		sequence++
		return &wire.Call{Session: opened.Session, Sequence: sequence, Floor: sequence}
	}
}

// A holder cannot obey a recall while nothing commits.
func TestAStalledJournalStopsTheLeasesClock(t *testing.T) {
	tell(t, func(c *cluster) {
		holder, waiter := c.session(), c.session()
		inode := c.create(holder())
		for _, n := range c.of(config.RoleJournalNode) {
			defer n.process.Load().stall()()
		}
		release := &wire.ReleaseRequest{Call: holder()}
		c.Go(func() { _, _ = wire.Release.Call(c.life, c.service, release) })
		for began := time.Now(); time.Since(began) < 5*c.config.Leases.SoftLimit.Duration; c.Sleep(time.Millisecond) {
			turn, err := wire.AwaitLease.Call(c.life, c.service, &wire.AwaitLeaseRequest{Session: waiter().Session, Inode: inode})
			c.must(errors.Join(err, errIf(turn.GetReady(), "the lease is forfeit after %v", time.Since(began))))
		}
	})
}

func TestAHealedLinkCostsNoCopies(t *testing.T) {
	tell(t, func(c *cluster) {
		write := func(name string) (parity uint32) {
			d, err := c.mounts()[0].Enter()
			c.must(err)
			f, err := d.Open(name, unix.O_WRONLY|unix.O_CREAT)
			c.must(err)
			_, err = f.WriteAt(make([]byte, 2*wire.InlineLimit), 0)
			c.must(errors.Join(err, f.Close()))
			file, err := wire.Lookup.Call(c.life, c.service, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte(name)})
			c.must(err)
			extents, err := wire.GetExtents.Call(c.life, c.service, &wire.ExtentsRequest{Inode: file.Inode})
			c.must(err)
			return extents.Blocks[0].Layout.Parity
		}
		// All but two nodes fail the client again and again, and then return.
		mend := c.block(c.of(config.RoleMount)[:1], c.of(config.RoleDataNode)[2:])
		for i := range 6 {
			c.Expect("story", write(fmt.Sprint(i)) == 1, "a cut link took a write")
			c.Sleep(3 * time.Second)
		}
		mend()
		c.Sleep(3 * time.Second)
		c.Expect("durability", write("later") == 2, "a write got two copies while every node was well")
	})
}

func TestAHolderDoesNotOvertakeAWaiter(t *testing.T) {
	tell(t, func(c *cluster) {
		holder, waiter := c.session(), c.session()
		inode := c.create(holder())
		_, err := wire.AwaitLease.Call(c.life, c.service, &wire.AwaitLeaseRequest{Session: waiter().Session, Inode: inode})
		c.must(err)
		_, err = wire.Acquire.Call(c.life, c.service, &wire.AcquireRequest{Call: holder(), Inode: inode})
		c.Expect("story", errors.Is(err, errs.Busy), "the recalled holder asked again, and got %v", err)
	})
}

func TestUnknownFieldsAreNotStored(t *testing.T) {
	tell(t, func(c *cluster) {
		atime := new(wire.Time)
		atime.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), make([]byte, journal.MaxRecord)))
		_, err := wire.SetAttr.Call(c.life, c.service, &wire.SetAttrRequest{Call: c.session()(), Inode: uint64(ids.Root), Change: &wire.AttrChange{Atime: atime}})
		c.Check("story", err)
	})
}
