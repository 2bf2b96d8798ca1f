package state

import (
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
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

// LossWith works out the loss when columns says how many of each block's columns are stored.
func (v View) LossWith(columns func(ids.Block) int) (loss Loss) {
	hit := map[uint64]bool{}
	for b := range v.Blocks(0) {
		if b.Live == 0 || columns(ids.Block(b.Id)) >= int(b.Layout.Data) {
			continue
		}
		for key := range v.Scan(referenceTable.within(b.Id)) {
			inode := field(key, 1)
			if n, err := v.Inode(inode); err != nil || n.Orphaned != 0 {
				continue // it had been removed already
			}
			loss.Bytes += v.extentEndingAt(inode, field(key, 2)).Length
			if hit[inode] {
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

func (v View) extentEndingAt(inode, end uint64) *wire.Extent {
	e := new(wire.Extent)
	v.load(extentTable.key(inode, end), e)
	return e
}
