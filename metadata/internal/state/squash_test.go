package state

import (
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steadfs/steadfs/internal/base/errs"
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
	xattr := func(inode uint64, name string) any {
		return &wire.SetXattrRequest{Inode: inode, Xattr: &wire.Xattr{Name: []byte(name)}}
	}
	c.look(func(v View) {
		for request, want := range map[any]error{
			&wire.ExtentsRequest{Inode: secret}:              errs.Denied,
			&wire.CloneRequest{Inode: users, Source: secret}: errs.Denied,
			&wire.AwaitLeaseRequest{Inode: secret}:           errs.Denied,
			&wire.ReadDirRequest{Inode: closed}:              errs.Denied,
			&wire.AcquireRequest{Inode: setuid}:              errs.NotPermitted,
			xattr(secret, "user.key"):                        errs.Denied,
			xattr(shared, accessACL):                         errs.NotPermitted,
			xattr(users, "security.capability"):              errs.NotPermitted,
			xattr(users, accessACL):                          nil,
			&wire.CloneRequest{Inode: setuid, Source: users}: errs.NotPermitted,
			&wire.SetXattrRequest{Inode: users, Xattr: &wire.Xattr{Name: []byte("trusted.a")}, Remove: true}: errs.NotPermitted,
			&wire.LookupRequest{Parent: closed}:                   nil,
			&wire.AcquireRequest{Inode: shared}:                   nil,
			&wire.CloneRequest{Inode: shared, Source: users}:      nil,
			&wire.RenameRequest{Parent: closed, NewParent: users}: errs.Denied,
		} {
			c.refused(v.Squash(request), want)
		}
	})
}

func TestASquashedCommitKeepsItsDataAndGivesRootNothing(t *testing.T) {
	c := newLedger(t).connect()
	roots, users := c.make("roots", syscall.S_IFREG|0o666, 0, 0), c.make("users", syscall.S_IFREG|0o600, 100, 0)
	taken := c.make("taken", syscall.S_IFREG|0o4755, 0, 0)
	c.look(func(v View) {
		for inode, want := range map[uint64]*wire.AttrChange{
			roots: {}, users: {Mode: new(uint32(0o4755)), Uid: new(uint32(nobody))}, taken: {Mode: new(uint32(0o755))},
		} {
			r := &wire.CommitRequest{Inode: inode, Extents: []*wire.Extent{{}}, Change: &wire.AttrChange{Mode: new(uint32(0o6755)), Uid: new(uint32(0))}}
			c.must(v.Squash(r))
			if diff := cmp.Diff(want, r.Change, protocmp.Transform()); diff != "" {
				t.Error(diff)
			}
		}
	})
}

func TestSquashHidesTrustedXattrs(t *testing.T) {
	c := newLedger(t).connect()
	all := &wire.Xattrs{Attr: &wire.Attr{Inode: c.make("users", syscall.S_IFREG|0o644, 100, 100)}, Xattrs: []*wire.Xattr{{Name: []byte("trusted.a")}, {Name: []byte("user.a")}}}
	c.look(func(v View) { v.SquashXattrs(all) })
	if len(all.Xattrs) != 1 || string(all.Xattrs[0].Name) != "user.a" {
		t.Errorf("got %v", all.Xattrs)
	}
}
