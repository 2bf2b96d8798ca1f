package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Current is e with its config under the newest roster.
func (e Env) Current() Env {
	e.Config = e.Config.Current()
	return e
}

// AsMember runs a daemon and keeps its roster current. It ends with config.ErrRemoved
// once the node is no longer a member.
func (e Env) AsMember(ctx context.Context, run func(context.Context, Env) error) error {
	e.Config = e.Config.Learning()
	defer nameservice.Follow(e.Config, e.Network, e.Log)()
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() {
		e.OnRoster(ctx, func(cfg *config.Config) {
			if cfg.Removed(e.Name) {
				stop()
			}
		})
	})
	err := run(ctx, e.Current())
	if e.Config.Current().Removed(e.Name) {
		return errors.Join(fmt.Errorf("%s: %w", e.Name, config.ErrRemoved), err)
	}
	return err
}

// OnRoster calls follow with the current config, and again at each change, until ctx ends.
func (e Env) OnRoster(ctx context.Context, follow func(*config.Config)) {
	for ctx.Err() == nil {
		cfg, changed := e.Config.Watch()
		follow(cfg)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// ServeRoster answers wire.GetRoster. active is nil but for a NameNode.
func (e Env) ServeRoster(server *rpc.Server, active func() bool) {
	wire.GetRoster.Handle(server, func(ctx context.Context, r *wire.RosterRequest) (*wire.RosterReply, error) {
		for {
			cfg, changed := e.Config.Watch()
			reply := &wire.RosterReply{Active: active != nil && active()}
			if cfg.Roster().GetVersion() > r.After {
				reply.Roster = cfg.Roster()
			}
			if reply.Roster != nil || !r.Wait {
				return reply, nil
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	})
}
