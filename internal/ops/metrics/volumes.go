package metrics

import (
	"context"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// addVolumes labels each volume with its path. A limit that is not set is left out.
func addVolumes(ctx context.Context, all Scrape, active rpc.Caller) {
	volumes, _ := overview.Volumes(ctx, active)
	seen := map[string]bool{}
	for _, v := range volumes {
		// A rename between two pages can give two one path, which would fail the whole scrape.
		path := overview.Printable(string(v.Path))
		if seen[path] {
			continue
		}
		seen[path] = true
		s, usage := all.With("volume", path), v.Usage
		s.Gauge("volume_bytes", "The bytes of a volume's files, as its quota counts them.", float64(usage.GetBytes()))
		s.Gauge("volume_inodes", "A volume's inodes.", float64(usage.GetInodes()))
		s.Gauge("volume_snapshots", "A volume's named snapshots.", float64(v.Snapshots))
		s.Gauge("volume_snapshot_bytes", "Bytes that no file has any more, and a named snapshot keeps.", float64(v.SnapshotBytes))
		s.Gauge("volume_undo_bytes", "Bytes that only undo keeps.", float64(v.UndoBytes))
		if usage.GetQuota() > 0 {
			s.Gauge("volume_quota_bytes", "A volume's quota.", float64(usage.Quota))
		}
		if usage.GetInodeLimit() > 0 {
			s.Gauge("volume_inode_limit", "The most inodes that a volume may have.", float64(usage.InodeLimit))
		}
	}
}
