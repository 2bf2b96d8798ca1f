package fsck

import (
	"context"
	"strings"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Peril is what deleting corrupt files would destroy that might still be recovered.
type Peril struct {
	Files int
	Bytes int64
	// Away lists the DataNodes that are down or have a failed disk. The files may be
	// whole once those return.
	Away []string
	// Unsaved means that the readable parts of some of the files would go with them.
	Unsaved bool
}

// Exists reports whether anything recoverable is at stake.
func (p Peril) Exists() bool { return p.Files > 0 && (len(p.Away) > 0 || p.Unsaved) }

// Salvaged reports whether a file is itself the result of a Salvage.
func (f *File) Salvaged() bool { return strings.HasPrefix(f.Path, LostAndFound+"/") }

// PerilOfDeleting weighs the deletion of files, each after a Salvage if salvaging.
func (c *Checker) PerilOfDeleting(ctx context.Context, files []*File, salvaging bool) (p Peril, err error) {
	for _, f := range files {
		if beyondHope(f) == nil {
			p.Files++
			p.Bytes += f.Attr.Allocated
			p.Unsaved = p.Unsaved || !salvaging || f.Salvaged()
		}
	}
	cluster, err := wire.Report.Call(ctx, c.nameNodes, new(wire.Empty))
	for _, n := range cluster.GetDatanodes() {
		if !n.Drained && (n.State != wire.DataNodeLive || n.FailedDisks > 0 || n.Unwritable) {
			p.Away = append(p.Away, n.Name)
		}
	}
	return p, err
}
