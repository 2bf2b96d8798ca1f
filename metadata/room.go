package metadata

import (
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	reserveFile = "reserve"
	// The reserve is a share of the disk, up to what flushing every memtable could need.
	reserveShare = 40
	maxReserve   = 128 << 20
	// minFree is the free space below which the disk counts as full. The reserve
	// never grows into it, which leaves daemons on the same disk room to work.
	minFree = 8 << 20
	// peerNotices is how long a NameNode on the same disk may take to find it full.
	peerNotices = probeEvery + pace.Beat
	// peersHeard is how long it may take to hear of a NameNode that has just come back, or found room.
	peersHeard = 1500 * time.Millisecond
)

// room is the space that the NameNode keeps for itself. On a full disk it lives on
// that, so that reads and removals go on.
type room struct {
	ballast *disk.Ballast
	size    int64
	// fullSince is nil unless the disk is full.
	fullSince atomic.Pointer[time.Time]
}

func (r *room) init(fs disk.FS, dir string) error {
	total, _, err := fs.Space(dir)
	if err != nil {
		return err
	}
	r.size = min(total/reserveShare, maxReserve)
	r.ballast, err = disk.NewBallast(fs, filepath.Join(dir, reserveFile), r.size)
	return err
}

func (r *room) isFull() bool { return r.fullSince.Load() != nil }

// measureRoom tops up the reserve, and notes whether the disk is full. refused means
// that a write has just found it so.
func (n *namenode) measureRoom(refused bool) error {
	if err := n.room.ballast.Fill(minFree); err != nil {
		return err
	}
	_, free, err := n.env.Disk.Space(n.self.Dir)
	switch {
	case err != nil:
		return err
	case refused || free < minFree || n.room.ballast.Missing() > 0:
		if n.room.fullSince.CompareAndSwap(nil, new(time.Now())) {
			n.env.Log.Warn("the disk is full", "dir", n.self.Dir)
		}
	case n.room.fullSince.Swap(nil) != nil:
		n.env.Log.Info("the disk has room again", "dir", n.self.Dir)
	}
	return nil
}

// refuseGrowth fails when only removals may go on. While a NameNode with room may
// still take over, half of the reserve goes on sparing clients that error.
func (n *namenode) refuseGrowth() error {
	since := n.room.fullSince.Load()
	if since == nil || n.room.ballast.Missing() < n.room.size/2 && len(n.peers()) > 0 && mayHaveRoom(*since, n.anyPeer) {
		return nil
	}
	return errs.NoSpace.Errorf("the disk of NameNode %s is full, so files can only be read and removed", n.self.Name)
}

// mayHaveRoom reports whether a peer may have room, for a NameNode that has been full since a time.
func mayHaveRoom(since time.Time, anyPeer func(func(*answer) bool) bool) bool {
	// An earlier answer may be from before the other found room.
	unheard := time.Since(since) < peersHeard && !anyPeer(func(a *answer) bool { return a.latest && a.asked.After(since) })
	return unheard || anyPeer(func(a *answer) bool { return !a.Full && !a.Damaged })
}

// describeRoom says that the disk is full, or nil. It also says whether the NameNode
// may be elected all the same, which it may unless another has room.
func (n *namenode) describeRoom() (fit bool, problem error) {
	since := n.room.fullSince.Load()
	if since == nil {
		return true, nil
	}
	const cure = "remove files from the cluster, or free space on that disk outside the cluster's own directories"
	if n.anyPeer(func(a *answer) bool {
		return a.latest && a.asked.Sub(*since) > peerNotices && a.Ready && !a.Full && !a.Damaged
	}) {
		return false, fmt.Errorf("the disk under %s is full: %s", n.self.Dir, cure)
	}
	return true, fmt.Errorf("the disk under %s is full, so files can only be read and removed: %s", n.self.Dir, cure)
}
