package callbacks

import "github.com/steadfs/steadfs/internal/base/ids"

// HolderOf returns a session's holder, or zero. It renews no term.
func (t *Table) HolderOf(session ids.Session) ids.Holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.holders[session]; h != nil {
		return h.id
	}
	return 0
}
