package vfs

import (
	"context"
	"encoding/binary"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The names of the POSIX ACLs, whose values are in the kernel's binary form.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

// Xattr is an extended attribute.
type Xattr struct {
	Name  string
	Value []byte
}

// Xattrs returns all of an inode's extended attributes. Their values must not be changed.
func (c *Client) Xattrs(ctx context.Context, inode Inode) ([]Xattr, error) {
	attr, err := c.GetAttr(ctx, inode)
	if err != nil || !attr.HasXattrs {
		return nil, err
	}
	if f := c.files.get(inode); f != nil && f.modePending() {
		// The new mode changes the ACL.
		if err := c.commit(ctx, inode); err != nil {
			return nil, err
		}
	}
	all := c.cache.Xattrs(inode)
	if all == nil {
		ctx, cancel := c.bound(ctx)
		defer cancel()
		ticket := c.cache.Ticket()
		reply, err := wire.GetXattrs.Call(ctx, c.nameNodes, &wire.InodeRequest{Inode: uint64(inode), Holder: ticket.Holder})
		if err != nil {
			return nil, c.forgetIfGone(inode, err)
		}
		c.cache.PutXattrs(ticket, reply)
		all = reply.Xattrs
	}
	xattrs := make([]Xattr, len(all))
	for i, x := range all {
		xattrs[i] = Xattr{string(x.Name), x.Value}
	}
	return xattrs, nil
}

// GetXattr returns one value, or fails with errs.NoAttribute.
func (c *Client) GetXattr(ctx context.Context, inode Inode, name string) ([]byte, error) {
	xattrs, err := c.Xattrs(ctx, inode)
	if err != nil {
		return nil, err
	}
	for _, x := range xattrs {
		if x.Name == name {
			return x.Value, nil
		}
	}
	return nil, errs.NoAttribute
}

// XattrOptions adjusts SetXattr.
type XattrOptions struct {
	MustCreate, MustReplace bool
	// ClearSetgid is for an ACL set by someone outside the file's group.
	ClearSetgid bool
}

// SetXattr sets an extended attribute. It keeps no hold on value.
func (c *Client) SetXattr(ctx context.Context, inode Inode, name string, value []byte, options XattrOptions) error {
	if _, done, err := c.did(ctx, actSetXattr, actSetAttr); done {
		return err
	}
	if permissions, ok := plainACL(value); ok && name == AccessACL && options == (XattrOptions{}) {
		// cp -a sets such an ACL on every file; as a mode it can ride in a commit.
		if attr, err := c.GetAttr(ctx, inode); err == nil && !attr.HasXattrs && attr.Version == 0 {
			_, err = c.SetAttr(ctx, inode, Change{Mode: new(attr.Mode&^0o777 | permissions)})
			return err
		}
	}
	return c.setXattr(ctx, &wire.SetXattrRequest{
		Inode: uint64(inode), Xattr: &wire.Xattr{Name: []byte(name), Value: append([]byte(nil), value...)},
		MustCreate: options.MustCreate, MustReplace: options.MustReplace, ClearSetgid: options.ClearSetgid,
	})
}

// RemoveXattr removes an extended attribute, or fails with errs.NoAttribute.
func (c *Client) RemoveXattr(ctx context.Context, inode Inode, name string) error {
	if _, done, err := c.did(ctx, actSetXattr); done {
		return err
	}
	return c.setXattr(ctx, &wire.SetXattrRequest{Inode: uint64(inode), Xattr: &wire.Xattr{Name: []byte(name)}, Remove: true})
}

func (c *Client) setXattr(ctx context.Context, request *wire.SetXattrRequest) error {
	if err := c.commit(ctx, Inode(request.Inode)); err != nil {
		return err
	}
	_, err := mutate(ctx, c, wire.SetXattr, request, naming{})
	return c.forgetIfGone(Inode(request.Inode), err)
}

// plainACL returns the permission bits of an ACL that says no more than they do.
func plainACL(value []byte) (permissions uint32, ok bool) {
	const version, headerSize, entrySize = 2, 4, 8
	tags := []uint16{0x01, 0x04, 0x20} // owner, group, others
	if len(value) != headerSize+len(tags)*entrySize || binary.LittleEndian.Uint32(value) != version {
		return 0, false
	}
	for i, tag := range tags {
		entry := value[headerSize+i*entrySize:]
		bits := binary.LittleEndian.Uint16(entry[2:])
		if binary.LittleEndian.Uint16(entry) != tag || bits > 7 {
			return 0, false
		}
		permissions = permissions<<3 | uint32(bits)
	}
	return permissions, true
}
