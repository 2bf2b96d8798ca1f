package main

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/wire"
)

// storageStatus is the part of status that only the active NameNode knows.
type storageStatus struct {
	Inodes         uint64 `json:"inodes"`
	Blocks         uint64 `json:"blocks"`
	DegradedBlocks uint64 `json:"degraded_blocks"`
	MissingBlocks  uint64 `json:"missing_blocks"`
	UsedBytes      int64  `json:"used_bytes"`
	FreeBytes      int64  `json:"free_bytes"`
	Layout         string `json:"layout"`
	// WriteLayout is empty while writes must wait.
	WriteLayout string   `json:"write_layout"`
	SafeMode    string   `json:"safe_mode,omitempty"`
	LeftBehind  []string `json:"left_behind,omitempty"`
}

func newStorageStatus(r *wire.ClusterReport) *storageStatus {
	s := &storageStatus{
		Inodes: r.Inodes, Blocks: r.Blocks, DegradedBlocks: r.DegradedBlocks, MissingBlocks: r.MissingBlocks,
		Layout: r.DefaultPolicy.Value().String(), SafeMode: r.SafeMode, LeftBehind: r.LeftBehind,
	}
	if r.WriteLayout != nil {
		s.WriteLayout = r.WriteLayout.Value().String()
	}
	for _, n := range r.Datanodes {
		s.UsedBytes += n.Used
		s.FreeBytes += n.Free
	}
	return s
}

func (s *storageStatus) String() string {
	return fmt.Sprintf("%d inodes and %d blocks, in layout %s; the DataNodes hold %s",
		s.Inodes, s.Blocks, s.Layout, humanize.IBytes(uint64(s.UsedBytes)))
}

func (s *storageStatus) warnings() (all []string) {
	warn := func(applies bool, format string, args ...any) {
		if applies {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	warn(s.SafeMode != "", "safe mode is on: %s", s.SafeMode)
	warn(s.MissingBlocks > 0, "%d blocks cannot be read: bring back the DataNodes that are down; 'steadfs fsck' names the files", s.MissingBlocks)
	warn(s.DegradedBlocks > 0, "%d blocks are degraded: they heal as far as the live DataNodes allow", s.DegradedBlocks)
	warn(s.WriteLayout == "", "too few DataNodes can take writes: start more, or free space on them")
	warn(s.WriteLayout != "" && s.WriteLayout != s.Layout, "writes are degraded from %s to %s, as too few DataNodes can take them", s.Layout, s.WriteLayout)
	for _, name := range s.LeftBehind {
		warn(true, "%s was left behind by the journal: it fetches a checkpoint when it runs", name)
	}
	return all
}
