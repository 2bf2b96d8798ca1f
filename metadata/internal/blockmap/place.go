package blockmap

import (
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const fullBelow = wire.FullBelow

// working reports whether a node would take shards if it had room.
func (n *node) working(l liveness) bool { return l == live && !n.beat.Unwritable && !n.draining }

// Wish describes a new block.
type Wish struct {
	Layout ids.Layout
	// Avoid and Reclaims are as in wire.AllocateRequest.
	Avoid    []string
	Reclaims bool
}

func (w Wish) allows(n *node) bool { return !slices.Contains(w.Avoid, string(n.name)) }

// plan returns the layout that a new block gets, and enough nodes that it can use.
func (m *Map) plan(w Wish) (ids.Layout, []*node, error) {
	enough := max(w.Layout.Shards(), 2) // narrow says whether a lone node will do
	if usable := m.first(m.pool(w.Reclaims), enough, w.allows); len(usable) == enough {
		return w.Layout, usable, nil
	}
	return m.narrow(w)
}

// narrow is plan for when few nodes can take data, and looks at why the others cannot.
// Only the absence of nodes lowers a block's tolerance of loss: their being full does not.
func (m *Map) narrow(w Wish) (ids.Layout, []*node, error) {
	var usable []*node
	full, awaited, now := 0, 0, m.clock.Now()
	for _, n := range m.nodes {
		switch liveness := m.livenessAt(n, now); {
		case liveness == silent && !n.draining && (n.beat == nil || n.beat.Free >= fullBelow):
			awaited++
		case !n.working(liveness):
		case n.full(w.Reclaims):
			full++
		case w.allows(n):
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
	taken := func(n *node) bool { return slices.Contains(chosen, n) }
	for range layout.Shards() {
		n := k.pick(k.pool(w.Reclaims), chosen, func(n *node) bool { return w.allows(n) && !taken(n) })
		if n == nil { // nodes have fallen silent since the plan
			usable = slices.DeleteFunc(usable, taken)
			n = k.choose(usable, chosen)
		}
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
			room := n.room()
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
