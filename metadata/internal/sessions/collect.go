package sessions

import (
	"context"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// Collect recalls leases on directories, all at once, and returns when each has ended or its
// holder has been silent too long. It takes none by force, as that would lose the holder's changes.
func (t *Table) Collect(ctx context.Context, leases map[ids.Inode]state.Lease) error {
	for dir, lease := range leases {
		t.recall(dir, lease)
	}
	for dir, lease := range leases {
		for over := false; !over; {
			awaited, err := t.await(ctx, dir, hold, func(v state.View) (bool, error) { return v.Lease(dir) != lease || t.forfeit(dir, lease), nil })
			if err != nil {
				return err
			}
			if over = awaited.Ready; ctx.Err() != nil {
				return errs.NotActive.Errorf("the call ended while a directory was awaited")
			}
		}
	}
	return nil
}
