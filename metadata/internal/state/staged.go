package state

import "github.com/steadfs/steadfs/internal/cluster/wire"

// HasStaged reports whether a file has staged bytes in [from, to).
func (v View) HasStaged(inode uint64, from, to int64) bool {
	n, err := v.Inode(inode)
	if err != nil {
		return false
	}
	for e := range v.extents(inode, from, min(to, n.Attr.Size)) {
		if e.Staged() {
			return true
		}
	}
	return false
}

// FindStaged looks through about budget KiB of all files' extents, from a cursor
// that starts as nil. It stops before a staged extent that visit refuses. It returns
// the next cursor, or nil at the end.
func (v View) FindStaged(cursor []byte, budget int, visit func(inode uint64, e *wire.Extent) bool) []byte {
	from, to := extentTable.within()
	if cursor != nil {
		from = cursor
	}
	for key, value := range v.Scan(from, to) {
		e := new(wire.Extent)
		if !v.decode(key, value, e) || budget <= 0 || (e.Staged() && !visit(field(key, 0), e)) {
			return extentTable.key(field(key, 0), field(key, 1))
		}
		budget -= 1 + len(value)>>10
	}
	return nil
}
