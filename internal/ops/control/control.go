// Package control is an operator's connection to the active NameNode.
//
// Work on it has no time limit while a NameNode serves, and ends soon after none does.
package control

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// Patience is how long an operator waits for a NameNode. It outlasts a failover.
	Patience = 8 * time.Second
	poll     = 250 * time.Millisecond
)

// Conn sends wire's calls to the active NameNode. It implements rpc.Caller.
type Conn struct{ *nameservice.Service }

// With connects, and runs work under a context that lasts for as long as a NameNode serves.
func With(ctx context.Context, env daemon.Env, work func(context.Context, *Conn) error) error {
	c := &Conn{nameservice.Connect(env.Config, env.Network)}
	defer c.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { cancel(c.watch(ctx)) })
	defer watching.Wait()
	defer cancel(nil)
	err := work(ctx, c)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// watch returns an error once no NameNode answers, or nil when ctx ends.
func (c *Conn) watch(ctx context.Context) error {
	for pace.Sleep(ctx, poll) {
		_, err := Reach(ctx, func(ctx context.Context) (*wire.Attr, error) {
			return wire.GetAttr.Call(ctx, c, &wire.InodeRequest{Inode: uint64(ids.Root)})
		})
		if errors.Is(err, errs.Unavailable) {
			return err
		}
	}
	return nil
}

// Reach makes one attempt on the cluster, and says so if that is away for longer than Patience.
func Reach[T any](ctx context.Context, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	result, err := attempt(ctx)
	if errors.Is(err, errs.Unavailable) {
		err = fmt.Errorf("cannot reach the cluster (%w): see 'steadfs status'", err)
	}
	return result, err
}
