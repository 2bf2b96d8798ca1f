package controller

import (
	"context"
	"net"
	"sync"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Failover asks a ZKFC to make its NameNode the active one, and returns once it serves.
var Failover = rpc.Method[wire.Empty, wire.Empty]{Name: "ZKFC.Failover", Role: credentials.Admin}

// Serve runs the controller, and answers for it on l, until ctx ends or it is retired.
func (c *Controller) Serve(ctx context.Context, l net.Listener) {
	ctx, retire := context.WithCancel(ctx)
	defer retire()
	server := c.env.Endpoint().Server(c.env.Log)
	daemon.HandleStatus(server, func(context.Context, *wire.Empty) (*wire.NodeStatus, error) {
		status := c.env.Status(config.RoleZKFC, "")
		status.Name, status.Problem = string(config.NameNode{Name: c.env.Name}.ZKFCName()), *c.problem.Load()
		status.Ready = status.Problem == ""
		return status, nil
	})
	c.env.ServeRoster(server, nil)
	Failover.Handle(server, func(ctx context.Context, _ *wire.Empty) (*wire.Empty, error) {
		return &wire.Empty{}, c.handOver(ctx)
	})
	wire.Retire.Handle(server, func(context.Context, *wire.Empty) (*wire.Empty, error) {
		retire()
		return &wire.Empty{}, nil
	})
	// The address is held to the last: it is what keeps a successor from starting.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { server.Serve(serving, l) })
	c.Run(ctx)
	stop()
	running.Wait()
}
