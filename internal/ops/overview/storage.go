package overview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/steadfs/steadfs/internal/cluster/wire"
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
	// WriteRefusal is why writes fail or wait now; Full means that it is for lack of space.
	WriteRefusal string `json:"write_refusal,omitempty"`
	Full         bool   `json:"full"`
	Holds        []Hold `json:"holds"`
	// Doubt is present while safe mode protects data that the namespace may not know.
	Doubt *Doubt `json:"doubt,omitempty"`

	// allHeard means that every DataNode serves, with all its disks.
	allHeard bool
}

// Doubt is what leaving safe mode would delete.
type Doubt struct {
	// Restored means that the namespace came from a backup, and is not blank or an old copy.
	Restored bool   `json:"restored"`
	Shards   uint64 `json:"unknown_shards"`
	Bytes    int64  `json:"unknown_bytes"`
	// Unheard names the DataNodes that may hold more.
	Unheard []string `json:"unheard,omitempty"`
}

// MakeRoom is the cure for a lack of space on DataNodes.
const MakeRoom = "add a disk or a DataNode, or delete files through a mount, never from a node's directory"

// NewStorage sums up a report.
func NewStorage(r *wire.ClusterReport) *Storage {
	s := &Storage{
		Inodes: r.Inodes, Blocks: r.Blocks, DegradedBlocks: r.DegradedBlocks, MissingBlocks: r.MissingBlocks,
		Layout: r.DefaultPolicy.Value().String(), SafeMode: r.SafeMode, LeftBehind: r.LeftBehind,
		WriteRefusal: r.WriteRefusal, Full: r.Full, Holds: holds(r),
	}
	s.allHeard = !slices.ContainsFunc(r.Datanodes, func(d *wire.DataNodeReport) bool {
		return !d.Drained && (d.State != wire.DataNodeLive || d.FailedDisks > 0)
	})
	if d := r.Doubt; d != nil {
		s.Doubt = &Doubt{d.Restored, d.Shards, d.Bytes, d.Unheard}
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
		Count(s.Inodes, "inode"), Count(s.Blocks, "block"), s.Layout, size(s.UsedBytes))
}

// Warnings lists what needs attention.
func (s *Storage) Warnings() (all []string) {
	warn := func(applies bool, format string, args ...any) {
		if applies {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	if s.Doubt != nil {
		all = append(all, s.Doubt.advice())
	}
	warn(s.SafeMode != "" && s.Doubt == nil, "safe mode is on: %s", strings.TrimPrefix(s.SafeMode, "on "))
	warn(s.MissingBlocks > 0, "%s cannot be read: %s; 'steadfs fsck' names the files", Count(s.MissingBlocks, "block"), s.missingAdvice())
	warn(s.DegradedBlocks > 0, "%s degraded, %d healed so far: repair goes as far as the live DataNodes allow", countAre(s.DegradedBlocks, "block"), s.HealedBlocks)
	warn(s.Full, "writes fail: %s", s.WriteRefusal)
	warn(s.Full && len(s.Holds) > 0, "%s", s.HoldsAdvice())
	warn(!s.Full && s.WriteLayout == "", "too few DataNodes can take writes: bring back those that are down or unwell, or add more")
	warn(s.WriteLayout != "" && s.WriteLayout != s.Layout, "writes are degraded from %s to %s, as too few DataNodes can take them", s.Layout, s.WriteLayout)
	for _, name := range s.LeftBehind {
		warn(true, "%s was left behind by the journal: it fetches a checkpoint when it runs", name)
	}
	return all
}

// missingAdvice never suggests giving blocks up, as they may yet be found.
func (s *Storage) missingAdvice() string {
	switch {
	case !s.allHeard:
		return "bring back the DataNodes and disks that are down or unwell, and wipe none of them"
	case s.Doubt != nil:
		return "every DataNode has reported, so this namespace is older than what they keep: restore a newer backup if there is one"
	}
	return "every DataNode has reported, so the shards are damaged or on disks that were taken out: put back any such disk, and wipe none"
}

func (d *Doubt) advice() string {
	unknown := fmt.Sprintf("%s (%s)", Count(d.Shards, "shard"), size(d.Bytes))
	if len(d.Unheard) > 0 {
		unknown += ", and perhaps more on " + strings.Join(d.Unheard, ", ")
	}
	switch {
	case !d.Restored:
		return "the namespace does not know " + unknown + ": stop the cluster, then put back the NameNodes' and JournalNodes' directories, " +
			"or load a backup with 'steadfs admin restore'; leaving safe mode would delete that data for good"
	case d.Shards == 0 && len(d.Unheard) == 0:
		return "safe mode is on after a restore: check the files with 'steadfs fsck'; no shard is newer than the backup, so 'steadfs admin safemode leave' deletes nothing"
	}
	return "safe mode is on after a restore: check the files with 'steadfs fsck', and restore newer metadata if there is any; " +
		"leaving safe mode deletes for good what the backup does not know: " + unknown
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Count writes a number and its noun, as in "1,024 blocks".
func Count[N int | uint64](n N, noun string) string { return english.Plural(int(n), noun, "") }

func countAre(n uint64, noun string) string { return english.Plural(int(n), noun+" is", noun+"s are") }
