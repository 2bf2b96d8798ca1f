package overview

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/steadfs/steadfs/internal/wire"
)

// Storage is what only the active NameNode knows.
type Storage struct {
	Inodes         uint64 `json:"inodes"`
	Blocks         uint64 `json:"blocks"`
	DegradedBlocks uint64 `json:"degraded_blocks"`
	MissingBlocks  uint64 `json:"missing_blocks"`
	// HealedBlocks have been made whole since the last time that all were.
	HealedBlocks uint64 `json:"healed_blocks"`
	UsedBytes    int64  `json:"used_bytes"`
	FreeBytes    int64  `json:"free_bytes"`
	Layout       string `json:"layout"`
	// WriteLayout is empty while writes must wait.
	WriteLayout string   `json:"write_layout"`
	SafeMode    string   `json:"safe_mode,omitempty"`
	LeftBehind  []string `json:"left_behind,omitempty"`
}

// NewStorage sums up a report.
func NewStorage(r *wire.ClusterReport) *Storage {
	s := &Storage{
		Inodes: r.Inodes, Blocks: r.Blocks, DegradedBlocks: r.DegradedBlocks, MissingBlocks: r.MissingBlocks,
		Layout: r.DefaultPolicy.Value().String(), SafeMode: r.SafeMode, LeftBehind: r.LeftBehind,
	}
	s.HealedBlocks = max(r.PeakWeakBlocks, s.WeakBlocks()) - s.WeakBlocks()
	if r.WriteLayout != nil {
		s.WriteLayout = r.WriteLayout.Value().String()
	}
	for _, n := range r.Datanodes {
		s.UsedBytes += n.Used
		s.FreeBytes += n.Free
	}
	return s
}

// WeakBlocks is how many blocks have yet to heal.
func (s *Storage) WeakBlocks() uint64 { return s.DegradedBlocks + s.MissingBlocks }

func (s *Storage) String() string {
	return fmt.Sprintf("%s and %s, in layout %s; the DataNodes hold %s",
		Count(s.Inodes, "inode"), Count(s.Blocks, "block"), s.Layout, humanize.IBytes(uint64(s.UsedBytes)))
}

// Warnings lists what needs attention.
func (s *Storage) Warnings() (all []string) {
	warn := func(applies bool, format string, args ...any) {
		if applies {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	warn(s.SafeMode != "", "safe mode is on: %s", s.SafeMode)
	warn(s.MissingBlocks > 0, "%s cannot be read: bring back the DataNodes that are down; 'steadfs fsck' names the files", Count(s.MissingBlocks, "block"))
	warn(s.DegradedBlocks > 0, "%s degraded, %d healed so far: repair goes as far as the live DataNodes allow", countAre(s.DegradedBlocks, "block"), s.HealedBlocks)
	warn(s.WriteLayout == "", "too few DataNodes can take writes: start more, or free space on them")
	warn(s.WriteLayout != "" && s.WriteLayout != s.Layout, "writes are degraded from %s to %s, as too few DataNodes can take them", s.Layout, s.WriteLayout)
	for _, name := range s.LeftBehind {
		warn(true, "%s was left behind by the journal: it fetches a checkpoint when it runs", name)
	}
	return all
}

// Count writes a number and its noun, as in "1,024 blocks".
func Count[N int | uint64](n N, noun string) string { return english.Plural(int(n), noun, "") }

func countAre(n uint64, noun string) string { return english.Plural(int(n), noun+" is", noun+"s are") }
