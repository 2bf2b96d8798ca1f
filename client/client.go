// Package client is the Go library for SteadFS. It is shaped like package os,
// and needs no mount.
//
// Names are paths from the filesystem's root, with or without a leading slash.
// Nothing leads out of the filesystem: an absolute symbolic link starts at that
// root too, and ".." at the root is the root. Calls act as the process's user,
// groups and umask, as they were at [Connect].
//
// Calls wait through failovers and outages until their context ends. A change
// that was under way may then still happen. A change of names or attributes is
// durable when it returns, and a write once [File.Sync] or [File.Close] has.
//
// Errors are a [*fs.PathError] or an [*os.LinkError] around the [syscall.Errno]
// that a mount would give, so they match [fs.ErrNotExist] and its kin. When the
// context has ended they match its error.
//
// A [Client] and its files are safe for concurrent use.
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errno"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// closePatience outlasts a failover.
const closePatience = 5 * time.Second

// Client is a connection to one cluster. A program needs only one.
type Client struct {
	tree   tree.Tree
	closed atomic.Bool
}

// Connect opens the cluster that a config file describes, with the credentials
// that the file or $STEADFS_CREDENTIALS names. It waits for an active NameNode
// until ctx ends; after that ctx has no effect. Trouble in the background is
// logged through the default slog.Logger.
func Connect(ctx context.Context, configFile string) (*Client, error) {
	cfg, err := config.Load(configFile)
	if err == nil {
		err = cfg.CheckCredentials()
	}
	if err != nil {
		return nil, err
	}
	user, err := processUser()
	if err != nil {
		return nil, err
	}
	if dir := cfg.Security.Credentials; dir != "" {
		user = user.Under(credentials.At(dir).Certificate().Identity)
	}
	inodes, err := vfs.Connect(ctx, daemon.Env{Config: cfg, Network: rpc.TCP{}}, vfs.Options{})
	if err != nil {
		return nil, err
	}
	return &Client{tree: tree.Tree{Client: inodes, User: user}}, nil
}

func processUser() (tree.User, error) {
	user := tree.User{User: access.User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}}
	groups, err := os.Getgroups()
	if err != nil {
		return user, err
	}
	for _, gid := range groups {
		user.Groups = append(user.Groups, uint32(gid))
	}
	// umask(2) reads the mask only by changing it, under the program's other threads.
	status, err := os.ReadFile("/proc/self/status")
	if err == nil {
		_, rest, _ := strings.Cut(string(status), "\nUmask:")
		_, err = fmt.Sscanf(rest, "%o", &user.Umask)
	}
	if err != nil {
		return user, fmt.Errorf("cannot read the umask from /proc: %w", err)
	}
	return user, nil
}

// Close ends the connection; calls that are still running fail. Close files
// first: what they still have buffered gets five seconds to become durable, and
// an error means that it may be lost.
func (c *Client) Close() error {
	if c.closed.Swap(true) {
		return fs.ErrClosed
	}
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	return c.tree.Client.Shutdown(ctx)
}

// do makes a call about a name.
func (c *Client) do(ctx context.Context, op, name string, call func() error) error {
	if err := c.try(ctx, call); err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// try makes a call, and gives its error the form that package os would.
func (c *Client) try(ctx context.Context, call func() error) error {
	if c.closed.Load() {
		return fs.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := call()
	number, exact := errno.Of(err)
	_, ours := errors.AsType[errs.Kind](err)
	switch {
	case exact:
		return number
	case !ours || ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return err
	}
	return fmt.Errorf("%w: %w", number, err)
}

// Put stores all of r as a file, atomically: the name leads to the whole,
// durable file, or after any failure or crash to what it did before. flag is 0,
// or [os.O_EXCL] to fail if the name exists. The file is always a new one, with
// the mode perm less the umask.
func (c *Client) Put(ctx context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error {
	return c.do(ctx, "put", name, func() error {
		if flag&^os.O_EXCL != 0 {
			return errs.Invalid
		}
		return c.tree.Put(ctx, name, r, unixMode(perm), flag == 0)
	})
}
