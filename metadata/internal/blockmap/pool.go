package blockmap

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
)

const (
	// draws is how many nodes pick tries before it looks at them all.
	draws = 32
	// headroom is how much a node's free space may grow before its pool is made anew.
	headroom = 1.25
)

// pool lists the nodes that can take shards, so that one can be drawn at random.
//
// It has every node that can, as a heartbeat that makes one able ends the pool. It may
// also have some that no longer can, so each node that is drawn is judged as it is now.
type pool struct {
	// reclaims is as in Wish.
	reclaims bool
	// outdated means that it is still right, but worth making anew.
	outdated bool
	members  []member // by rack
	places   map[*node]int
	racks    map[string]span
	hosts    map[string]bool
}

// member is a node as it was when the pool was made. It owns the numbers from start up to
// start+ceiling, and ceiling is at least its room.
type member struct {
	node           *node
	rack, address  string
	start, ceiling float64
}

// span is the numbers that the members on a rack own.
type span struct {
	start, width float64
	members      int
}

func (n *node) room() float64 { return float64(max(n.beat.Free, 1)) }

func (n *node) full(reclaims bool) bool {
	return n.beat.Free < fullBelow && (!reclaims || n.beat.ReclaimRoom < fullBelow)
}

func (m *Map) takes(n *node, reclaims bool) bool {
	return n.working(m.liveness(n)) && !n.full(reclaims)
}

func (m *Map) pool(reclaims bool) *pool {
	if p := m.pools[reclaims]; p != nil && !p.outdated {
		return p
	}
	p := &pool{reclaims: reclaims, places: map[*node]int{}, racks: map[string]span{}, hosts: map[string]bool{}}
	nodes := slices.DeleteFunc(slices.Clone(m.nodes), func(n *node) bool { return !m.takes(n, reclaims) })
	slices.SortStableFunc(nodes, func(a, b *node) int { return strings.Compare(a.rack, b.rack) })
	var start float64
	for i, n := range nodes {
		ceiling := n.room() * headroom
		rack := cmp.Or(p.racks[n.rack], span{start: start})
		p.members, p.places[n] = append(p.members, member{n, n.rack, n.address, start, ceiling}), i
		p.racks[n.rack], p.hosts[n.host()] = span{rack.start, rack.width + ceiling, rack.members + 1}, true
		start += ceiling
	}
	m.pools[reclaims] = p
	return p
}

// review ends the pools that news of a node has made wrong.
func (m *Map) review(n *node) {
	for reclaims, p := range m.pools {
		i, listed := p.places[n]
		if !listed {
			if m.takes(n, reclaims) {
				delete(m.pools, reclaims)
			}
		} else if was := p.members[i]; n.room() > was.ceiling || n.rack != was.rack || n.address != was.address {
			delete(m.pools, reclaims)
		}
	}
}

// stillTakes judges a member as it is now.
func (m *Map) stillTakes(p *pool, candidate member) bool {
	takes := m.takes(candidate.node, p.reclaims)
	p.outdated = p.outdated || !takes || candidate.node.room() < candidate.ceiling/2
	return takes
}

// first returns up to limit nodes that take shards and pass a test.
func (m *Map) first(p *pool, limit int, fits func(*node) bool) (nodes []*node) {
	for _, candidate := range p.members {
		if m.stillTakes(p, candidate) && fits(candidate.node) {
			if nodes = append(nodes, candidate.node); len(nodes) == limit {
				break
			}
		}
	}
	return nodes
}

// pick is choose among the nodes that take shards and fit, with the same odds. It is nil
// if there is none. No node among others may fit.
func (k *Warden) pick(p *pool, others []*node, fits func(*node) bool) *node {
	least, closed := p.leastCrowding(others)
	for i := 0; i < draws && len(closed) < len(p.racks); i++ {
		candidate := p.draw(k.random, closed)
		n := candidate.node
		if k.stillTakes(p, candidate) && fits(n) && crowding(n, others) == least && k.random.Float64()*candidate.ceiling <= n.room() {
			return n
		}
	}
	return k.choose(k.first(p, len(p.members), fits), others)
}

// leastCrowding returns a crowding that no member outside others is below, and in order
// the racks on which none can reach it.
func (p *pool) leastCrowding(others []*node) (least int, closed []span) {
	onRack, left, onHost := map[string]int{}, map[string]int{}, map[string]int{}
	for i, n := range others {
		if rack, listed := p.racks[n.rack]; listed {
			if onRack[n.rack]++; onRack[n.rack] == 1 {
				left[n.rack] = rack.members
			}
		}
		if _, listed := p.places[n]; listed && !slices.Contains(others[:i], n) {
			left[n.rack]--
		}
		if p.hosts[n.host()] {
			onHost[n.host()]++
		}
	}
	for rack := range onRack {
		if left[rack] == 0 {
			onRack[rack] = maxNodes // it has no other member
		}
	}
	fewest := lowest(onRack, len(p.racks))
	for rack, count := range onRack {
		if count > fewest {
			closed = append(closed, p.racks[rack])
		}
	}
	slices.SortFunc(closed, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	return fewest*maxNodes + lowest(onHost, len(p.hosts)), closed
}

// lowest returns the least of so many counts, of which those that are zero are left out.
func lowest(counts map[string]int, many int) int {
	if len(counts) < many || many == 0 {
		return 0
	}
	least := math.MaxInt
	for _, count := range counts {
		least = min(least, count)
	}
	return least
}

// draw returns a member outside the closed racks, with odds in proportion to its ceiling.
func (p *pool) draw(random *rand.Rand, closed []span) member {
	last := p.members[len(p.members)-1]
	open := last.start + last.ceiling
	for _, rack := range closed {
		open -= rack.width
	}
	number := random.Float64() * max(open, 0)
	for _, rack := range closed {
		if number >= rack.start {
			number += rack.width
		}
	}
	return p.members[sort.Search(len(p.members), func(i int) bool { return p.members[i].start > number })-1]
}
