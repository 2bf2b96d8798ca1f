package blockmap

import (
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Bounds on what one DataNode has been asked to do. A block that finds no room is
// examined again later.
const (
	maxOrders       = 2048
	ordersPerReply  = 512
	maxRebuilds     = 16
	maxRebuildBytes = 128 << 20
	// orderTimeout frees a block from an order whose result never comes.
	orderTimeout = 10 * time.Minute
	// maxPause is the longest between two tries of an order that fails.
	maxPause = time.Minute
)

// worklist is one node's outstanding orders, at most one for each block.
type worklist struct {
	byID         map[uint64]*order
	unsent       []*order
	rebuilds     int
	rebuildBytes int64
}

type order struct {
	*wire.Order
	node  *node
	given time.Duration
}

func (o *order) block() ids.Block { return ids.Block(o.Block.Id) }

func (k *Warden) worklist(n *node) *worklist {
	if k.work[n] == nil {
		k.work[n] = &worklist{byID: map[uint64]*order{}}
	}
	return k.work[n]
}

func (w *worklist) mayRebuild() bool {
	return w.rebuilds < maxRebuilds && w.rebuildBytes < maxRebuildBytes && len(w.byID) < maxOrders
}

func (w *worklist) count(o *order, sign int) {
	if o.Kind == wire.Order_REBUILD {
		w.rebuilds += sign
		w.rebuildBytes += int64(sign) * o.Block.Layout.Value().ShardLength(o.Block.Length)
	}
}

func (k *Warden) busy(id ids.Block) bool { return len(k.orders[id]) > 0 }

func (k *Warden) busyWith(n *node, id ids.Block) bool {
	return slices.ContainsFunc(k.orders[id], func(o *order) bool { return o.node == n })
}

// give orders a live node, unless it is busy with the block or has too much to do.
func (k *Warden) give(n *node, kind wire.Order_Kind, b *wire.Block, s shard) {
	w, id := k.worklist(n), ids.Block(b.Id)
	if k.busyWith(n, id) || k.liveness(n) != live {
		return
	}
	if len(w.byID) >= maxOrders {
		k.markLater(id, k.grace())
		return
	}
	k.lastOrder++
	o := &order{&wire.Order{Id: k.lastOrder, Kind: kind, Block: b, Column: uint32(s.column), Instance: uint64(s.instance)}, n, k.clock.Now()}
	k.orders[id], w.byID[o.Id], w.unsent = append(k.orders[id], o), o, append(w.unsent, o)
	w.count(o, +1)
}

func (k *Warden) finish(w *worklist, o *order) {
	id := o.block()
	if k.orders[id] = slices.DeleteFunc(k.orders[id], func(other *order) bool { return other == o }); !k.busy(id) {
		delete(k.orders, id)
	}
	delete(w.byID, o.Id)
	w.count(o, -1)
}

// dropOrders stops waiting for a node's results. The orders may still be carried out.
func (k *Warden) dropOrders(n *node) {
	if k == nil {
		return
	}
	w := k.worklist(n)
	for _, o := range w.byID {
		k.finish(w, o)
		k.mark(o.block())
	}
	delete(k.work, n)
}

func (k *Warden) expireOrders() {
	for n, w := range k.work {
		for _, o := range w.byID {
			if k.clock.Now()-o.given > orderTimeout {
				k.finish(w, o)
				k.noteMove(n, o, "it gives no result")
				k.mark(o.block())
			}
		}
	}
}

// exchange takes a node's results and returns its new orders.
func (k *Warden) exchange(n *node, results []*wire.OrderResult) *wire.HeartbeatReply {
	if k == nil {
		return new(wire.HeartbeatReply)
	}
	w := k.worklist(n)
	for _, r := range results {
		if o := w.byID[r.Id]; o != nil && ids.Epoch(r.Epoch) == k.epoch {
			k.finish(w, o)
			k.conclude(n, o, r.Error)
		}
	}
	reply := &wire.HeartbeatReply{Epoch: uint64(k.epoch)}
	for !k.safeMode && len(w.unsent) > 0 && len(reply.Orders) < ordersPerReply {
		if o := w.unsent[0]; w.byID[o.Id] == o {
			reply.Orders = append(reply.Orders, o.Order)
		}
		w.unsent = w.unsent[1:]
	}
	return reply
}

// failure spaces out the attempts on a block whose orders fail.
type failure struct {
	pause, until time.Duration
	// node is tried last next time.
	node *node
}

func (k *Warden) conclude(n *node, o *order, failed string) {
	id := o.block()
	if k.noteMove(n, o, failed); failed == "" {
		if o.Kind == wire.Order_VERIFY {
			k.verified.set(id, n, ids.Instance(o.Instance))
		}
		k.mark(id)
		return
	}
	k.log.Warn("a DataNode could not carry out an order", "node", n.name, "order", o.Kind, "block", id, "error", failed)
	pause := min(max(2*k.failures[id].pause, k.cfg.Heartbeat.Duration), maxPause)
	k.failures[id] = failure{pause, k.clock.Now() + pause, n}
	k.markLater(id, pause)
}

// instances names at most one instance for each block and node.
type instances map[ids.Block]map[*node]ids.Instance

func (is instances) set(id ids.Block, n *node, instance ids.Instance) {
	if is[id] == nil {
		is[id] = map[*node]ids.Instance{}
	}
	is[id][n] = instance
}

func (is instances) unset(id ids.Block, n *node) {
	if delete(is[id], n); len(is[id]) == 0 {
		delete(is, id)
	}
}

// condemn orders a surplus shard deleted. It counts as gone from now on.
func (k *Warden) condemn(id ids.Block, h holder) {
	k.condemned.set(id, h.node, h.instance)
	k.give(h.node, wire.Order_DELETE, &wire.Block{Id: uint64(id)}, h.shard)
}

func (k *Warden) isCondemned(id ids.Block, n *node) bool {
	instance, ok := k.condemned[id][n]
	if !ok {
		return false
	}
	s, _ := k.table.get(id, n)
	return instance == s.instance
}
