package store

import (
	"slices"
	"sort"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// index says which records the log holds, and where. It takes 24 bytes for each
// batch, so at most a twentieth of the log's size.
type index struct {
	base, last record.Position
	commit     ids.Txid
	batches    []place
	epochs     []record.Position // the first record of each epoch, from base on
}

// place locates a batch. Its records above the next batch's after are void.
type place struct {
	after        ids.Txid
	segment      *segment
	offset, size uint32
}

func newIndex(base record.Position) index {
	x := index{base: base, last: base, epochs: []record.Position{base}}
	if base.Epoch != 0 {
		x.commit = base.Txid // only committed records are trimmed
	}
	return x
}

// at returns the position of a txid from base through last.
func (x *index) at(txid ids.Txid) record.Position {
	return record.Position{Txid: txid, Epoch: x.epochs[x.epochsThrough(txid)-1].Epoch}
}

func (x *index) epochsThrough(txid ids.Txid) int {
	return sort.Search(len(x.epochs), func(i int) bool { return x.epochs[i].Txid > txid })
}

func (x *index) batchesThrough(txid ids.Txid) int {
	return sort.Search(len(x.batches), func(i int) bool { return x.batches[i].after >= txid })
}

func (x *index) holds(p record.Position) bool {
	return len(x.epochs) > 0 && x.base.Txid <= p.Txid && p.Txid <= x.last.Txid && x.at(p.Txid) == p
}

// add puts b after b.prev, which the log holds, in place of whatever was there.
func (x *index) add(b batch, s *segment, offset int) {
	x.batches = append(x.batches[:x.batchesThrough(b.prev.Txid)], place{b.prev.Txid, s, uint32(offset), uint32(b.size())})
	x.epochs = x.epochs[:x.epochsThrough(b.prev.Txid)]
	for r := range record.All(b.run) {
		if x.last = r.Position(); x.last.Epoch != x.epochs[len(x.epochs)-1].Epoch {
			x.epochs = append(x.epochs, x.last)
		}
	}
	x.commit = max(x.commit, b.commit)
}

// dropBatches forgets the oldest n batches, which are not all.
func (x *index) dropBatches(n int) {
	x.base = x.at(x.batches[n].after)
	x.batches = slices.Delete(x.batches, 0, n)
	x.epochs = x.epochs[x.epochsThrough(x.base.Txid)-1:]
}
