package vfs

import "context"

// Gather returns a file's attributes once all that any client had buffered for it has
// been committed. It takes the lease for a moment, and changes nothing.
func (c *Client) Gather(ctx context.Context, inode Inode) (Attr, error) {
	h, err := c.Open(ctx, inode, OpenOptions{Write: true})
	if err != nil {
		return Attr{}, err
	}
	defer h.Release()
	if err := h.withLease(ctx, false, func(*file) error { return nil }); err != nil {
		return Attr{}, err
	}
	err = c.commit(ctx, inode)
	return h.Attr(), err
}
