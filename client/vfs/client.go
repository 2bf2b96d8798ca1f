// Package vfs is the inode-level client of a SteadFS cluster.
package vfs

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/errs"
)

// Options adjusts a Client. The zero value is the default.
type Options struct {
	// Mountpoint is shown by status; empty for a client that is not a mount.
	Mountpoint string
	// Timeout makes a call fail after waiting so long. Zero waits for ever.
	Timeout time.Duration
	// CacheTime is how long names and attributes are trusted. Zero means one
	// second; a negative value turns the caches off.
	CacheTime time.Duration
}

// Client is one session with a cluster.
type Client struct{}

// Connect opens a session. ctx covers only the opening.
func Connect(context.Context, daemon.Env, Options) (*Client, error) {
	return nil, errs.Unsupported.Errorf("the client is not written yet")
}

// Close commits what is buffered and ends the session.
func (c *Client) Close() error { return nil }
