package state

import (
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (c client) make(name string, mode, uid, gid uint32) uint64 {
	reply, err := send(c, (*Tx).Create, &wire.CreateRequest{Parent: root, Name: []byte(name), Mode: mode, Uid: uid, Gid: gid})
	c.must(err)
	return reply.Attr.Inode
}

func TestSquashRefusesWhatOnlyRootCouldDo(t *testing.T) {
	c := newLedger(t).connect()
	secret, shared := c.make("secret", syscall.S_IFREG|0o660, 0, 0), c.make("shared", syscall.S_IFREG|0o660, 0, 100)
	setuid, users := c.make("setuid", syscall.S_IFREG|0o4777, 0, 0), c.make("users", syscall.S_IFREG|0o600, 100, 100)
	closed := c.make("closed", syscall.S_IFDIR|0o711, 0, 0)
	xattr := func(inode uint64, name string, remove bool) error {
		return squashed(c, wire.SetXattr, (*Tx).SetXattr, &wire.SetXattrRequest{Inode: inode, Xattr: &wire.Xattr{Name: []byte(name)}, Remove: remove})
	}
	c.refused(xattr(secret, "user.key", false), errs.Denied)
	c.refused(xattr(shared, accessACL, false), errs.NotPermitted)
	c.refused(xattr(users, "security.capability", false), errs.NotPermitted)
	c.refused(xattr(users, "trusted.a", true), errs.NotPermitted)
	c.must(xattr(users, accessACL, false))
	c.look(func(v View) {
		c.refused(v.Squash(rootSquash, wire.GetExtents.Uses(&wire.ExtentsRequest{Inode: secret})), errs.Denied)
		c.refused(v.Squash(rootSquash, wire.Clone.Uses(&wire.CloneRequest{Inode: users, Source: secret})), errs.Denied)
		c.refused(v.Squash(rootSquash, wire.AwaitLease.Uses(&wire.AwaitLeaseRequest{Inode: secret})), errs.Denied)
		c.refused(v.Squash(rootSquash, wire.ReadDir.Uses(&wire.ReadDirRequest{Inode: closed})), errs.Denied)
		c.refused(v.Squash(rootSquash, wire.Acquire.Uses(&wire.AcquireRequest{Inode: setuid})), errs.NotPermitted)
		c.refused(v.Squash(rootSquash, wire.Clone.Uses(&wire.CloneRequest{Inode: setuid, Source: users})), errs.NotPermitted)
		c.refused(v.Squash(rootSquash, wire.Rename.Uses(&wire.RenameRequest{Parent: closed, NewParent: users})), errs.Denied)
		c.must(v.Squash(rootSquash, wire.Lookup.Uses(&wire.LookupRequest{Parent: closed})))
		c.must(v.Squash(rootSquash, wire.Acquire.Uses(&wire.AcquireRequest{Inode: shared})))
		c.must(v.Squash(rootSquash, wire.Clone.Uses(&wire.CloneRequest{Inode: shared, Source: users})))
	})
}

// squashed makes a change as a client whose certificate squashes root.
func squashed[Request, Reply any](c client, op wire.Op[Request, Reply], run func(*Tx, *Request) (*Reply, error), r *Request) error {
	return under(rootSquash, c, op, run, r)
}

var rootSquash = credentials.Identity{RootSquash: true}

func under[Request, Reply any](id credentials.Identity, c client, op wire.Op[Request, Reply], run func(*Tx, *Request) (*Reply, error), r *Request) error {
	_, err := send(c, func(tx *Tx, r *Request) (*Reply, error) {
		if err := tx.View().Squash(id, op.Uses(r)); err != nil {
			return nil, err
		}
		tx.Limit(id)
		return run(tx, r)
	}, r)
	return err
}

func TestASquashedCommitKeepsItsDataAndGivesRootNothing(t *testing.T) {
	c := newLedger(t).connect()
	roots, users := c.make("roots", syscall.S_IFREG|0o666, 0, 0), c.make("users", syscall.S_IFREG|0o600, 100, 0)
	taken := c.make("taken", syscall.S_IFREG|0o4755, 0, 0)
	type outcome struct{ Mode, UID, Size int64 }
	for inode, want := range map[uint64]outcome{roots: {0o666, 0, 1}, users: {0o4755, access.Nobody, 1}, taken: {0o755, 0, 1}} {
		lease, err := c.acquire(inode, 0, false)
		c.must(err)
		c.must(squashed(c, wire.Commit, func(tx *Tx, r *wire.CommitRequest) (*wire.Changed, error) { return tx.Commit(r, new(Progress)) }, &wire.CommitRequest{
			Inode: inode, Grant: lease.Grant, Extents: []*wire.Extent{{Length: 1, Inline: []byte("x")}},
			Change: &wire.AttrChange{Mode: new(uint32(0o6755)), Uid: new(uint32(0))},
		}))
		c.look(func(v View) {
			n, _ := v.Inode(inode)
			if diff := cmp.Diff(want, outcome{int64(n.Attr.Mode & permissionBits), int64(n.Attr.Uid), n.Attr.Size}); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestSquashHidesTrustedXattrs(t *testing.T) {
	c := newLedger(t).connect()
	all := &wire.Xattrs{Attr: &wire.Attr{Inode: c.make("users", syscall.S_IFREG|0o644, 100, 100)}, Xattrs: []*wire.Xattr{{Name: []byte("trusted.a")}, {Name: []byte("user.a")}}}
	c.look(func(v View) { v.SquashXattrs(rootSquash, all) })
	if len(all.Xattrs) != 1 || string(all.Xattrs[0].Name) != "user.a" {
		t.Errorf("got %v", all.Xattrs)
	}
}

func TestAClientWhoseUsersAreAllSquashedIsThatOneUser(t *testing.T) {
	c, one := newLedger(t).connect(), credentials.Identity{AllSquash: &credentials.Account{UID: 7, GID: 8}}
	tmp, others := c.make("tmp", syscall.S_IFDIR|0o1777, 0, 0), c.make("others", syscall.S_IFREG|0o640, 100, 100)
	groups := c.make("groups", syscall.S_IFREG|0o660, 100, 8)
	_, err := send(c, (*Tx).Link, &wire.LinkRequest{Inode: groups, Parent: tmp, Name: []byte("theirs")})
	c.must(err)
	create := func(parent uint64) error {
		return under(one, c, wire.Create, (*Tx).Create, &wire.CreateRequest{Parent: parent, Name: []byte("new"), Mode: syscall.S_IFREG | 0o600, Uid: 100, Gid: 100})
	}
	c.refused(create(root), errs.Denied)
	c.must(create(tmp))
	var own *wire.Attr
	c.look(func(v View) {
		own, err = v.Lookup(&wire.LookupRequest{Parent: tmp, Name: []byte("new")})
		c.must(err)
		c.refused(v.Squash(one, wire.GetExtents.Uses(&wire.ExtentsRequest{Inode: others})), errs.Denied)
		c.must(v.Squash(one, wire.Acquire.Uses(&wire.AcquireRequest{Inode: groups})))
	})
	if own.Uid != 7 || own.Gid != 8 {
		t.Errorf("its file belongs to %d:%d", own.Uid, own.Gid)
	}
	change := func(inode uint64, to *wire.AttrChange) error {
		return under(one, c, wire.SetAttr, (*Tx).SetAttr, &wire.SetAttrRequest{Inode: inode, Change: to})
	}
	c.refused(change(groups, &wire.AttrChange{Mode: new(uint32(0o666))}), errs.NotPermitted)
	c.refused(change(own.Inode, &wire.AttrChange{Uid: new(uint32(100))}), errs.NotPermitted)
	c.refused(change(own.Inode, &wire.AttrChange{Gid: new(uint32(0))}), errs.NotPermitted)
	c.must(change(own.Inode, &wire.AttrChange{Mode: new(uint32(0)), Uid: new(uint32(7)), Gid: new(uint32(8))}))
	c.refused(under(one, c, wire.Remove, (*Tx).Remove, &wire.RemoveRequest{Parent: tmp, Name: []byte("theirs")}), errs.NotPermitted)
	c.must(under(one, c, wire.Remove, (*Tx).Remove, &wire.RemoveRequest{Parent: tmp, Name: []byte("new")}))
}
