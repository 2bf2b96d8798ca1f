package overview

import (
	"cmp"
	"context"
	"slices"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Volumes lists them all: the nearest to a limit first, and then the largest.
func Volumes(ctx context.Context, active rpc.Caller) (all []*wire.VolumeInfo, err error) {
	for request := new(wire.VolumesRequest); ; {
		page, err := wire.ListVolumes.Call(ctx, active, request)
		if err != nil {
			return nil, err
		}
		if all, request.From = append(all, page.Volumes...), page.Next; page.Next == 0 {
			break
		}
	}
	slices.SortStableFunc(all, func(a, b *wire.VolumeInfo) int {
		return cmp.Or(cmp.Compare(Fullness(b), Fullness(a)), cmp.Compare(b.Usage.GetBytes(), a.Usage.GetBytes()))
	})
	return all, nil
}

// Fullness is the share that a volume has used of its nearer limit; zero if it has none.
func Fullness(v *wire.VolumeInfo) (share float64) {
	if quota := v.Usage.GetQuota(); quota > 0 {
		share = float64(v.Usage.Bytes) / float64(quota)
	}
	if limit := v.Usage.GetInodeLimit(); limit > 0 {
		share = max(share, float64(v.Usage.Inodes)/float64(limit))
	}
	return share
}
