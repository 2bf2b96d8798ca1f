package fuse

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// A kernel has each directory in one place, which getcwd gives without asking. It moves a
// directory when a lookup finds it elsewhere. That fails with ESTALE during any rename between
// directories, the caller's own too, or any change in the old parent; and the caller tries only
// once more. So the courier moves it, and the second try waits for that.
//
// A lookup only tries those locks, and busy callers may never leave them free. A rename waits for
// them, so the courier then renames the directory under an alias that only this process answers
// for. Lookups take it to and from the alias, as within one parent they need no lock.

const (
	// movePatience bounds a move, and so a caller's wait for it.
	movePatience = 5 * time.Second
	// aliasPrefix and a secret make an alias.
	aliasPrefix = ".steadfs-moving-"
	// maxMoves are under way at once. The kernel makes any more by itself, or fails to.
	maxMoves   = 1024
	maxOrigins = 4
	// misplaced is the parent of a directory that the kernel has failed to move.
	misplaced = ^vfs.Inode(0)
)

// moves has the directories that are on their way to a new place. Its mutex is taken last.
type moves struct {
	mu       sync.Mutex
	underWay map[vfs.Inode]*move
}

type move struct {
	// from has where the kernel may have it: an earlier move may have failed.
	from  []subject
	to    subject
	alias string
	// threads have been given the directory at its new place, which may have failed. One is true until its next lookup.
	threads map[uint32]bool
	// done is closed by end, once nobody need wait any longer.
	done chan struct{}
	end  func()
}

// placed notes where the kernel is told that a directory is, and returns where it was before.
func (c *copies) placed(dir vfs.Inode, at subject) (was subject) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slotLocked(dir)
	was, s.place = s.place, at
	return was
}

// placeOf is zero unless the kernel is known to have been told where a directory is.
func (c *copies) placeOf(dir vfs.Inode) subject {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := &c.slots[dir%slots]; s.inode == dir {
		return s.place
	}
	return subject{}
}

// place comes before a reply that gives a directory's name.
func (fs *filesystem) place(dir vfs.Inode, at subject) {
	if was := fs.copies.placed(dir, at); was.inode != 0 && was.inode != at.inode {
		fs.move(dir, was, at)
	}
}

// expectRetry comes before the answer to a lookup.
func (fs *filesystem) expectRetry(r *request, dir vfs.Inode) {
	fs.moves.mu.Lock()
	defer fs.moves.mu.Unlock()
	if m := fs.moves.underWay[dir]; m != nil && len(m.threads) < maxMoves {
		m.threads[r.pid] = true
	}
}

// move starts moving a directory, and returns a channel that is closed when that is over.
func (fs *filesystem) move(dir vfs.Inode, from, to subject) <-chan struct{} {
	fs.moves.mu.Lock()
	defer fs.moves.mu.Unlock()
	earlier := fs.moves.underWay[dir]
	if earlier != nil && earlier.to == to {
		return earlier.done
	}
	m := &move{to: to, alias: aliasPrefix + rand.Text(), threads: map[uint32]bool{}, done: make(chan struct{})}
	if m.end = sync.OnceFunc(func() { close(m.done) }); from.name != "" {
		m.from = append(m.from, from)
	}
	if earlier != nil {
		m.from = append(m.from, earlier.from[:min(len(earlier.from), maxOrigins)]...)
		earlier.end()
	} else if len(fs.moves.underWay) >= maxMoves {
		m.end()
		return m.done
	}
	fs.moves.underWay[dir] = m
	fs.background(func() {
		if !fs.carry(m) && fs.copies.placeOf(dir) == to {
			fs.copies.placed(dir, subject{inode: misplaced})
		}
		fs.endMove(dir, m)
	})
	return m.done
}

// endMove ends a directory's move: only that one, unless it is nil.
func (fs *filesystem) endMove(dir vfs.Inode, only *move) {
	fs.moves.mu.Lock()
	defer fs.moves.mu.Unlock()
	if m := fs.moves.underWay[dir]; m != nil && (only == nil || m == only) {
		m.end()
		delete(fs.moves.underWay, dir)
	}
}

// carry reports whether the kernel has followed a move, or found that the name has gone again.
func (fs *filesystem) carry(m *move) bool {
	ctx, cancel := context.WithTimeout(fs.life, movePatience)
	defer cancel()
	for tries, began := 0, time.Now(); ; tries++ {
		if err := fs.refresh(ctx, m.to); !errors.Is(err, syscall.ESTALE) && !errors.Is(err, errs.Stale) {
			return err == nil || errors.Is(err, syscall.ENOENT)
		}
		a, err := fs.client.Lookup(ctx, m.to.inode, m.to.name)
		if err == nil {
			_, err = fs.client.Parent(ctx, a)
		}
		if tries == 0 || err != nil {
			fs.evict(ctx, m)
		} else if !slices.ContainsFunc(m.from, func(from subject) bool { return fs.renameAlias(ctx, from, m) == nil }) {
			pace.Sleep(ctx, min(retryEvery+time.Since(began)/16, slack))
		}
		if err != nil { // it has moved again, or out of the mount
			return false
		}
	}
}

