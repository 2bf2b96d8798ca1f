package state

import (
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Loss is what a state's files would lack, given what the DataNodes hold.
type Loss struct {
	Files int
	// Bytes counts the unreadable parts of those files.
	Bytes int64
	// Paths names the first few.
	Paths []string
}

// maxLossPaths is as many names as are worth showing.
const maxLossPaths = 20

// LossWith works out the loss. readable says how many of a block's first bytes are stored.
func (v View) LossWith(readable func(ids.Block, ids.Layout) int64) (loss Loss) {
	hit := map[uint64]bool{}
	for b := range v.Blocks(0) {
		stored := readable(ids.Block(b.Id), b.Layout.Value())
		if b.Live == 0 || stored >= b.Length {
			continue
		}
		for key := range v.Scan(referenceTable.within(b.Id)) {
			inode := field(key, 1)
			if n, err := v.Inode(inode); err != nil || n.Orphaned != 0 || toHistory(key) {
				continue // it had been removed or overwritten already
			}
			e := new(wire.Extent)
			v.load(extentTable.key(inode, field(key, 2)), e)
			lost := min(e.Length, e.BlockOffset+e.Length-stored)
			if loss.Bytes += max(lost, 0); lost <= 0 || hit[inode] {
				continue
			}
			hit[inode] = true
			if len(loss.Paths) < maxLossPaths {
				if path := v.pathOf(inode); path != nil {
					loss.Paths = append(loss.Paths, string(path))
				}
			}
		}
	}
	loss.Files = len(hit)
	return loss
}
