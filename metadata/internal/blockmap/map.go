// Package blockmap knows where shards are, places new blocks, and keeps blocks
// whole.
//
// A Map is soft state: every NameNode builds its own from heartbeats. A Warden
// exists only on the active, for one epoch, and turns the difference between the
// Map and the committed blocks into orders. Absence of a report never deletes
// anything: a shard goes only when its block is dead, or when another copy of its
// column has been verified under the present epoch.
package blockmap

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

const (
	maxNodes = 1024
	// missedBeats is how many heartbeats a node misses before it is silent.
	missedBeats = 3
	// fewShards take no time to record.
	fewShards = 100
)

// Map is what the DataNodes have reported.
type Map struct {
	log   *slog.Logger
	clock *stopwatch.Stopwatch

	// reporting lets one page of a report at a time queue for mu, so that a client's
	// call waits for one page and not for every DataNode's.
	reporting sync.Mutex

	mu     sync.Mutex
	config *config.Config
	cfg    config.Storage
	nodes  []*node // by name
	warden *Warden
	table  shardTable
	// pools has at most one for the blocks that reclaim space, and one for the others.
	pools map[bool]*pool
	// highest is the highest block that any node has reported.
	highest ids.Block
}

type liveness string

const (
	live   liveness = wire.DataNodeLive
	silent liveness = wire.DataNodeSilent
	dead   liveness = wire.DataNodeDead
)

type node struct {
	name          ids.Node
	address, rack string
	// registered means that the committed state has it: it may hold shards.
	registered, draining bool
	configured, removed  bool
	// maintained means that it is expected back even if it is dead: see Expect.
	maintained bool

	beat *wire.HeartbeatRequest // the last, without its shards; nil before the first
	// heard is when it last said that it can serve, so trouble that lasts makes it dead as silence does.
	heard      time.Duration
	lastBeat   time.Duration
	connection context.Context
	// reported means that a whole report has ended; arriving that the last has yet to.
	reported, arriving bool
	tally
}

// New returns a map that expects the configured DataNodes. The caller winds clock.
func New(cfg *config.Config, clock *stopwatch.Stopwatch, log *slog.Logger) *Map {
	m := &Map{clock: clock, log: log, table: shardTable{pages: map[pageNumber][]entry{}}, pools: map[bool]*pool{}}
	m.Follow(cfg)
	return m
}

func (m *Map) search(name ids.Node) (int, bool) {
	return slices.BinarySearchFunc(m.nodes, name, func(n *node, name ids.Node) int { return strings.Compare(string(n.name), string(name)) })
}

func (m *Map) ensure(name ids.Node) *node {
	i, found := m.search(name)
	if !found {
		m.nodes = slices.Insert(m.nodes, i, &node{name: name})
		m.table.enrol(m.nodes[i])
	}
	return m.nodes[i]
}

func (m *Map) silentAfter() time.Duration { return missedBeats * m.cfg.Heartbeat.Duration }

// overdueAfter is too short a silence to act on, unless a writer has lost the node too.
func (m *Map) overdueAfter() time.Duration { return m.cfg.Heartbeat.Duration * 3 / 2 }

// retired means removed, or decommissioned and then taken out of the config file: nobody waits for it.
func (n *node) retired() bool { return n.removed || n.draining && !n.configured && n.beat == nil }

func (m *Map) liveness(n *node) liveness { return m.livenessAt(n, m.clock.Now()) }

func (m *Map) livenessAt(n *node, now time.Duration) liveness {
	switch quiet := now - n.heard; {
	case quiet >= m.cfg.DeadAfter.Duration || n.retired():
		return dead
	case n.beat == nil || n.beat.Trouble != "" || quiet >= m.silentAfter() || n.connection.Err() != nil:
		return silent
	}
	return live
}

// trouble is what a node that still sends heartbeats says keeps it from serving.
func (m *Map) trouble(n *node) string {
	if n.beat == nil || m.clock.Now()-n.lastBeat >= m.silentAfter() || n.connection.Err() != nil {
		return ""
	}
	return n.beat.Trouble
}

