package ha

import (
	"context"

	"github.com/steadfs/steadfs/ha/internal/backups"
	"github.com/steadfs/steadfs/ha/internal/controller"
	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
)

// An HA policy is where the journal is kept, and who elects. The NameNode and the
// controller are the same under each:
//
//	replicated    on JournalNodes          ZKFCs, by ZooKeeper or a lock file
//	shared-store  in a shared directory    ZKFCs, by a lock file in that directory
//	standalone    in a local directory     the NameNode's own process, unopposed
//
// The functions below are what it adds to other daemons. Each works until its
// context ends, or returns at once if the config gives it nothing to do.

// BesideNameNode runs in the process of the NameNode env.Name.
func BesideNameNode(ctx context.Context, env daemon.Env) {
	if env.Config.HA.Election == config.ElectionNone {
		controller.New(env, new(election.Solo)).Run(ctx)
	}
}

// WhileActive runs during each term of the NameNode env.Name. It asks for a backup
// when standbys are too few, and retires one when they are too many.
func WhileActive(term context.Context, env daemon.Env) { backups.KeepStandbys(term, env) }

// Launch starts a daemon of a backup, as a process that survives its parent's crash.
type Launch = backups.Launch

// Process is what Launch started.
type Process = backups.Process

// ServeOffer runs in the process of the node env.Name, and carries the backups
// that it offers to.
func ServeOffer(ctx context.Context, env daemon.Env, launch Launch) {
	for _, h := range env.Config.Hosts() {
		if h.Name == env.Name {
			backups.Serve(ctx, env, h, launch)
		}
	}
}
