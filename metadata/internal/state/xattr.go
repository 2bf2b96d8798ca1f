package state

import (
	"bytes"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// maxXattrs keeps the record that frees an inode small.
const maxXattrs = wire.MaxBatch

// GetXattrs answers wire.GetXattrs.
func (v View) GetXattrs(r *wire.InodeRequest) (*wire.Xattrs, error) {
	n, err := v.Inode(r.Inode)
	if err != nil {
		return nil, err
	}
	return &wire.Xattrs{Attr: n.Attr, Xattrs: v.xattrs(n)}, nil
}

func (v View) xattrs(n *Inode) []*wire.Xattr {
	switch {
	case n.Attr.XattrBytes == 0:
		return nil
	case ids.Inode(n.number()).Frozen():
		return v.frozenXattrs(n.number())
	}
	return v.liveXattrs(n.number())
}

func (v View) liveXattrs(inode uint64) (all []*wire.Xattr) {
	for key, value := range v.Scan(xattrTable.within(inode)) {
		all = append(all, &wire.Xattr{Name: nameOf(key), Value: bytes.Clone(value)})
	}
	return all
}

func (v View) xattr(n *Inode, name string) ([]byte, bool) {
	if n.Attr.XattrBytes == 0 {
		return nil, false
	}
	if ids.Inode(n.number()).Live() {
		return v.Get(xattrTable.named(n.number(), []byte(name)))
	}
	for _, x := range v.xattrs(n) {
		if string(x.Name) == name {
			return x.Value, true
		}
	}
	return nil, false
}

// SetXattr answers wire.SetXattr.
func (tx *Tx) SetXattr(r *wire.SetXattrRequest) (*wire.Changed, error) {
	n, err := tx.inode(r.Inode)
	if err != nil {
		return nil, err
	}
	if err := tx.squashXattr(n, r); err != nil {
		return nil, err
	}
	name, value := string(r.Xattr.GetName()), r.Xattr.GetValue()
	old, exists := tx.view.xattr(n, name)
	isACL := name == accessACL || name == defaultACL
	switch {
	case name == "":
		return nil, errs.Invalid.Errorf("an xattr needs a name")
	case len(name) > wire.MaxName || len(value) > wire.MaxXattrValue:
		return nil, errs.TooBig
	case exists && r.MustCreate:
		return nil, errs.Exists
	case !exists && !isACL && (r.MustReplace || r.Remove):
		return nil, errs.NoAttribute
	case !exists && !r.Remove && n.Attr.XattrBytes >= maxXattrs && tx.view.count(xattrTable, n.number()) >= maxXattrs:
		return nil, errs.NoSpace.Errorf("an inode holds at most %d xattrs", maxXattrs)
	}
	if isACL {
		tx.noteACL(n, old, r)
	}
	tx.changed(n)
	if r.ClearSetgid || isACL || name == "security.capability" {
		tx.setAccess(n)
	}
	if r.ClearSetgid {
		n.Attr.Mode &^= syscall.S_ISGID
	}
	switch {
	case r.Remove:
		tx.removeXattr(n, name)
	case isACL:
		err = tx.setACL(n, name, value)
	default:
		err = tx.putXattr(n, name, value)
	}
	return tx.reply(n), err
}

func (tx *Tx) putXattr(n *Inode, name string, value []byte) error {
	tx.retireXattrs(n)
	tx.removeXattr(n, name)
	if n.Attr.XattrBytes += uint32(len(name) + len(value)); n.Attr.XattrBytes > wire.MaxXattrBytes {
		return errs.NoSpace.Errorf("an inode holds at most %d bytes of xattrs", wire.MaxXattrBytes)
	}
	tx.txn.Set(xattrTable.named(n.number(), []byte(name)), value)
	return nil
}

func (tx *Tx) removeXattr(n *Inode, name string) {
	if value, ok := tx.view.xattr(n, name); ok {
		tx.retireXattrs(n)
		n.Attr.XattrBytes -= uint32(len(name) + len(value))
		tx.txn.Delete(xattrTable.named(n.number(), []byte(name)))
	}
}
