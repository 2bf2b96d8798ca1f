package blockmap

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// pageBlocks is how many consecutive blocks share a page, and so the cost of finding it.
	pageBlocks = 256
	// tidyPages bounds the pages that one call of tidy goes through.
	tidyPages = 8
)

// shard is what a node has said of its shard of a block.
type shard struct {
	instance   ids.Instance
	generation ids.Generation
	length     int32
	column     ids.Column
	state      wire.Shard_State
}

// entry is a shard as it is kept: 24 bytes, with no pointer for the collector to follow.
// A number that does not fit is kept as the highest that does, which no block reaches:
// a block gets a new generation when it is sealed, and when it loses at least a chunk.
type entry struct {
	instance ids.Instance
	length   int32
	// report is the last of its node's whole reports that had it, or that it followed.
	report     uint32
	generation uint16
	node       uint16
	// block is the block's place in the page.
	block         uint8
	column, state uint8
}

func (e *entry) shard() shard {
	return shard{e.instance, ids.Generation(e.generation), e.length, ids.Column(e.column), wire.Shard_State(e.state)}
}

// tally is a node's part of a shardTable.
type tally struct {
	number uint16
	// report counts the whole reports that it has begun, and finished is the last that ended.
	report, finished uint32
	// shards counts what it holds, and confirmed how much of that is in the last report begun.
	shards, confirmed int
}

// pageNumber is a block's id divided by pageBlocks.
type pageNumber uint64

// shardTable holds every reported shard, by block.
//
// It has no index by node. An entry that a whole report left out is void from the moment
// that the report ends: nothing shows it, and tidy frees its room later.
type shardTable struct {
	// Each page is sorted by block and then node, and is never empty.
	pages map[pageNumber][]entry
	nodes []*node // by number
	// void counts such entries, and untidy lists the pages yet to be searched for them.
	void   int
	untidy []pageNumber
}

func (t *shardTable) enrol(n *node) {
	n.number, t.nodes = uint16(len(t.nodes)), append(t.nodes, n)
}

func (t *shardTable) isVoid(e entry) bool { return int32(e.report-t.nodes[e.node].finished) < 0 }

// find returns a block's page, and where a node's entry is or belongs.
func (t *shardTable) find(id ids.Block, node uint16) (page []entry, i int, found bool) {
	page = t.pages[pageNumber(id/pageBlocks)]
	i, found = slices.BinarySearchFunc(page, entry{block: uint8(id % pageBlocks), node: node}, func(a, b entry) int {
		return cmp.Or(int(a.block)-int(b.block), int(a.node)-int(b.node))
	})
	return page, i, found
}

func (t *shardTable) get(id ids.Block, n *node) (s shard, held bool) {
	if page, i, found := t.find(id, n.number); found && !t.isVoid(page[i]) {
		return page[i].shard(), true
	}
	return shard{}, false
}

// of yields a block's shards. The table must not change meanwhile.
func (t *shardTable) of(id ids.Block) iter.Seq2[*node, shard] {
	return func(yield func(*node, shard) bool) {
		for page, i, _ := t.find(id, 0); i < len(page) && page[i].block == uint8(id%pageBlocks); i++ {
			if !t.isVoid(page[i]) && !yield(t.nodes[page[i].node], page[i].shard()) {
				return
			}
		}
	}
}

// put records a shard, and reports whether it was known just so.
func (t *shardTable) put(n *node, s *wire.Shard) (same bool) {
	id := ids.Block(s.Block)
	news := entry{
		instance: ids.Instance(s.Instance), length: int32(min(s.Length, math.MaxInt32)), report: n.report,
		generation: uint16(min(s.Generation, math.MaxUint16)), node: n.number, block: uint8(id % pageBlocks),
		column: uint8(min(s.Column, math.MaxUint8)), state: uint8(min(uint32(s.State), math.MaxUint8)),
	}
	page, i, found := t.find(id, n.number)
	if found {
		same = !t.isVoid(page[i]) && page[i].shard() == news.shard()
		t.uncount(page[i])
		page[i] = news
	} else {
		if len(page) == cap(page) {
			page = refit(page)
		}
		t.pages[pageNumber(id/pageBlocks)] = slices.Insert(page, i, news)
	}
	n.shards++
	n.confirmed++
	return same
}

func (t *shardTable) remove(id ids.Block, n *node) {
	if page, i, found := t.find(id, n.number); found {
		t.uncount(page[i])
		t.shrink(pageNumber(id/pageBlocks), slices.Delete(page, i, i+1))
	}
}

func (t *shardTable) uncount(e entry) {
	if t.isVoid(e) {
		t.void--
		return
	}
	n := t.nodes[e.node]
	if n.shards--; e.report == n.report {
		n.confirmed--
	}
}

// refit copies a page, with a little room to grow. Append would leave up to half unused.
func refit(page []entry) []entry {
	return append(slices.Grow([]entry(nil), len(page)+len(page)/16+1), page...)
}

// shrink stores a page that has lost entries.
func (t *shardTable) shrink(number pageNumber, page []entry) {
	switch {
	case len(page) == 0:
		delete(t.pages, number)
	case cap(page) > len(page)+len(page)/4+1:
		t.pages[number] = refit(page)
	default:
		t.pages[number] = page
	}
}

func (t *shardTable) beginReport(n *node) { n.report, n.confirmed = n.report+1, 0 }

// finishReport forgets the shards that a whole report has left out.
func (t *shardTable) finishReport(n *node) {
	t.void += n.shards - n.confirmed
	n.shards, n.finished = n.confirmed, n.report
}

// tidy frees some void entries.
func (t *shardTable) tidy() {
	if t.void == 0 {
		t.untidy = nil
		return
	}
	if len(t.untidy) == 0 {
		t.untidy = t.pageNumbers()
	}
	next := t.untidy[:min(len(t.untidy), tidyPages)]
	t.untidy = t.untidy[len(next):]
	for _, number := range next {
		page := slices.DeleteFunc(t.pages[number], t.isVoid)
		t.void -= len(t.pages[number]) - len(page)
		t.shrink(number, page)
	}
}

func (t *shardTable) pageNumbers() []pageNumber { return slices.Collect(maps.Keys(t.pages)) }

// appendBlocks appends each block of a page that has a shard.
func (t *shardTable) appendBlocks(blocks []ids.Block, number pageNumber) []ids.Block {
	for _, e := range t.pages[number] {
		id := ids.Block(number)*pageBlocks + ids.Block(e.block)
		if !t.isVoid(e) && (len(blocks) == 0 || blocks[len(blocks)-1] != id) {
			blocks = append(blocks, id)
		}
	}
	return blocks
}
