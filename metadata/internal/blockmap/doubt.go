package blockmap

import (
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// HighestBlock is the highest that any DataNode has reported.
func (m *Map) HighestBlock() ids.Block {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.highest
}

// Doubt counts the stored blocks that a namespace in doubt lacks, whole or in part.
// complete is false until every report so far has been examined.
func (k *Warden) Doubt() (doubt *wire.Doubt, complete bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	doubt = new(wire.Doubt)
	for id, known := range k.unknown {
		before := doubt.Shards
		for _, s := range k.table.of(id) {
			if known == 0 || int64(s.length) > known {
				doubt.Shards++
				doubt.Bytes += int64(s.length) - known
			}
		}
		if doubt.Shards > before {
			doubt.Blocks++
		}
	}
	for _, n := range k.nodes {
		if !n.retired() && (!n.reported || n.beat.GetFailedDisks() > 0) {
			doubt.Unheard = append(doubt.Unheard, string(n.name))
		}
	}
	return doubt, k.inDoubt && !k.sweeping && !k.sweepWanted && !k.examining && len(k.dirty) == 0
}
