package vfs

import (
	"context"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// releaseDelay is how long releases gather, to share one journal record.
const releaseDelay = 50 * time.Millisecond

// releases are the leases and orphans that the client has yet to give up. Each
// took a call to get, so they stop growing when calls stop being answered.
type releases struct {
	leases          map[*session.Session][]*wire.Lease
	orphans         map[*session.Session][]uint64
	waiting, urgent chan struct{}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *releases) addLease(inode Inode, l *lease, urgent bool) {
	if r.leases == nil {
		r.leases = map[*session.Session][]*wire.Lease{}
	}
	r.leases[l.session] = append(r.leases[l.session], &wire.Lease{Inode: uint64(inode), Grant: l.grant})
	if signal(r.waiting); urgent {
		signal(r.urgent)
	}
}

func (r *releases) addOrphan(s *session.Session, inode Inode) {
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
		c.mu.Lock()
		leases, orphans := c.releases.leases, c.releases.orphans
		c.releases.leases, c.releases.orphans = nil, nil
		c.mu.Unlock()
		for s, grants := range leases {
			for part := range slices.Chunk(grants, wire.MaxBatch) {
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

// claim keeps those of the orphans that are open. Claims change one call at a
// time, so that a late release cannot undo one.
func (c *Client) claim(s *session.Session, orphans []uint64) error {
	c.claiming <- struct{}{}
	defer func() { <-c.claiming }()
	for part := range slices.Chunk(c.noteClaims(s, orphans), wire.MaxBatch) {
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
	reopened := c.noteClaims(s, orphans)
	orphans = slices.DeleteFunc(orphans, func(inode uint64) bool { return slices.Contains(reopened, inode) })
	for part := range slices.Chunk(orphans, wire.MaxBatch) {
		_, err := wire.Claim.Call(s.Context(), s, &wire.ClaimRequest{Unclaim: part})
		c.logRefusal(s, "cannot release removed files", err)
	}
}

// noteClaims returns the inodes that are open, and has each released when it
// is closed.
func (c *Client) noteClaims(s *session.Session, inodes []uint64) (open []uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, inode := range inodes {
		if f := c.files[Inode(inode)]; f != nil {
			f.claimed = s
			open = append(open, inode)
		}
	}
	return open
}

// claimOrphan keeps a file that the session may already have passed over.
func (f *file) claimOrphan(ctx context.Context) error {
	_, err := detach(ctx, f.client, func(s *session.Session) (struct{}, error) {
		return struct{}{}, f.client.claim(s, []uint64{uint64(f.inode)})
	}, nil)
	if err == nil {
		_, err = f.client.fetchAttr(ctx, f.inode) // it may have gone first
	}
	return err
}