// Heartbeat answers wire.Heartbeat. connection ends with the caller's.
func (m *Map) Heartbeat(connection context.Context, r *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	if len(r.Shards) > fewShards {
		m.reporting.Lock()
		defer m.reporting.Unlock()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.search(ids.Node(r.Node)); r.Node == "" || (!known && len(m.nodes) >= maxNodes) {
		return nil, errs.Invalid.Errorf("a DataNode needs a name, and a cluster has at most %d", maxNodes)
	}
	if m.config.Removed(ids.Node(r.Node)) {
		return nil, errs.Denied.Errorf("%s: %w", r.Node, config.ErrRemoved)
	}
	n := m.ensure(ids.Node(r.Node))
	switch {
	case r.Sequence == 0:
		n.arriving = true
		m.table.beginReport(n)
		m.warden.dropOrders(n)
	case r.Stream != n.beat.GetStream() || r.Sequence != n.beat.GetSequence()+1:
		return &wire.HeartbeatReply{Restart: true}, nil
	}
	for _, s := range r.Shards {
		m.record(n, s)
	}
	if r.Reported && n.arriving {
		n.arriving, n.reported = false, true
		m.table.finishReport(n)
		m.warden.markAll()
	}
	m.table.tidy()
	results := r.Results
	r.Shards, r.Results = nil, nil
	if r.Trouble != "" && n.beat.GetTrouble() == "" {
		m.log.Warn("a DataNode cannot serve its shards", "node", n.name, "trouble", r.Trouble)
	}
	if n.beat, n.connection, n.address, n.rack = r, connection, r.Address, r.Rack; r.Trouble == "" {
		n.heard = m.clock.Now()
	}
	n.lastBeat = m.clock.Now()
	m.review(n)
	return m.warden.exchange(n, results), nil
}

// record takes in news of one shard.
func (m *Map) record(n *node, s *wire.Shard) {
	id := ids.Block(s.Block)
	if s.State == wire.Shard_GONE {
		m.table.remove(id, n)
		m.warden.mark(id)
		return
	}
	m.highest = max(m.highest, id)
	// A whole report mostly repeats what is known, and a sweep follows it anyway.
	if same := m.table.put(n, s); !same || !n.arriving {
		m.warden.mark(id)
	}
}

// Unheard reports whether a DataNode has yet to say hello.
func (m *Map) Unheard() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.nodes, func(n *node) bool { return n.beat == nil })
}

// HighestEpoch is the highest that any DataNode has seen.
func (m *Map) HighestEpoch() (highest ids.Epoch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range m.nodes {
		highest = max(highest, ids.Epoch(n.beat.GetEpoch()))
	}
	return highest
}

// Learn takes in the committed list of DataNodes, and returns those that have
// reported something else.
func (m *Map) Learn(registered []*state.DataNode) (outdated []*state.DataNode) {
	m.mu.Lock()
	defer m.mu.Unlock()
	current := map[*node]bool{}
	for _, r := range registered {
		n := m.ensure(ids.Node(r.Name))
		if n.address == "" {
			n.address, n.rack = r.Address, r.Rack
		}
		n.registered, n.draining, n.removed = true, r.Draining, n.removed || n.beat == nil && m.config.Removed(n.name)
		m.review(n)
		current[n] = n.address == r.Address && n.rack == r.Rack
	}
	for _, n := range m.nodes {
		if n.beat != nil && !current[n] {
			outdated = append(outdated, &state.DataNode{Name: string(n.name), Address: n.address, Rack: n.rack})
		}
	}
	return outdated
}

// awaited lists the nodes that may hold shards and may yet send a first report.
func (m *Map) awaited() (names []string) {
	for _, n := range m.nodes {
		if n.registered && !n.reported && m.liveness(n) != dead {
			names = append(names, string(n.name))
		}
	}
	return names
}
