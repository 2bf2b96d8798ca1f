package metrics

import (
	"context"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// Daemon is the source for the daemon that answers at self. What the daemon does
// not say in time is left out, never reported as zero.
func Daemon(self rpc.Caller) Source {
	return func(ctx context.Context, s Scrape) {
		status, err := wire.Status.Call(ctx, self, new(wire.Empty))
		if err != nil {
			return
		}
		if status.Role != config.RoleZKFC {
			s.Gauge("epoch", "The highest epoch that the node knows.", float64(status.Epoch))
		}
		if status.Role == config.RoleNameNode || status.Role == config.RoleJournalNode {
			s.Gauge("txid", "The last record that the node holds or has applied.", float64(status.Txid))
		}
		if status.Role == config.RoleNameNode {
			s.Flag("namenode_active", "Whether the NameNode is active.", status.State == wire.StateActive)
			s.Gauge("namenode_checkpoint_txid", "The last record in the NameNode's checkpoint.", float64(status.Checkpoint))
		}
		if status.Store != nil {
			addStore(s, status.Store)
		}
		if status.State != wire.StateActive {
			return
		}
		if report, err := wire.Report.Call(ctx, self, new(wire.Empty)); err == nil {
			addReport(s, report)
		}
		addActivity(ctx, s, self)
		if space, err := wire.GetSpace.Call(ctx, self, new(wire.Empty)); err == nil {
			s.Gauge("size_bytes", "How much the filesystem holds when full, in the default layout.", float64(space.Total))
			s.Gauge("free_bytes", "How much more can be written, in the default layout.", float64(space.Free))
		}
		addVolumes(ctx, s, self)
	}
}

func addStore(s Scrape, store *wire.StoreStatus) {
	s.Gauge("datanode_capacity_bytes", "The size of the working disks.", float64(store.Capacity))
	s.Gauge("datanode_used_bytes", "The size of the shards.", float64(store.Used))
	s.Gauge("datanode_free_bytes", "The room for more shards, less the reserve.", float64(store.Free))
	s.Gauge("datanode_failed_disks", "Disks that have failed.", float64(store.FailedDisks))
	s.Counter("datanode_read_bytes_total", "Shard bytes asked for.", store.ReadBytes)
	s.Counter("datanode_written_bytes_total", "Shard bytes received or rebuilt.", store.WrittenBytes)
	s.Counter("datanode_rebuilt_shards_total", "Shards made by repair or moved here.", store.RebuiltShards)
	s.Counter("datanode_damaged_shards_total", "Shards that failed their checksums.", store.DamagedShards)
}

func addReport(s Scrape, r *wire.ClusterReport) {
	s.Gauge("inodes", "Files, directories and other inodes.", float64(r.Inodes))
	s.Gauge("orphans", "Inodes that have no name and have yet to be freed.", float64(r.Orphans))
	s.Gauge("sessions", "Registered clients.", float64(r.Sessions))
	s.Gauge("blocks", "Blocks.", float64(r.Blocks))
	s.Gauge("degraded_blocks", "Blocks that can be read, but survive fewer losses than their layout asks.", float64(r.DegradedBlocks))
	s.Gauge("missing_blocks", "Blocks that cannot be read now.", float64(r.MissingBlocks))
	s.Flag("blocks_endangered", "Whether some degraded block survives no further loss.", r.DegradedBlocks > 0 && r.LeastTolerance == 0)
	s.Gauge("pending_orders", "Repairs, seals and deletions that DataNodes have yet to do.", float64(r.Orders))
	s.Flag("safe_mode", "Whether safe mode is on.", r.SafeMode != "")
	s.Flag("writable", "Whether a write is taken now.", r.WriteRefusal == "")
	s.Flag("full", "Whether writes fail for lack of space.", r.Full)
	s.Flag("namespace_mismatched", "Whether the namespace is blank or older than the DataNodes' blocks, and no restored one.", r.Doubt != nil && !r.Doubt.Restored)
	s.Gauge("unknown_bytes", "Shard bytes that leaving safe mode would delete.", float64(r.Doubt.GetBytes()))
	s.Gauge("holds", "Holds in force.", float64(len(r.Holds)))
	s.Gauge("held_bytes", "Shard bytes that only holds keep.", float64(overview.NewStorage(r).HeldBytes()))
	s.Flag("writes_narrowed", "Whether writes get a narrower layout than the default.", r.WriteLayout != nil && r.WriteLayout.Value() != r.DefaultPolicy.Value())
	s.Gauge("namenodes_left_behind", "NameNodes that the journal was trimmed past.", float64(len(r.LeftBehind)))
	s.Counter("namenode_calls_total", "Calls taken in the present epoch.", r.Calls)
	for method, count := range r.CallsByMethod {
		s.With("method", method).Counter("namenode_method_calls_total", "Calls taken in the present epoch, by method.", count)
	}
	s.Counter("namenode_records_total", "Journal records written in the present epoch.", r.Records)
	s.Gauge("callbacks", "Callbacks that clients hold, or have dropped unasked.", float64(r.Callbacks))
	s.Gauge("feature_level", "The cluster's feature level.", float64(max(r.FeatureLevel, 1)))
	states := map[string]float64{wire.DataNodeLive: 0, wire.DataNodeSilent: 0, wire.DataNodeDead: 0}
	var troubled float64
	for _, d := range r.Datanodes {
		if !d.Drained {
			states[d.State]++
		}
		if d.Trouble != "" {
			troubled++
		}
	}
	s.Gauge("datanodes_not_serving", "DataNodes that run but cannot serve their shards.", troubled)
	for state, count := range states {
		s.With("state", state).Gauge("datanodes", "DataNodes, less those that are decommissioned.", count)
	}
	var failedOver float64
	for _, term := range overview.Terms(r) {
		if term.From != "" {
			failedOver = max(failedOver, float64(term.Began.Unix()))
		}
	}
	s.Gauge("last_failover_timestamp_seconds", "When one NameNode last took over from another; 0 if none has.", failedOver)
}
