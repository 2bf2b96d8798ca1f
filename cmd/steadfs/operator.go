package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// operatorPatience outlasts a failover.
	operatorPatience = 8 * time.Second
	operatorPoll     = 250 * time.Millisecond
	maxSymlinks      = 40
)

// operator is a command's connection to the active NameNode. It implements rpc.Caller.
type operator struct {
	*nameservice.Service
	env daemon.Env
	cmd *cobra.Command
	out io.Writer
}

// operate makes a RunE of run. Its context lasts for as long as a NameNode
// serves, so that slow work has no limit and a dead cluster is soon reported.
func operate(run func(ctx context.Context, o *operator, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		env, err := clientEnv(cmd)
		if err != nil {
			return err
		}
		o := &operator{nameservice.Connect(env.Config, env.Network), env, cmd, cmd.OutOrStdout()}
		defer o.Close()
		ctx, cancel := context.WithCancelCause(cmd.Context())
		var watching sync.WaitGroup
		watching.Go(func() { cancel(o.watch(ctx)) })
		defer watching.Wait()
		defer cancel(nil)
		if err = run(ctx, o, args); err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}
}

func (o *operator) watch(ctx context.Context) error {
	for pace.Sleep(ctx, operatorPoll) {
		soon, cancel := context.WithTimeout(ctx, operatorPatience)
		_, err := wire.GetAttr.Call(soon, o, &wire.InodeRequest{Inode: uint64(ids.Root)})
		cancel()
		if errors.Is(err, errs.Unavailable) {
			return fmt.Errorf("cannot reach the cluster (%w): see 'steadfs status'", err)
		}
	}
	return nil
}

// resolve finds a path that is inside a mount, or else is from the filesystem's
// root. It follows symbolic links, and never enters the mount, which may hang.
func (o *operator) resolve(ctx context.Context, given string) (string, *wire.Attr, error) {
	if given == "" {
		return "", nil, errs.NotFound.Errorf("the path is empty: give one, such as /")
	}
	for links, wanted := 0, given; links < maxSymlinks; links++ {
		inside, err := o.fromRoot(ctx, wanted)
		if err != nil {
			return "", nil, err
		}
		for ; links < maxSymlinks; links++ {
			found, attr, rest, err := o.descend(ctx, inside)
			if err != nil || attr.Mode&syscall.S_IFMT != syscall.S_IFLNK {
				return found, attr, err
			}
			if wanted = path.Join(string(attr.Target), rest); path.IsAbs(wanted) {
				break
			}
			inside = path.Join(path.Dir(found), wanted)
		}
		if mount, _ := mountpoint.Split(wanted); mount == "" && links < maxSymlinks {
			return "", nil, errs.NotFound.Errorf("%q is a symbolic link that leads out of the filesystem, to %q", given, wanted)
		}
	}
	return "", nil, errs.Loop.Errorf("%q leads through too many symbolic links", given)
}

func (o *operator) fromRoot(ctx context.Context, given string) (string, error) {
	mount, rest := mountpoint.Split(given)
	if mount == "" {
		return path.Join("/", given), nil
	}
	host, _ := os.Hostname()
	sessions, err := wire.ListSessions.Call(ctx, o, new(wire.Empty))
	if err == nil && !slices.ContainsFunc(sessions.Sessions, func(s *wire.SessionReport) bool {
		return s.Info.GetHost() == host && string(s.Info.GetMountpoint()) == mount
	}) {
		err = errs.Invalid.Errorf("the mount at %q is not one of this cluster's: name its cluster with --config, or give the path from the filesystem's root", mount)
	}
	return rest, err
}

// descend stops at the first symbolic link.
func (o *operator) descend(ctx context.Context, inside string) (found string, attr *wire.Attr, rest string, err error) {
	attr, err = wire.GetAttr.Call(ctx, o, &wire.InodeRequest{Inode: uint64(ids.Root)})
	for found, rest = "/", inside[1:]; err == nil && rest != "" && attr.Mode&syscall.S_IFMT != syscall.S_IFLNK; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		found = path.Join(found, name)
		attr, err = wire.Lookup.Call(ctx, o, &wire.LookupRequest{Parent: attr.Inode, Name: []byte(name)})
	}
	if errors.Is(err, errs.NotFound) || errors.Is(err, errs.NotDir) || errors.Is(err, errs.Stale) {
		err = errs.NotFound.Errorf("%q does not exist: give a path inside a mount, or from the filesystem's root", inside)
	}
	return found, attr, rest, err
}
