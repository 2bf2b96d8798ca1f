package state

import (
	"bytes"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The audit log is a table of events, each written by the record that it describes.
//
// An event names a directory by number, so that writing it reads nothing. Its path is
// worked out when it is read: a directory was where its next move or removal found it,
// which moveTable has, or else where it is now. Events are dropped oldest first, so every
// move that follows an event outlasts it.

const (
	// MaxEventBytes bounds the audit log.
	MaxEventBytes = 128 << 20
	// A page of the log looks at no more than eventsScanned, and holds about eventPage bytes.
	eventsScanned = 16 << 10
	eventPage     = 512 << 10
	// maxDepth bounds the directories that a path in the log names.
	maxDepth = 2048
	// maxWho bounds a host's name in an event.
	maxWho = 64
)

// witness is what a change needs to write events. The zero value writes none.
type witness struct {
	at  time.Time
	uid *uint32
}

// KeepEvents has the change add to the audit log. Unlike a step's time, now is never a client's.
func (tx *Tx) KeepEvents(now time.Time) { tx.witness.at = now }

// note adds an event about an inode, as it is before the change.
func (tx *Tx) note(n *Inode, e *wire.Event) {
	if tx.witness.at.IsZero() {
		return
	}
	host := tx.session.GetInfo().GetHost()
	e.UnixMs, e.Uid, e.Inode, e.Mode = tx.witness.at.UnixMilli(), tx.witness.uid, n.number(), n.Attr.Mode
	e.Session, e.Host, e.Certificate = tx.session.GetId(), wire.Text(host[:min(len(host), maxWho)]), tx.session.GetOwner()
	place := uint64(tx.txn.Len()) // which each event raises
	tx.put(eventTable.key(uint64(tx.txid), place), e)
	if movesDirectory(e) {
		tx.txn.Set(moveTable.key(e.Inode, uint64(tx.txid), place), append(encodeNumber(e.Dir), e.Name...))
	}
}

func movesDirectory(e *wire.Event) bool {
	return e.Mode&syscall.S_IFMT == syscall.S_IFDIR && (e.Kind == wire.Event_REMOVE || e.Kind == wire.Event_RENAME)
}

func (tx *Tx) noteRemoval(s slot) {
	tx.note(s.inode, &wire.Event{Kind: wire.Event_REMOVE, Dir: s.dir.number(), Name: s.name})
}

func (tx *Tx) noteRename(from, to slot) {
	tx.note(from.inode, &wire.Event{Kind: wire.Event_RENAME, Dir: from.dir.number(), Name: from.name, NewDir: to.dir.number(), NewName: to.name})
}

// noteAccess passes over a file that has yet to get its first name.
func (tx *Tx) noteAccess(n *Inode, kind wire.Event_Kind, values ...uint32) {
	if n.Parent != 0 || ids.Inode(n.number()) == ids.Root {
		tx.note(n, &wire.Event{Kind: kind, Dir: n.Parent, Name: n.Name, Values: values})
	}
}

// noteChange passes over what stays as it is.
func (tx *Tx) noteChange(n *Inode, c *wire.AttrChange) {
	a := n.Attr
	uid, gid := a.Uid, a.Gid
	if c.Uid != nil {
		uid = *c.Uid
	}
	if c.Gid != nil {
		gid = *c.Gid
	}
	if uid != a.Uid || gid != a.Gid {
		tx.noteAccess(n, wire.Event_CHOWN, a.Uid, a.Gid, uid, gid)
	}
	if c.Mode != nil && *c.Mode&permissionBits != a.Mode&permissionBits {
		tx.noteAccess(n, wire.Event_CHMOD, *c.Mode&permissionBits)
	}
}

// noteACL passes over an ACL that stays as it is, as cp -a sets one on every file.
func (tx *Tx) noteACL(n *Inode, old []byte, r *wire.SetXattrRequest) {
	value := r.Xattr.GetValue()
	if r.Remove || len(value) <= aclHeader {
		value = nil
	}
	if a, err := parseACL(value); err == nil && old == nil && string(r.Xattr.Name) == accessACL && len(value) == aclHeader+len(a.classes)*aclEntrySize {
		tx.noteChange(n, &wire.AttrChange{Mode: new(n.Attr.Mode&^0o777 | a.mode())})
	} else if !bytes.Equal(old, value) {
		tx.noteAccess(n, wire.Event_SETFACL)
	}
}

func (v View) eventTotals() *wire.EventTotals {
	totals := new(wire.EventTotals)
	v.load(eventTotalsTable.key(), totals)
	return totals
}

// eventsFrom returns the bounds of the events of a txid and all later ones.
func eventsFrom(txid uint64) (from, to []byte) {
	_, to = eventTable.within()
	return eventTable.key(txid), to
}

// TrimEvents takes a step towards leaving the newest limit bytes of the log. It counts
// new events only now, many at a time, so that no client's change has to.
func (tx *Tx) TrimEvents(limit int64) error {
	totals := tx.view.eventTotals()
	if totals.Bytes > limit {
		tx.dropEvents(totals, limit)
	} else if !tx.view.countEvents(totals) {
		return nil
	}
	tx.put(eventTotalsTable.key(), totals)
	return ErrAgain
}

// countEvents adds whole records' events to totals, if there are enough to be worth a record.
func (v View) countEvents(totals *wire.EventTotals) (counted bool) {
	count, last := 0, uint64(0)
	for key, value := range v.Scan(eventsFrom(totals.Until)) {
		if txid := field(key, 0); count >= backgroundBudget/4 && txid != last {
			totals.Until = txid
			return true
		}
		count, last, totals.Bytes = count+1, field(key, 0), totals.Bytes+int64(len(key)+len(value))
	}
	return false
}

func (tx *Tx) dropEvents(totals *wire.EventTotals, limit int64) {
	var keys [][]byte
	for key, value := range tx.view.Scan(eventTable.key(totals.From), eventTable.key(totals.Until)) {
		e := new(wire.Event)
		if totals.Bytes <= limit || len(keys) >= backgroundBudget || !tx.view.decode(key, value, e) {
			break
		}
		if keys = append(keys, bytes.Clone(key)); movesDirectory(e) {
			keys = append(keys, moveTable.key(e.Inode, field(key, 0), field(key, 1)))
		}
		totals.From, totals.Bytes, totals.DroppedUntilUnixMs = field(key, 0), totals.Bytes-int64(len(key)+len(value)), e.UnixMs
	}
	if len(keys) == 0 {
		totals.Bytes = 0
	}
	for _, key := range keys {
		tx.txn.Delete(key)
	}
}

// ReadEvents answers wire.ReadEvents.
func (v View) ReadEvents(r *wire.EventsRequest) (*wire.EventsReply, error) {
	totals := v.eventTotals()
	from, to := eventsFrom(totals.From)
	switch {
	case len(r.After) == 0:
	case len(r.After) != len(eventTable.key(0, 0)) || Table(r.After[0]) != eventTable:
		return nil, errs.Invalid.Errorf("that is no place in the audit log")
	case bytes.Compare(r.After, from) >= 0:
		from = append(bytes.Clone(r.After), 0)
	}
	reply := &wire.EventsReply{After: bytes.Clone(r.After), DroppedUntilUnixMs: totals.DroppedUntilUnixMs}
	then, wanted := past{v, map[uint64]whereabouts{}}, joinPath(splitPath(r.Path))
	reply.Gap = len(r.After) > 0 && field(r.After, 0) < totals.From
	// A file's permissions may have been changed under another of its names.
	present := uint64(ids.Root)
	for _, name := range splitPath(wanted) {
		present = v.child(present, name)
	}
	scanned, size := 0, 0
	for key, value := range v.Scan(from, to) {
		if reply.More = scanned == eventsScanned || size >= eventPage || len(then.known) >= eventsScanned; reply.More {
			break
		}
		e := new(wire.Event)
		scanned, reply.After = scanned+1, append(reply.After[:0], key...)
		if !v.decode(key, value, e) || e.UnixMs < r.SinceUnixMs || r.By != nil && (e.Uid == nil || *e.Uid != *r.By) {
			continue
		}
		at := moment{field(key, 0), field(key, 1)}
		if e.Txid, e.Path = at.txid, then.path(at, e.Dir, e.Name); e.Kind == wire.Event_RENAME {
			e.NewPath = then.path(at, e.NewDir, e.NewName)
		}
		concerns := func(path []byte) bool {
			return path != nil && (encloses(wanted, path) || e.Kind == wire.Event_RENAME && encloses(path, wanted))
		}
		if concerns(e.Path) || concerns(e.NewPath) || e.Inode == present && e.Kind != wire.Event_REMOVE && e.Kind != wire.Event_RENAME {
			reply.Events, size = append(reply.Events, e), size+len(value)+len(e.Path)+len(e.NewPath)
		}
	}
	return reply, nil
}

// encloses reports whether a path is top, or lies below it.
func encloses(top, path []byte) bool {
	rest, ok := bytes.CutPrefix(path, top)
	return ok && (len(rest) == 0 || rest[0] == '/' || len(top) == 1)
}

// moment is an event's place in the log.
type moment struct{ txid, place uint64 }

func (m moment) before(other moment) bool {
	return m.txid < other.txid || m.txid == other.txid && m.place < other.place
}

// whereabouts is where a directory was, up to a moment. The parent is zero if that is not known.
type whereabouts struct {
	until  moment
	parent uint64
	name   []byte
}

// past finds directories at moments, which must come in order.
type past struct {
	View
	known map[uint64]whereabouts
}

func (p past) find(at moment, dir uint64) whereabouts {
	w, known := p.known[dir]
	if known && at.before(w.until) {
		return w
	}
	w = whereabouts{until: moment{txid: math.MaxUint64}}
	_, end := moveTable.within(dir)
	for key, value := range p.Scan(moveTable.key(dir, at.txid, at.place+1), end) {
		w = whereabouts{moment{field(key, 1), field(key, 2)}, decodeNumber(value), bytes.Clone(value[8:])}
		break
	}
	if w.parent == 0 {
		n, _ := p.Inode(dir) // nil if it has gone
		w.parent, w.name = n.GetParent(), n.GetName()
	}
	p.known[dir] = w
	return w
}

// path starts with "/?" if the way up is lost, as from a hard link's removed directory.
func (p past) path(at moment, dir uint64, name []byte) []byte {
	names := [][]byte{name}
	for dir != 0 && ids.Inode(dir) != ids.Root {
		w := p.find(at, dir)
		if w.parent == 0 || len(names) == maxDepth {
			names = append(names, []byte("?"))
			break
		}
		names, dir = append(names, w.name), w.parent
	}
	slices.Reverse(names)
	return joinPath(names)
}

// Path returns the path of an inode's newest name, or nil if that name is gone.
func (v View) Path(inode ids.Inode) []byte { return v.pathOf(uint64(inode)) }

// TopOf returns the top directory of an inode's volume, or zero if it has gone.
func (v View) TopOf(inode ids.Inode) ids.Inode {
	vol, _ := v.volumeOf(uint64(inode))
	return ids.Inode(vol.GetRoot())
}

// DirectoryOf returns an inode itself if it is a directory, or else the one that has or
// had its newest name. It is zero if the inode has gone.
func (v View) DirectoryOf(inode ids.Inode) ids.Inode {
	n, err := v.Inode(uint64(inode))
	if err == nil && n.isDir() {
		return inode
	}
	return ids.Inode(n.GetParent())
}
