package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// defaultStripe is a stripe of RS-3-2, and defaultCell a third of it.
const (
	defaultCell   = 64 << 10
	defaultStripe = 3 * defaultCell
)

// boundarySizes lie on both sides of every size at which a file is stored differently.
var boundarySizes = []int64{
	0, 1, wire.InlineLimit, wire.InlineLimit + 1, defaultCell - 1, defaultCell, defaultCell + 1,
	defaultStripe - 1, defaultStripe, defaultStripe + 1, 8*defaultStripe - 1, 8 * defaultStripe, 8*defaultStripe + 1,
}

// collection is files of known content, for the stories about storage.
type collection struct {
	t     *rig.T
	c     *rig.Cluster
	files map[string]collected
}

type collected struct {
	pattern rig.Pattern
	size    int64
}

func newCollection(t *rig.T, c *rig.Cluster) *collection {
	return &collection{t, c, map[string]collected{}}
}

func (l *collection) write(name string, size int64) {
	f := collected{rig.Pattern(l.t.Seed<<20 + uint64(len(l.files))), size}
	l.t.Must(f.pattern.WriteFile(l.c.Mount.Path(name), size))
	l.files[name] = f
}

// writeBoundaries writes a file of each of boundarySizes.
func (l *collection) writeBoundaries(prefix string) {
	for _, size := range boundarySizes {
		l.write(fmt.Sprint(prefix, size), size)
	}
}

// writeApart gives each file blocks of its own, sealed by a new session.
func (l *collection) writeApart(prefix string, files int, size int64) {
	for i := range files {
		l.write(fmt.Sprint(prefix, i), size)
		l.seal()
	}
}

func (l *collection) seal() {
	l.c.Mount.Stop()
	l.c.Mount.Start()
}

func (l *collection) remove(name string) {
	l.t.Must(os.Remove(l.c.Mount.Path(name)))
	l.files[name] = collected{size: -1}
}

// verify reads every file through a new mount, which has nothing cached.
func (l *collection) verify() {
	mount := l.c.AddMount()
	defer mount.Stop()
	l.verifyThrough(mount)
}

func (l *collection) verifyThrough(mount *rig.Node) {
	var failures error
	for name, f := range l.files {
		if f.size >= 0 {
			failures = errors.Join(failures, f.pattern.VerifyFile(mount.Path(name), f.size))
		}
	}
	l.t.Check("right-bytes", failures)
}

// fsckView is what `steadfs fsck --json -racks` prints.
type fsckView struct {
	Status         string
	Files, Blocks  int
	CodedBlocks    int      `json:"erasure_coded_blocks"`
	DegradedBlocks int      `json:"degraded_blocks"`
	BadShards      int      `json:"bad_shards"`
	CorruptFiles   []string `json:"corrupt_files"`
	OpenFiles      []string `json:"open_files"`
	Listing        []struct {
		Path   string
		Blocks []blockView
	}
}

type blockView struct {
	ID        uint64
	Layout    string
	Tolerance int
	Shards    []struct {
		Column     int
		Node, Rack string
		Usable     bool
	}
}

func viewFsck(c *rig.Cluster, args ...string) (view fsckView) {
	c.Steadfs(append([]string{"fsck", "--json", "-racks"}, args...)...).JSON(&view)
	return view
}

// blocksBelow returns the blocks of the files at or below a path.
func blocksBelow(c *rig.Cluster, path string) map[uint64]blockView {
	blocks := map[uint64]blockView{}
	for _, f := range viewFsck(c, path).Listing {
		for _, b := range f.Blocks {
			blocks[b.ID] = b
		}
	}
	return blocks
}

// awaitLayout waits until all the data at or below a path has a layout.
func awaitLayout(t *rig.T, c *rig.Cluster, path, layout string) {
	t.Check("layout", t.Eventually(rig.Patience, func() error {
		blocks := blocksBelow(c, path)
		for _, b := range blocks {
			if b.Layout != layout {
				return fmt.Errorf("%s has block %d in %s, not %s", path, b.ID, b.Layout, layout)
			}
		}
		if len(blocks) == 0 {
			return fmt.Errorf("%s has no blocks", path)
		}
		return nil
	}))
}

// shardsOn lists a DataNode's shard files whose names match a pattern.
func shardsOn(n *rig.Node, pattern string) []string {
	paths, _ := filepath.Glob(n.Path("shards", pattern)) // the patterns are well formed
	return paths
}

// awaitRest waits until every shard is sealed and no order is outstanding.
func awaitRest(t *rig.T, c *rig.Cluster) {
	t.Must(t.Eventually(rig.Patience, func() error {
		for _, n := range c.DataNodes() {
			if open := shardsOn(n, "*.open"); n.Running() && len(open) > 0 {
				return fmt.Errorf("%s is still open", open[0])
			}
		}
		if orders := c.Report().Orders; orders > 0 {
			return fmt.Errorf("%d orders are outstanding", orders)
		}
		return nil
	}))
}

func reportOn(c *rig.Cluster, n *rig.Node) *wire.DataNodeReport {
	for _, r := range c.Report().Datanodes {
		if r.Name == n.Name {
			return r
		}
	}
	return nil
}

func awaitDataNodes(t *rig.T, c *rig.Cluster, state string, nodes ...*rig.Node) {
	for _, n := range nodes {
		t.Await(n.Name+" to be "+state, func() bool { return reportOn(c, n).GetState() == state })
	}
}

// awaitRepair waits until nodes count as dead and all that they held is rebuilt.
func awaitRepair(t *rig.T, c *rig.Cluster, lost ...*rig.Node) {
	awaitDataNodes(t, c, wire.DataNodeDead, lost...)
	awaitRest(t, c)
	t.Check("redundancy", t.Eventually(rig.Patience, c.Redundant))
}

// expectOutput checks a command's exit code, and that it printed each of texts.
func expectOutput(t *rig.T, out rig.Output, code int, texts ...string) {
	t.Expect("commands", out.Code == code, "exit code %d, not %d: %s%s", out.Code, code, out.Stdout, out.Stderr)
	for _, text := range texts {
		t.Expect("commands", strings.Contains(out.Stdout+out.Stderr, text), "%q is not in: %s%s", text, out.Stdout, out.Stderr)
	}
}

// keepBlocks turns the compactor off, so that only repair can mend a block.
func keepBlocks(cfg *config.Config) { cfg.Storage.CompactEvery.Duration = time.Hour }
