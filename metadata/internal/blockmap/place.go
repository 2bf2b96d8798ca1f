package blockmap

import (
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// fullBelow is the free space under which a node gets no new shard.
const fullBelow = 4 << 20

// working reports whether a node would take shards if it had room.
func (n *node) working(l liveness) bool { return l == live && !n.beat.Unwritable && !n.draining }

func (m *Map) takesShards(n *node) bool { return n.working(m.liveness(n)) && n.beat.Free >= fullBelow }

// Wish describes a new block.
type Wish struct {
	Layout ids.Layout
	// Avoid and Reclaims are as in wire.AllocateRequest.
	Avoid    []string
	Reclaims bool
}

// plan returns the layout that a new block gets, and the nodes that it can use.
// Only the absence of nodes lowers its tolerance of loss: their being full does not.
func (m *Map) plan(w Wish) (ids.Layout, []*node, error) {
	var usable []*node
	full, awaited, now := 0, 0, m.clock.Now()
	for _, n := range m.nodes {
		switch liveness := m.livenessAt(n, now); {
		case liveness == silent && !n.draining && (n.beat == nil || n.beat.Free >= fullBelow):
			awaited++
		case !n.working(liveness):
		case n.beat.Free < fullBelow && (!w.Reclaims || n.beat.ReclaimRoom < fullBelow):
			full++
		case !slices.Contains(w.Avoid, string(n.name)):
			usable = append(usable, n)
		default:
			awaited++
		}
	}
	layout := w.Layout.Narrowed(len(usable))
	switch {
	case full > 0 && len(usable)+awaited <= w.Layout.Parity:
		return layout, nil, errs.NoSpace.Errorf("%d DataNodes are full: remove files through a mount, free what other programs keep on their disks, or add DataNodes", full)
	case full > 0 && len(usable) <= w.Layout.Parity, len(usable) == 0, len(usable) == 1 && !m.cfg.AllowSingleCopy:
		return layout, nil, errs.Busy.Errorf("%d DataNodes can take data: start more", len(usable))
	}
	return layout, usable, nil
}

// Layout is what a block that wants a layout gets now.
func (m *Map) Layout(wanted ids.Layout) (ids.Layout, error) { return m.LayoutFor(Wish{Layout: wanted}) }

// LayoutFor is the layout that a wish gets now.
func (m *Map) LayoutFor(w Wish) (ids.Layout, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	layout, _, err := m.plan(w)
	return layout, err
}

// Unsettled reports whether a short wait may give a block a safer or wider layout:
// a node has yet to say hello, seems well although the writer avoids it, or has only
// just fallen silent, as all do together when the NameNode's own link is slow. A node
// that the writer avoids, and whose heartbeat is overdue too, is not waited for.
func (m *Map) Unsettled(w Wish) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	layout, _, err := m.plan(w)
	if errs.KindOf(err) == errs.NoSpace || (err == nil && layout == w.Layout) {
		return false
	}
	var gone []string
	for _, n := range m.nodes {
		if slices.Contains(w.Avoid, string(n.name)) && m.clock.Now()-n.heard >= m.overdueAfter() {
			gone = append(gone, string(n.name))
		}
	}
	unavoided, _, _ := m.plan(Wish{Layout: w.Layout, Avoid: gone, Reclaims: w.Reclaims})
	starting := m.clock.Now() < m.silentAfter() && slices.ContainsFunc(m.nodes, func(n *node) bool { return n.beat == nil })
	late := slices.ContainsFunc(m.nodes, func(n *node) bool {
		return m.liveness(n) == silent && m.clock.Now()-n.heard < 2*m.silentAfter() && !slices.Contains(gone, string(n.name))
	})
	return err != nil || starting || layout.Parity < unavoided.Parity || (late && layout.Parity < w.Layout.Parity)
}

// Place chooses a new block's layout, and a node for each column.
func (k *Warden) Place(w Wish) (ids.Layout, []string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	layout, usable, err := k.plan(w)
	if err != nil {
		return layout, nil, err
	}
	var chosen []*node
	var names []string
	for range layout.Shards() {
		n := k.choose(usable, chosen)
		usable = slices.DeleteFunc(usable, func(other *node) bool { return other == n })
		chosen, names = append(chosen, n), append(names, string(n.name))
	}
	return layout, names, nil
}

// choose picks, weighted by free space, among the candidates that crowd the
// block's other holders least.
func (k *Warden) choose(candidates, others []*node) *node {
	var best *node
	var least int
	var weight float64
	for _, n := range candidates {
		crowd := crowding(n, others)
		if best == nil || crowd < least {
			best, least, weight = n, crowd, 0
		}
		if crowd == least {
			room := float64(max(n.beat.Free, 1))
			if weight += room; k.random.Float64()*weight <= room {
				best = n
			}
		}
	}
	return best
}

func (n *node) host() string { return n.address[:strings.LastIndexByte(n.address, ':')+1] }

// crowding counts the others on a node's rack, and then those on its host.
func crowding(n *node, others []*node) (crowd int) {
	host := n.host()
	for _, other := range others {
		if other.rack == n.rack {
			crowd += maxNodes
		}
		if other.host() == host {
			crowd++
		}
	}
	return crowd
}

// Space is the room for user data under a policy. What other programs keep on the
// disks counts neither as used nor as free.
func (m *Map) Space(policy ids.Layout) *wire.Space {
	m.mu.Lock()
	defer m.mu.Unlock()
	var used, free int64
	counted := map[string]bool{}
	for _, n := range m.nodes {
		if n.beat == nil || m.liveness(n) == dead {
			continue
		}
		used += n.beat.Used
		if !n.draining && !counted[n.beat.Volume] {
			counted[n.beat.Volume] = n.beat.Volume != ""
			free += n.beat.Free
		}
	}
	layout, _, err := m.plan(Wish{Layout: policy})
	if errs.KindOf(err) == errs.NoSpace {
		free = 0
	}
	if err != nil {
		layout = policy
	}
	share := func(raw int64, l ids.Layout) int64 { return raw / int64(l.Shards()) * int64(l.Data) }
	return &wire.Space{Total: share(used, policy) + share(free, layout), Free: share(free, layout)}
}
