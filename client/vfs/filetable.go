package vfs

import (
	"sync"
	"sync/atomic"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/stash"
)

// fileTable is the inodes that are open, and which of them are claimed as orphans.
type fileTable struct {
	client *Client
	// handles counts the open Handles and Dirs.
	handles atomic.Int64

	mu   sync.Mutex
	open map[Inode]*openFile
	// newestWritten is the highest inode that Open has opened for writing, and newestUnclaimed the
	// highest orphan that was not open. Numbers rise, so a new inode is seldom below either by chance.
	newestWritten, newestUnclaimed Inode
}

type openFile struct {
	*file
	holds int
	// claimed is the session in which it is a claimed orphan.
	claimed *session.Session
}

// get returns nil unless the inode is open.
func (t *fileTable) get(inode Inode) *file {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o := t.open[inode]; o != nil {
		return o.file
	}
	return nil
}

func (t *fileTable) all() []*file {
	t.mu.Lock()
	defer t.mu.Unlock()
	files := make([]*file, 0, len(t.open))
	for _, o := range t.open {
		files = append(files, o.file)
	}
	return files
}

// hold keeps an inode open until drop.
func (t *fileTable) hold(inode Inode) *file {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.open[inode]
	if o == nil {
		o = &openFile{file: newFile(t.client, inode)}
		t.open[inode] = o
	}
	o.holds++
	return o.file
}

// noteWriter comes before Open gives out a handle that can write.
func (t *fileTable) noteWriter(inode Inode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.newestWritten = max(t.newestWritten, inode)
}

// mayHaveHadWriter is false only if Open has never opened an inode for writing.
func (t *fileTable) mayHaveHadWriter(inode Inode) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return inode <= t.newestWritten
}

// mayBeUnclaimed is false only if noteClaims has never passed an inode over.
func (t *fileTable) mayBeUnclaimed(inode Inode) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return inode <= t.newestUnclaimed
}

// drop must be called without the file's mutex.
func (t *fileTable) drop(f *file) {
	t.mu.Lock()
	o := t.open[f.inode]
	o.holds--
	last := o.holds == 0
	if last {
		delete(t.open, f.inode)
	}
	t.mu.Unlock()
	if !last {
		return
	}
	if o.claimed != nil {
		t.client.releases.addOrphan(o.claimed, f.inode)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forgetExtents()
}

// noteClaims returns the inodes that are open, and has each released when it is closed.
func (t *fileTable) noteClaims(s *session.Session, inodes []uint64) (open []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, inode := range inodes {
		if o := t.open[Inode(inode)]; o != nil {
			o.claimed = s
			open = append(open, inode)
		} else {
			t.newestUnclaimed = max(t.newestUnclaimed, Inode(inode))
		}
	}
	return open
}

// Keep stops an inode from going when it loses its last name, until release.
func (c *Client) Keep(inode Inode) (release func()) {
	return c.keep(inode, stash.Put(c.stash, keptKeep, keepRecord{inode}, nil))
}

func (c *Client) keep(inode Inode, kept stash.Record) (release func()) {
	f := c.files.hold(inode)
	return func() {
		kept.Free()
		c.files.drop(f)
	}
}
