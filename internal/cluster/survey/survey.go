// Package survey asks every daemon of a cluster how it is, all at once.
//
// A survey takes no longer than its context allows, however many nodes are
// frozen. A node that does not answer is down, and keeps what the config file
// says of it.
package survey

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Patience is how long a node has to answer.
const Patience = time.Second

// Ask returns one node's status. If it is down, Problem says why.
func Ask(ctx context.Context, endpoint rpc.Endpoint, n config.Node) *wire.NodeStatus {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	conn := endpoint.Client(n.Address)
	defer conn.Close()
	status, err := wire.Status.Call(ctx, conn, &wire.Empty{})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		status = &wire.NodeStatus{State: wire.StateDown, Problem: "no answer from " + n.Address}
	case err != nil:
		status = &wire.NodeStatus{State: wire.StateDown, Problem: err.Error()}
	case status.Role != n.Role:
		status = &wire.NodeStatus{State: wire.StateDown, Problem: n.Address + " is the " + status.Role + " " + status.Name + ": check the config file"}
	}
	status.Name, status.Role = string(n.Name), n.Role
	if status.Dir == "" {
		status.Dir = n.Dir
	}
	return status
}

// All returns the status of each of nodes, in order.
func All(ctx context.Context, endpoint rpc.Endpoint, nodes []config.Node) []*wire.NodeStatus {
	all := make([]*wire.NodeStatus, len(nodes))
	var asking sync.WaitGroup
	for i, n := range nodes {
		asking.Go(func() { all[i] = Ask(ctx, endpoint, n) })
	}
	asking.Wait()
	return all
}

// Active returns the NameNode that is active under the highest epoch, or nil.
func Active(all []*wire.NodeStatus) *wire.NodeStatus {
	var active *wire.NodeStatus
	for _, s := range all {
		if s.Role == config.RoleNameNode && s.State == wire.StateActive && s.Epoch >= active.GetEpoch() {
			active = s
		}
	}
	return active
}
