package compactor_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// committed returns what the NameNode has of a file, with zeros for the bytes in blocks.
func (c *cluster) committed(inode vfs.Inode) (attr *wire.Attr, content []byte, inline int) {
	for at := int64(0); at < wire.MaxFileSize; {
		page, err := wire.GetExtents.Call(c.t.Context(), c.service, &wire.ExtentsRequest{Inode: uint64(inode), Offset: at})
		c.must(err)
		if attr, at = page.Attr, page.Until; content == nil {
			content = make([]byte, attr.Size)
		}
		for _, e := range page.Extents {
			inline += copy(content[e.Offset:], e.Inline)
		}
	}
	return attr, content, inline
}

func TestARunOfSmallSyncsIsStagedAndThenGoesToBlocks(t *testing.T) {
	simulate(t, func(c *cluster) {
		const page, pages = 16 << 10, 9 * stripe / (16 << 10)
		file := c.create(stripe)
		c.edit(file, func(h *vfs.Handle) {
			staged, most := 0, 0
			for i := range pages {
				at := stripe + i*page
				p := c.model(file, at, page)
				_, _ = c.dice.Read(p)
				c.must(h.Write(c.t.Context(), p, int64(at)))
				c.must(h.Sync(c.t.Context()))
				attr, content, inline := c.committed(file)
				if attr.Size != int64(at+page) {
					c.t.Fatalf("after sync %d the size is %d", i, attr.Size)
				}
				if most = max(most, inline); bytes.Equal(content[at:], p) {
					staged++
				}
			}
			if staged < pages-5 || most > 1<<20 {
				c.t.Errorf("%d of %d syncs were staged, and up to %d bytes at once", staged, pages, most)
			}

			// Moving the bytes must not undo what another client has done since.
			before, err := c.client.GetAttr(c.t.Context(), file)
			c.must(err)
			other, err := vfs.Connect(c.t.Context(), c.env("other"), vfs.Options{})
			c.must(err)
			defer func() { c.must(other.Close()) }()
			_, err = other.SetAttr(c.t.Context(), file, vfs.Change{Mtime: new(before.Mtime.Add(-time.Hour))})
			c.must(err)
			want, _, _ := c.committed(file)
			time.Sleep(2 * time.Second)
			got, _, inline := c.committed(file)
			if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreFields(want, "version")); diff != "" || inline != 0 {
				c.t.Errorf("%d bytes are still inline; attributes (-want +got):\n%s", inline, diff)
			}
		})
		c.settle()
	})
}

// stage commits bytes inline under a session that then falls silent, as a dead client's does.
func (c *cluster) stage(inode vfs.Inode, size int, offsets ...int) *wire.Call {
	ctx := c.t.Context()
	opened, err := wire.OpenSession.Call(ctx, c.service, new(wire.SessionInfo))
	c.must(err)
	call := &wire.Call{Session: opened.Session, Sequence: 1}
	lease, err := wire.Acquire.Call(ctx, c.service, &wire.AcquireRequest{Call: call, Inode: uint64(inode)})
	c.must(err)
	for _, offset := range offsets {
		p := c.model(inode, offset, size)
		_, _ = c.dice.Read(p)
		call.Sequence++
		_, err := wire.Commit.Call(ctx, c.service, &wire.CommitRequest{
			Call: call, Inode: uint64(inode), Grant: lease.Grant, Extents: []*wire.Extent{{Offset: int64(offset), Length: int64(size), Inline: p}},
		})
		c.must(err)
	}
	call.Sequence++
	return call
}

func TestBytesThatADeadClientStagedGoToBlocks(t *testing.T) {
	for name, newTerm := range map[string]bool{"in this term": false, "in an earlier term": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(c *cluster) {
				small, file := c.create(wire.InlineLimit), c.create(0)
				var offsets []int
				for i := range 30 {
					offsets = append(offsets, wire.InlineLimit+i*20_000)
				}
				if !newTerm { // the term's search is then over before anything is staged
					c.startCompactor("compactor")
				}
				c.settle()
				c.stage(file, wire.MaxInline-1, offsets...)
				if newTerm {
					conn := c.env("admin").Endpoint().Client("nn:1")
					defer conn.Close()
					for i, active := range []bool{false, true} {
						_, err := wire.Transition.Call(c.t.Context(), conn, &wire.TransitionRequest{Active: active, Election: uint64(2 + i)})
						c.must(err)
					}
					c.startCompactor("compactor")
				}
				want, _, _ := c.committed(file)
				time.Sleep(c.cfg.Leases.SoftLimit.Duration + 2*every)
				got, _, inline := c.committed(file)
				if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreFields(want, "version")); diff != "" || inline != 0 {
					c.t.Errorf("%d bytes are still inline; attributes (-want +got):\n%s", inline, diff)
				}
				if _, _, inline := c.committed(small); inline != wire.InlineLimit {
					c.t.Errorf("the small file has %d bytes inline", inline)
				}
				c.settle()
			})
		})
	}
}

func TestASwapOfStagedBytesSparesThoseOverwrittenSince(t *testing.T) {
	simulate(t, func(c *cluster) {
		const at = 2 * wire.InlineLimit
		ctx, file := c.t.Context(), c.create(0)
		c.settle()
		call := c.stage(file, 100, at)
		b, err := wire.Allocate.Call(ctx, c.service, &wire.AllocateRequest{Call: call, Packed: true})
		c.must(err)
		call.Sequence++
		older := &wire.Extent{Offset: at, Length: 100, Inline: make([]byte, 100)}
		reply, err := wire.Swap.Call(ctx, c.service, &wire.SwapRequest{
			Call:  call,
			Moves: []*wire.Move{{From: &wire.Reference{Inode: uint64(file), Extent: older}, Block: b.Id}},
			Ends:  []*wire.BlockEnd{{Block: b.Id, Generation: b.Generation, Length: 4096}},
		})
		if c.must(err); reply.Moved != 0 {
			c.t.Fatalf("%d bytes were replaced by a copy of others", reply.Moved)
		}
	})
}
