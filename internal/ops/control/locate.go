package control

import "context"

// Locate is Resolve for a path that need not exist, so it follows no link.
func (c *Conn) Locate(ctx context.Context, given string) (string, error) {
	return c.fromRoot(ctx, given)
}
