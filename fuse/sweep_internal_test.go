package fuse

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
)

func TestASweepListsOnlyWhatItsRemovalsRepay(t *testing.T) {
	const removals = 1000
	for name, c := range map[string]struct {
		entries int
		change  func(r *request, i int)
		fresh   bool
		want    int
	}{
		"a long run":                  {entries: 872, want: removals * earnedEntries / 1000},
		"names that the kernel has":   {entries: 872, fresh: true},
		"a small directory":           {entries: errandEntries - 1},
		"a huge directory":            {entries: maxSwept + 1},
		"one file of each directory":  {entries: 872, change: func(r *request, i int) { r.inode += vfs.Inode(i) }},
		"a process for each":          {entries: 872, change: func(r *request, i int) { r.pid += uint32(i) }},
		"callers that cannot be seen": {entries: 872, change: func(r *request, _ int) { r.pid = 0 }},
		"long pauses":                 {entries: 872, change: func(r *request, i int) { r.began = r.began.Add(2 * sweepPause * time.Duration(i)) }},
	} {
		var s sweep
		listings := 0
		for i := range removals + 1 {
			r := &request{pid: 7, inode: 9, began: time.Unix(1, 0)}
			if c.change != nil {
				c.change(r, i)
			}
			if s.takeDue(&request{pid: 8, inode: r.inode, began: r.began}) {
				t.Errorf("%s: another thread, which may have the lock, waits for the listing", name)
			}
			if s.takeDue(r) {
				listings++
			}
			if !c.fresh {
				s.lookedUp(r, "name")
			}
			s.earn(r, "name", func(vfs.Inode) int { return c.entries })
		}
		if listings != c.want {
			t.Errorf("%s: %d listings, want %d", name, listings, c.want)
		}
	}
}
