package store

import (
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// snapshot is one state, which the views that were opened between two writes share.
// Closing one has Pebble search its tables for work, which takes longer the more there are.
type snapshot struct {
	*pebble.Snapshot
	users atomic.Int32
	// txid is zero until a view has read it.
	txid atomic.Uint64
}

func (s *snapshot) release() {
	if s != nil && s.users.Add(-1) == 0 {
		_ = s.Close() // closing a snapshot cannot fail
	}
}

// snapshots keeps the snapshot of the present state. Only Pebble's locks follow mu.
type snapshots struct {
	mu      sync.Mutex
	present *snapshot
	// writing means that the state may change at any moment, so none is kept.
	writing bool
}

// snapshot returns the state as it is now. Release it.
func (db *database) snapshot() *snapshot {
	shared := &db.snapshots
	shared.mu.Lock()
	defer shared.mu.Unlock()
	s := shared.present
	if s == nil {
		if s = (&snapshot{Snapshot: db.NewSnapshot()}); !shared.writing {
			shared.present = s
			s.users.Add(1)
		}
	}
	s.users.Add(1)
	return s
}

// setWriting gives up the snapshot that is kept.
func (ss *snapshots) setWriting(writing bool) {
	ss.mu.Lock()
	old := ss.present
	ss.present, ss.writing = nil, writing
	ss.mu.Unlock()
	old.release()
}

// commit is the only way to change a database that has views.
func (db *database) commit(batch *pebble.Batch) error {
	db.snapshots.setWriting(true)
	defer db.snapshots.setWriting(false)
	return batch.Commit(pebble.NoSync)
}

// Close follows the end of the last view.
func (db *database) Close() error {
	db.snapshots.setWriting(true)
	return db.DB.Close()
}
