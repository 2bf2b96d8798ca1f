package callbacks

import (
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// historySize is the notices that are kept: several seconds' worth at the highest rate.
const historySize = 32 << 10

// History is what the latest applied records changed. Every NameNode keeps one, so that
// whichever takes over can tell holders what its predecessor had not yet told them. The
// zero History is empty. It is safe for concurrent use, and its lock is taken last.
type History struct {
	mu sync.Mutex
	// It has the notices of the records after floor, up to last.
	floor, last ids.Txid
	notices     []pastNotice
}

type pastNotice struct {
	txid   ids.Txid
	by     ids.Session
	notice *wire.Notice
}

// Add follows a record's application.
func (h *History) Add(txid ids.Txid, by ids.Session, notices []*wire.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if txid != h.last+1 { // the state came from a checkpoint
		h.floor, h.notices = txid-1, nil
	}
	for _, n := range notices {
		h.notices = append(h.notices, pastNotice{txid, by, n})
	}
	if h.last = txid; len(h.notices) > historySize {
		h.floor, h.notices = h.notices[historySize/2].txid, slices.Delete(h.notices, 0, historySize/2)
	}
}

// applied is the last record added. Unlike one that is in flight, its txid is never used again.
func (h *History) applied() ids.Txid {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last
}

// since returns, oldest first, what others than a session changed after a txid, with one
// notice for each inode and name. It reports whether it reaches so far back.
func (h *History) since(txid ids.Txid, except ids.Session) (missed []pastNotice, complete bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	type subject struct {
		inode, volume uint64
		name          string
	}
	merged := map[subject]*wire.Notice{}
	for _, p := range slices.Backward(h.notices) {
		if p.txid <= txid {
			break
		}
		if p.by == except {
			continue
		}
		s := subject{p.notice.Inode, p.notice.Volume, string(p.notice.Name)}
		if merged[s] == nil {
			merged[s] = &wire.Notice{Inode: s.inode, Name: p.notice.Name, Volume: p.notice.Volume}
			missed = append(missed, pastNotice{p.txid, p.by, merged[s]})
		}
		merged[s].Resized = merged[s].Resized || p.notice.Resized
		merged[s].Content, merged[s].Access = merged[s].Content || p.notice.Content, merged[s].Access || p.notice.Access
	}
	slices.Reverse(missed)
	return missed, txid >= h.floor
}
