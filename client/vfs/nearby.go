package vfs

import (
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxNeighbourhoods bounds what is kept, at 16 MiB.
	maxNeighbourhoods = 32
	// readThrough is how many of a neighbourhood's files are fetched singly before the rest are.
	readThrough = 2
)

// nearby keeps the small files that were made beside those being read. Each is good for
// one content version, so nothing need recall it. Its mutex is a leaf.
type nearby struct {
	mu sync.Mutex
	// recent is in the order of first use.
	recent []*neighbourhood
}

type neighbourhood struct {
	number  Inode
	fetches int
	files   []*wire.SmallFile
}

func (n *nearby) ofLocked(inode Inode) *neighbourhood {
	number := inode / wire.Neighbourhood
	i := slices.IndexFunc(n.recent, func(h *neighbourhood) bool { return h.number == number })
	if i < 0 {
		if len(n.recent) == maxNeighbourhoods {
			n.recent = slices.Delete(n.recent, 0, 1)
		}
		i, n.recent = len(n.recent), append(n.recent, &neighbourhood{number: number})
	}
	return n.recent[i]
}

// find returns a small file's bytes, or else whether to fetch its neighbours with them.
func (n *nearby) find(attr *wire.Attr) (bytes []byte, fetchAll bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.ofLocked(Inode(attr.Inode))
	for _, f := range h.files {
		if f.Inode == attr.Inode && f.ContentVersion == attr.ContentVersion {
			return f.Bytes, false
		}
	}
	h.fetches++
	return nil, h.fetches == readThrough+1
}

func (n *nearby) keep(inode Inode, files []*wire.SmallFile) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ofLocked(inode).files = files
}

// learnNearbyLocked gives a small file its extents if they are at hand, and otherwise
// reports whether to fetch its neighbours' too.
func (f *file) learnNearbyLocked() (fetchAll bool) {
	if f.attr.Size == 0 || f.attr.Size > wire.InlineLimit || f.extents.Weight() > 0 {
		return false
	}
	bytes, fetchAll := f.client.nearby.find(f.attr)
	if bytes != nil {
		whole := &wire.Extent{Length: int64(len(bytes)), Inline: bytes}
		_ = f.extents.Learn(0, &wire.ExtentsReply{Attr: f.attr, Extents: []*wire.Extent{whole}, Until: f.attr.Size}) // it is sound as made
		f.countExtents()
	}
	return fetchAll
}
