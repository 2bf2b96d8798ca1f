package vfs

import (
	"sync/atomic"

	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The extents remembered for one file and for all.
const (
	maxFileExtents = 64 << 10
	maxExtents     = 256 << 10
)

// committed is what the client knows of a file as the NameNode has it. The file's mutex guards it.
type committed struct {
	attr *wire.Attr
	// extents are those at attr's content version.
	extents extents.Map
	// outdated are those that a kernel's pages may still be from: see mapped.go.
	outdated extents.Map
	// foreign is the last content version that was not this client's doing.
	foreign uint64
	// counted is the file's share of allExtents.
	counted    int
	allExtents *atomic.Int64
}

// merge keeps the newer attributes.
func (c *committed) merge(attr *wire.Attr) {
	if attr.Version >= c.attr.GetVersion() {
		c.attr = attr
	}
}

func (c *committed) forgetExtents() {
	c.extents = extents.Map{}
	c.allExtents.Add(int64(c.outdated.Weight() - c.counted))
	c.counted = c.outdated.Weight()
}

// countExtents keeps the extents within their bounds.
func (c *committed) countExtents() {
	n := c.extents.Weight() + c.outdated.Weight()
	total := c.allExtents.Add(int64(n - c.counted))
	if c.counted = n; n > maxFileExtents || total > maxExtents {
		c.outdated = extents.Map{}
		c.forgetExtents()
	}
}
