package blockmap

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// Expect takes in the nodes that are in maintenance. Their shards are not rebuilt
// elsewhere, however long they are silent, unless a block survives no further loss.
func (m *Map) Expect(absences []*wire.Absence) {
	away := map[string]bool{}
	for _, a := range absences {
		away[a.Node] = true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range m.nodes {
		n.maintained = away[string(n.name)]
	}
}

// Spare answers wire.Spare. It counts a shard only if a live node has reported it,
// or has only just been given it.
func (k *Warden) Spare(v state.View, r *wire.SpareRequest) *wire.SpareReply {
	stays := func(h holder) bool {
		return readable(h) && (!h.presumed || h.reported) && !slices.Contains(r.Nodes, string(h.name))
	}
	reply, count := new(wire.SpareReply), 0
	for b := range v.Blocks(ids.Block(r.After)) {
		k.mu.Lock()
		hs := k.holders(b)
		lost := hs.columns(stays).count() < int(b.Layout.Data)
		// As in examine, a block that only a hold keeps may be gone already.
		needed := b.Live > 0 || b.Died != 0 && hs.tolerance(b) >= 0
		k.mu.Unlock()
		if lost && needed {
			reply.Unreadable, reply.Example = reply.Unreadable+1, b.Id
		}
		if count++; count == 16*roundSize {
			reply.After = b.Id
			break
		}
	}
	return reply
}
