package compactor_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (c *cluster) makeIn(dir vfs.Inode, mode uint32) vfs.Inode {
	attr, err := c.client.Make(c.t.Context(), dir, fmt.Sprint(c.dice.Uint64()), vfs.Node{Mode: mode | 0o755})
	c.must(err)
	return attr.Inode
}

func (c *cluster) makeVolume(dir vfs.Inode) {
	_, err := vfs.Administer(c.t.Context(), c.client, wire.CreateVolume, &wire.VolumeRequest{Inode: uint64(dir)})
	c.must(err)
}

// mixedBlocks counts those that files of several volumes name.
func (c *cluster) mixedBlocks() (mixed int) {
	seen := map[uint64]bool{}
	for inode := range c.files {
		for _, e := range c.extents(inode) {
			page, err := wire.References.Call(c.t.Context(), c.service, &wire.ReferencesRequest{Block: e.Block})
			if c.must(err); !seen[e.Block] && slices.Min(page.Volumes) != slices.Max(page.Volumes) {
				mixed++
			}
			seen[e.Block] = true
		}
	}
	return mixed
}

func TestNeitherAWriterNorTheCompactorPacksTwoVolumesTogether(t *testing.T) {
	simulate(t, func(c *cluster) {
		dirs := []vfs.Inode{vfs.Root, c.makeIn(vfs.Root, syscall.S_IFDIR), c.makeIn(vfs.Root, syscall.S_IFDIR)}
		c.makeVolume(dirs[1])
		for i := range 30 {
			c.write(c.makeIn(dirs[i%3], syscall.S_IFREG), 30<<10, 0)
		}
		if mixed := c.mixedBlocks(); mixed != 0 {
			t.Fatalf("the writer has mixed %d blocks", mixed)
		}
		if c.makeVolume(dirs[2]); c.mixedBlocks() != 1 {
			t.Fatal("the converted directory shares no block")
		}
		c.startCompactor("nn")
		if c.wantSettled(lengths{"RS-3-2": 6 * stripe}); c.mixedBlocks() != 0 {
			t.Errorf("the compactor has left %d blocks mixed", c.mixedBlocks())
		}
	})
}
