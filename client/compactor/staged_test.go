package compactor_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/wire"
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
			before, err := c.client.Stat(c.t.Context(), file)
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