// evict has the kernel find that the old name has gone. Unless the directory is in use, it then has nothing to move.
func (fs *filesystem) evict(ctx context.Context, m *move) {
	for _, from := range m.from {
		_ = fs.refresh(ctx, from) // it is to fail
	}
}

func (fs *filesystem) renameAlias(ctx context.Context, origin subject, m *move) error {
	from, err := fs.spot(ctx, origin.inode)
	if err != nil {
		return err
	}
	to, err := fs.spot(ctx, m.to.inode)
	if err != nil {
		return err
	}
	return fs.device.Rename(ctx, from, to, m.alias)
}

// aliased returns the move whose alias the courier asks for, if any, and its directory.
func (fs *filesystem) aliased(thread uint32, name string) (vfs.Inode, *move) {
	if strings.HasPrefix(name, aliasPrefix) && fs.device.IsCourier(thread) {
		fs.moves.mu.Lock()
		defer fs.moves.mu.Unlock()
		for dir, m := range fs.moves.underWay {
			if m.alias == name {
				return dir, m
			}
		}
	}
	return 0, nil
}

// lookupAlias finds a moving directory in any parent but its new one. The kernel is to keep nothing.
func (fs *filesystem) lookupAlias(r *request, dir vfs.Inode, m *move, out *gofuse.EntryOut) error {
	if r.inode == m.to.inode {
		return errs.NotFound
	}
	attr, err := fs.client.GetAttr(r, dir)
	if err == nil {
		out.NodeId = fs.device.NodeOf(dir)
		fs.copies.giveAttr(r, &attr, byGetAttr)
		fillAttr(&out.Attr, &attr)
	}
	return err
}

// awaitMoves comes before a lookup. That of the new parent's own name holds no lock. Any other
// may hold one that the courier needs, so it waits only briefly.
func (fs *filesystem) awaitMoves(r *request, name string) {
	next := map[*move]bool{}
	fs.moves.mu.Lock()
	for _, m := range fs.moves.underWay {
		if first, given := m.threads[r.pid]; given {
			next[m], m.threads[r.pid] = first, false
		}
	}
	fs.moves.mu.Unlock()
	if len(next) == 0 || fs.device.IsCourier(r.pid) {
		return
	}
	briefly, cancel := context.WithTimeout(r, slack)
	defer cancel()
	for m, first := range next {
		switch s := (subject{r.inode, name}); {
		case s == fs.copies.placeOf(m.to.inode):
			pace.SleepUntil(r, movePatience, m.done)
		case first && s == m.to: // the courier cannot look that up meanwhile
			fs.evict(briefly, m)
		case first:
			pace.SleepUntil(briefly, slack, m.done)
		}
	}
}

// renamed follows this mount's own rename, with which the kernel has moved what has these names.
func (fs *filesystem) renamed(ctx context.Context, names ...subject) {
	for _, s := range names {
		if !fs.client.HasName(s.inode, s.name) {
			continue
		}
		if a, err := fs.client.Lookup(ctx, s.inode, s.name); err == nil && isDir(&a) {
			fs.copies.placed(a.Inode, s)
			fs.endMove(a.Inode, nil)
		}
	}
}

// recallPlace has the kernel follow a directory that another client has moved or removed.
func (fs *filesystem) recallPlace(r vfs.Recall) {
	from, to, done := subject{r.Inode, r.Name}, subject{r.NewDir, r.NewName}, make(chan struct{})
	fs.background(func() {
		defer close(done)
		_, _ = fs.client.AwaitChange(fs.life, vfs.Recall{Inode: r.Inode, Txid: r.Txid}) // that directory may have gone since
		if to.inode == 0 {
			_ = fs.refresh(fs.life, from) // it is to fail
		} else {
			<-fs.move(r.Moved, from, to)
		}
	})
	// A change of this mount's may hold a lock that the lookup needs, and wait for the change's maker.
	for waiting := true; waiting && pace.SleepUntil(fs.life, pollEvery, done); {
		select {
		case <-done:
			return
		default:
			waiting = !slices.ContainsFunc(fs.requests.slowChanges(), func(slow *request) bool {
				return slow.across || slow.inode == from.inode || slow.inode == to.inode
			})
		}
	}
}
