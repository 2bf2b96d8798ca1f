package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

// Convert moves a stopped cluster's journal to where the config to keeps it. here
// lists the nodes of either config that belong on this machine.
//
// The history crosses in the NameNodes' state. It returns those that it has
// brought up to date: each of both configs that is here. The others will copy one.
func Convert(ctx context.Context, env daemon.Env, to *config.Config, here []ids.Node) (current []ids.Node, err error) {
	if err := requireStopped(ctx, env); err != nil {
		return nil, err
	}
	move := journal.Move{To: to, Here: here}
	var carriers []*namenode
	for _, nn := range env.Config.NameNodes {
		stays := func(other config.NameNode) bool { return other.Name == nn.Name && other.Dir == nn.Dir }
		if !slices.Contains(here, nn.Name) || !slices.ContainsFunc(to.NameNodes, stays) {
			continue
		}
		env.Name = nn.Name
		n, closeAll, failure := open(env)
		if failure != nil {
			return nil, failure
		}
		defer func() { err = errors.Join(err, closeAll()) }()
		carriers, move.Applied = append(carriers, n), max(move.Applied, n.store.Applied())
	}
	if len(carriers) == 0 {
		return nil, errs.Invalid.Errorf("this machine has no NameNode that stays in the cluster: run this on one that has")
	}
	move.Keep = func(w *journal.Writer) error {
		for _, n := range carriers {
			err := w.CatchUp(ctx, n.store.Applied(), func(records []journal.Record) error { return n.store.Apply(records, nil) })
			if errors.Is(err, errs.Trimmed) {
				continue
			}
			if err := errors.Join(err, n.store.Checkpoint(ctx)); err != nil {
				return fmt.Errorf("cannot bring %s up to date: %w", n.self.Name, err)
			}
			current = append(current, n.self.Name)
		}
		if len(current) == 0 {
			return errs.Trimmed.Errorf("%s is too far behind the journal: start the cluster until it has caught up, then convert", carriers[0].self.Name)
		}
		return nil
	}
	err = move.Run(ctx, env)
	return current, err
}

func requireStopped(ctx context.Context, env daemon.Env) error {
	var nodes []config.Node
	for _, n := range env.Config.Members() {
		nodes = append(nodes, n.Node())
	}
	for _, status := range survey.All(ctx, env.Endpoint(), nodes) {
		if status.State != wire.StateDown {
			return errs.Busy.Errorf("%s is running: stop the cluster first", status.Name)
		}
	}
	return nil
}
