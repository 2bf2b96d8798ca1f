// Package backups keeps a cluster's standbys at the wanted number, with backup
// NameNodes on hosts that have offered to carry them.
//
// A backup is an ordinary NameNode and ZKFC. Its name and addresses follow from
// the config file, so nothing here is journaled and nobody needs telling of it.
// Nor does safety rest on anything here, save that:
//
//   - A NameNode that leads refuses to be retired.
//   - A backup's directory may hold the only state that is left. It is removed only
//     while no process has it, and an active NameNode is well without it.
package backups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// askLimit is how long one host has to start a backup before the next is asked.
const askLimit = 2 * time.Minute

// lookInterval is how often to see how things stand.
func lookInterval(cfg *config.Config) time.Duration {
	return min(cfg.HA.BackupDelay.Duration/4, time.Second)
}

// census is the NameNodes that could take over from the active.
type census struct {
	// active is nil if no NameNode says that it is.
	active *wire.NodeStatus
	// standbys are healthy and have a ZKFC. The hosted ones come last.
	standbys []config.NameNode
	// current counts those of them that have all of the active's checkpoint.
	current int
}

func count(ctx context.Context, env daemon.Env) (c census) {
	members := env.Config.Current().Members()
	var nodes []config.Node
	for _, n := range members {
		nodes = append(nodes, n.Node(), n.ZKFC())
	}
	all := survey.All(ctx, env.Endpoint(), nodes)
	c.active = survey.Active(all)
	for i, n := range members {
		if own, zkfc := all[2*i], all[2*i+1]; own.State == wire.StateStandby && own.Ready && zkfc.State != wire.StateDown {
			if c.standbys = append(c.standbys, n); own.Txid >= max(c.active.GetCheckpoint(), 1) {
				c.current++
			}
		}
	}
	return c
}

// KeepStandbys is the part of the active NameNode env.Name, until ctx ends.
func KeepStandbys(ctx context.Context, env daemon.Env) {
	if len(env.Config.Hosts()) == 0 {
		return
	}
	ha := env.Config.HA
	var (
		balance  int // the sign of the standbys over the wanted number
		due      time.Time
		failures int
	)
	for ok := true; ok; ok = pace.Sleep(ctx, lookInterval(env.Config)) {
		c := count(ctx, env)
		// An active that is unwell could judge nobody, and a backup would be as unwell.
		if c.active.GetName() != string(env.Name) || !c.active.Ready {
			balance = 0
			continue
		}
		now := cmp.Compare(len(c.standbys), ha.Standbys)
		if now > 0 && (c.current < len(c.standbys) || c.standbys[len(c.standbys)-1].Host == "") {
			now = 0
		}
		if now != balance {
			balance, due, failures = now, time.Now().Add(ha.BackupDelay.Duration), 0
		}
		switch {
		case time.Now().Before(due):
		case balance > 0:
			retire(ctx, env, c.standbys[len(c.standbys)-1])
			due = time.Now().Add(ha.BackupDelay.Duration)
		case balance < 0 && (ha.BackupRetries < 0 || failures <= ha.BackupRetries):
			if err := grow(ctx, env, c); err != nil && ctx.Err() == nil {
				failures++
				env.Log.Warn("no host has started a backup", "attempt", failures, "last", ha.BackupRetries >= 0 && failures > ha.BackupRetries, "error", err)
			}
			due = time.Now().Add(ha.BackupRetryInterval.Duration)
		}
	}
}

func retire(ctx context.Context, env daemon.Env, n config.NameNode) {
	if err := askToRetire(ctx, env, n.Address); err != nil {
		env.Log.Warn("cannot retire a surplus backup", "backup", n.Name, "error", err)
	} else {
		env.Log.Info("retired a surplus backup", "backup", n.Name)
	}
}

func askToRetire(ctx context.Context, env daemon.Env, address string) error {
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	conn := env.Endpoint().Client(address)
	defer conn.Close()
	_, err := wire.Retire.Call(ctx, conn, new(wire.Empty))
	return err
}

// grow asks one host after another until one has started a backup.
func grow(ctx context.Context, env daemon.Env, c census) error {
	cfg := env.Config.Current()
	hosts := slices.DeleteFunc(cfg.Hosts(), func(h config.Host) bool {
		return slices.Contains(cfg.HA.BackupExclude, string(h.Name)) || slices.Contains(cfg.HA.BackupExclude, config.Machine(h.Address))
	})
	if len(hosts) == 0 {
		return errors.New("backup-exclude in [ha] names every host that makes an offer")
	}
	living := slices.DeleteFunc(cfg.Members(), func(n config.NameNode) bool { return n.Name != env.Name && !slices.Contains(c.standbys, n) })
	offers := survey.Offers(ctx, env.Endpoint(), hosts)
	slices.SortStableFunc(offers, func(a, b survey.Offer) int { return slices.Compare(nearness(cfg, a, living), nearness(cfg, b, living)) })
	var refusals error
	for _, o := range offers {
		err := o.Err
		if err == nil {
			err = ask(ctx, env, o, c.active.Txid)
		}
		if err == nil {
			return nil
		}
		refusals = errors.Join(refusals, fmt.Errorf("%s: %w", o.Host.Name, err))
	}
	return refusals
}

// nearness counts the NameNodes that would be lost with a host's machine, then
// those lost with its rack, then the backups that it has.
func nearness(cfg *config.Config, o survey.Offer, living []config.NameNode) []int {
	var machine, rack int
	for _, n := range living {
		if config.Machine(n.Address) == config.Machine(o.Host.Address) {
			machine++
		}
		if o.Host.Rack != "" && cfg.RackOf(n.Address) == o.Host.Rack {
			rack++
		}
	}
	return []int{machine, rack, int(o.Answer.GetCount())}
}

func ask(ctx context.Context, env daemon.Env, o survey.Offer, txid uint64) error {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	conn := env.Endpoint().Client(o.Host.Address)
	defer conn.Close()
	backup, err := wire.HostBackup.Call(ctx, conn, &wire.BackupRequest{Group: env.Config.HA.BackupGroup, Count: o.Answer.Count, Txid: txid})
	if err == nil {
		env.Log.Info("a backup stands by", "backup", backup.Name, "host", o.Host.Name)
	}
	return err
}
