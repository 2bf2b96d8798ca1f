package vfs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// releaseDelay is how long releases gather, to share one journal record.
const releaseDelay = 50 * time.Millisecond

// releases are the leases and orphans that the client has yet to give up. Each
// took a call to get, so they stop growing when calls stop being answered.
type releases struct {
	waiting, urgent chan struct{}

	mu      sync.Mutex
	leases  map[*session.Session][]*wire.Lease
	orphans map[*session.Session][]uint64
	// recalled has the leases that the last renewal wanted back.
	recalled map[Inode]ids.Grant
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *releases) setRecalled(recalled map[Inode]ids.Grant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recalled = recalled; len(recalled) > 0 {
		signal(r.urgent)
	}
}

func (r *releases) isRecalled(inode Inode, grant ids.Grant) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.recalled[inode] == grant
}

func (r *releases) addLease(inode Inode, l *lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leases == nil {
		r.leases = map[*session.Session][]*wire.Lease{}
	}
	r.leases[l.session] = append(r.leases[l.session], &wire.Lease{Inode: uint64(inode), Grant: uint64(l.grant)})
	if signal(r.waiting); l.recalled || r.recalled[inode] == l.grant {
		signal(r.urgent)
	}
}

func (r *releases) addOrphan(s *session.Session, inode Inode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.orphans == nil {
		r.orphans = map[*session.Session][]uint64{}
	}
	r.orphans[s] = append(r.orphans[s], uint64(inode))
	signal(r.waiting)
}

func (c *Client) sendReleases() {
	for await(c.life, c.releases.waiting) == nil {
		select {
		case <-time.After(releaseDelay):
		case <-c.releases.urgent:
		case <-c.life.Done():
		}
		c.releases.mu.Lock()
		leases, orphans := c.releases.leases, c.releases.orphans
		c.releases.leases, c.releases.orphans = nil, nil
		c.releases.mu.Unlock()
		for s, held := range leases {
			for part := range slices.Chunk(held, wire.MaxBatch) {
				_, err := wire.Release.Call(s.Context(), s, &wire.ReleaseRequest{Leases: part})
				c.logRefusal(s, "cannot release leases", err)
			}
		}
		for s, inodes := range orphans {
			c.unclaim(s, inodes)
		}
	}
}

func (c *Client) logRefusal(s *session.Session, what string, err error) {
	if err != nil && s.Context().Err() == nil {
		c.log.Warn(what, "error", err)
	}
}

// orphaned first takes the orphans from the cache. Their recalls may come later, and
// one that was opened from the cache in between would go unclaimed.
func (c *Client) orphaned(s *session.Session, orphans []uint64) error {
	for _, inode := range orphans {
		c.cache.Drop(Inode(inode))
	}
	return c.claim(s, orphans)
}

// claim keeps those of the orphans that are open. Claims change one call at a
// time, so that a late release cannot undo one.
func (c *Client) claim(s *session.Session, orphans []uint64) error {
	c.claiming <- struct{}{}
	defer func() { <-c.claiming }()
	for part := range slices.Chunk(c.files.noteClaims(s, orphans), wire.MaxBatch) {
		if _, err := wire.Claim.Call(s.Context(), s, &wire.ClaimRequest{Claim: part}); err != nil {
			return err
		}
	}
	return nil
}

// unclaim lets go of those of the orphans that have not been opened again.
func (c *Client) unclaim(s *session.Session, orphans []uint64) {
	c.claiming <- struct{}{}
	defer func() { <-c.claiming }()
	reopened := c.files.noteClaims(s, orphans)
	orphans = slices.DeleteFunc(orphans, func(inode uint64) bool { return slices.Contains(reopened, inode) })
	for part := range slices.Chunk(orphans, wire.MaxBatch) {
		_, err := wire.Claim.Call(s.Context(), s, &wire.ClaimRequest{Unclaim: part})
		c.logRefusal(s, "cannot release removed files", err)
	}
}

// claimOrphan keeps a file that the session may already have passed over.
func (f *file) claimOrphan(ctx context.Context) error {
	_, err := detach(ctx, f.client, func(s *session.Session) (struct{}, error) {
		if err := f.client.ahead.settle(s.Context(), f.inode); err != nil {
			return struct{}{}, s.Explain(err)
		}
		return struct{}{}, f.client.claim(s, []uint64{uint64(f.inode)})
	}, nil)
	if err == nil {
		_, err = f.client.fetchAttr(ctx, f.inode, 0) // it may have gone first
	}
	return err
}
