package delta

import (
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxStaged bounds the bytes of one file that wait in the NameNode for a block.
	maxStaged = 1 << 20
	maxNews   = 16
)

// news is what has changed in a delta since it was last staged.
type news struct {
	spans []ranges.Span
	bytes int64
	// large means that it is more than a few small writes.
	large bool
}

func (n *news) add(s ranges.Span) {
	n.bytes += s.Len()
	if n.large = n.large || n.bytes > wire.MaxInline || len(n.spans) == maxNews; !n.large {
		n.spans = append(n.spans, s)
	}
}

func (n *news) none() bool { return !n.large && n.bytes == 0 }

// Small reports whether the delta can be staged.
func (d *Delta) Small() bool { return !d.news.large && d.held <= maxStaged }

// Staged reports whether the NameNode has been given all that the delta changes.
func (d *Delta) Staged() bool { return d.staged && d.news.none() }

// Stage copies the news of a small delta to ahead, an empty delta that commits
// them inline and lies under d. d keeps them, to write them to blocks later.
func (d *Delta) Stage(ahead *Delta) {
	for _, s := range d.news.spans {
		for r := range d.pieces.Within(s) {
			ahead.Write(r.From, r.Value.bytes)
		}
	}
	ahead.inline, d.staged, d.news = true, true, news{}
}
