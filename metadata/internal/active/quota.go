package active

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// reservationLasts covers the client's trust in one, and its commit timer after that.
	reservationLasts = wire.ReservedFor + 2*time.Second
	// quotaPatience is how long a call that is over a quota waits for room that is about to return.
	quotaPatience = reservationLasts + time.Second
	quotaPoll     = 50 * time.Millisecond
	// A reservation runs ahead by as much as the file has, within these bounds and a 32nd of the room.
	minAhead, maxAhead = 128 << 10, 16 << 20
	// maxReservations bounds those remembered in one volume. Commits keep the quota without them.
	maxReservations = 1024
)

// reservations has the sizes that leased files may grow to, so that writers on different mounts
// do not buffer bytes for the same room. Its mutex is held across reads of a view, and no other lock.
type reservations struct {
	mu      sync.Mutex
	volumes map[ids.Volume]map[ids.Inode]reservation
}

type reservation struct {
	bytes int64
	until time.Time
}

// reserve waits a little for room that others have reserved and may not use, or that is being freed.
func (v *volumes) reserve(ctx context.Context, r *wire.ReserveRequest) (*wire.Reserved, error) {
	for until := time.Now().Add(quotaPatience); ; {
		var soon bool
		reply, err := pipeline.Read(ctx, v.pipeline, func(view state.View) (reply *wire.Reserved, err error) {
			reply, soon, err = v.reservations.take(view, ids.Inode(r.Inode), r.Bytes)
			return reply, err
		})
		if !soon || time.Now().After(until) {
			return reply, err
		}
		if !v.pipeline.Sleep(ctx, quotaPoll, nil) {
			return nil, errCutShort
		}
	}
}

func roomIn(u *wire.Usage, promised int64) int64 {
	if u.Quota == 0 {
		return math.MaxInt64
	}
	return max(u.Quota-u.Bytes-promised, 0)
}

// take also reports whether a refusal may not last.
func (rs *reservations) take(v state.View, inode ids.Inode, bytes int64) (_ *wire.Reserved, soon bool, _ error) {
	n, err := v.Inode(uint64(inode))
	if err != nil {
		return nil, false, err
	}
	share, now := n.Share(), time.Now()
	vol := v.Volume(share.Volume)
	if !vol.Limited() {
		return &wire.Reserved{Bytes: wire.MaxFileSize}, false, nil
	}
	user, growth := v.UserUsage(share.Volume, share.UID), max(bytes, 0)-share.Bytes
	rs.mu.Lock()
	defer rs.mu.Unlock()
	all, owners := rs.promisedLocked(v, inode, share, now)
	room := min(roomIn(vol.Usage, all), roomIn(user, owners))
	if growth > room {
		soon = growth <= min(roomIn(vol.Usage, 0), roomIn(user, 0)) || v.Freeing(vol, now.Unix())
		return nil, soon, errs.Quota.Errorf("the quota has room for %d more bytes: remove files, or raise it with 'steadfs volume set'", room)
	}
	granted := max(bytes, share.Bytes)
	granted += min(max(granted, minAhead), maxAhead, (room-max(growth, 0))/32, wire.MaxFileSize-granted)
	if rs.volumes == nil {
		rs.volumes = map[ids.Volume]map[ids.Inode]reservation{}
	}
	if rs.volumes[share.Volume] == nil {
		rs.volumes[share.Volume] = map[ids.Inode]reservation{}
	}
	if files := rs.volumes[share.Volume]; len(files) < maxReservations {
		files[inode] = reservation{granted, now.Add(reservationLasts)}
	}
	return &wire.Reserved{Bytes: granted}, false, nil
}

// promisedLocked adds up what other files in a share's volume may still grow by, and those of its owner.
func (rs *reservations) promisedLocked(v state.View, except ids.Inode, like state.Share, now time.Time) (all, owners int64) {
	files := rs.volumes[like.Volume]
	for inode, r := range files {
		n, err := v.Inode(uint64(inode))
		if err != nil || now.After(r.until) || !v.Lease(inode).Held() {
			delete(files, inode)
		} else if share := n.Share(); inode != except {
			left := min(max(r.bytes-share.Bytes, 0), math.MaxInt64/(2*maxReservations))
			if all += left; share.UID == like.UID {
				owners += left
			}
		}
	}
	return all, owners
}
