package active

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// maxStagedFiles bounds the files that are remembered; a new search finds the rest.
	maxStagedFiles = 16 << 10
	// stagedSearch is the KiB of extents that one GetWork searches.
	stagedSearch = 64 << 10
)

// stagedFiles remembers where staged bytes may lie, for the compactor to move if
// their writer does not. Commits add to it, and so does one slow search of all
// extents in each term. Its mutex is taken last, and never held across a read.
type stagedFiles struct {
	mu    sync.Mutex
	files map[uint64]stagedRange
	// forgot means that a file did not fit, so the search must start again.
	forgot bool

	// searching is held by the one GetWork that searches, and guards the rest.
	searching sync.Mutex
	cursor    []byte
	searched  bool
}

type stagedRange struct {
	from, to int64
	// grant is the oldest under which the bytes were staged; zero if that is unknown.
	grant ids.Grant
	// txid is one at which the state has the newest of them.
	txid ids.Txid
}

// note reports whether there was room to remember an extent.
func (s *stagedFiles) note(inode uint64, e *wire.Extent, grant ids.Grant, txid ids.Txid) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, known := s.files[inode]
	if !known {
		if len(s.files) == maxStagedFiles {
			s.forgot = s.forgot || grant != 0 // the search keeps its own place
			return false
		}
		r = stagedRange{e.Offset, e.End(), grant, txid}
	}
	if s.files == nil {
		s.files = map[uint64]stagedRange{}
	}
	s.files[inode] = stagedRange{min(r.from, e.Offset), max(r.to, e.End()), min(r.grant, grant), max(r.txid, txid)}
	return true
}

// committed follows a commit that has been applied.
func (s *stagedFiles) committed(r *wire.CommitRequest, changed *wire.Changed) {
	for _, e := range r.Extents {
		if e.Staged() {
			s.note(r.Inode, e, ids.Grant(r.Grant), ids.Txid(changed.Attr.Version))
		}
	}
}

func (s *stagedFiles) search(v state.View) {
	if !s.searching.TryLock() {
		return
	}
	defer s.searching.Unlock()
	if s.searched {
		s.mu.Lock()
		s.searched, s.forgot = !s.forgot, false
		s.mu.Unlock()
		return
	}
	s.cursor = v.FindStaged(s.cursor, stagedSearch, func(inode uint64, e *wire.Extent) bool { return s.note(inode, e, 0, v.Txid()) })
	s.searched = s.cursor == nil
}

// abandoned lists ranges with staged bytes whose writer has lost its lease or is silent.
func (c *compaction) abandoned(v state.View) (ranges []*wire.Reference) {
	s := c.staged
	s.search(v)
	s.mu.Lock()
	files := maps.Clone(s.files)
	s.mu.Unlock()
	for inode, r := range files {
		lease := v.Lease(ids.Inode(inode))
		if r.txid > v.Txid() || (lease.Held() && lease.Grant == r.grant && !c.sessions.Lapsed(lease.Holder)) {
			continue
		}
		if !v.HasStaged(inode, r.from, r.to) {
			s.forget(inode, r)
			continue
		}
		if ranges = append(ranges, &wire.Reference{Inode: inode, Extent: &wire.Extent{Offset: r.from, Length: r.to - r.from}}); len(ranges) == wire.MaxBatch {
			break
		}
	}
	slices.SortFunc(ranges, func(a, b *wire.Reference) int { return cmp.Compare(a.Inode, b.Inode) })
	return ranges
}

// forget drops a file, unless more has been staged since r was read.
func (s *stagedFiles) forget(inode uint64, r stagedRange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files[inode] == r {
		delete(s.files, inode)
	}
}
