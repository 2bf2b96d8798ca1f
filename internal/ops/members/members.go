// Package members is an operator's hand on the roster: it asks for a change of members, and
// watches the active NameNode carry it out.
//
// Safety is the NameNode's to judge. A change goes on if its caller leaves, and asking for it
// again only waits for it.
package members

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	poll = 100 * time.Millisecond
	// levelWait covers the moment that a new or just upgraded cluster takes to raise its feature level.
	levelWait = 5 * time.Second
)

// Changer changes one cluster's roster.
type Changer struct {
	Env daemon.Env
	// Active reaches the active NameNode.
	Active rpc.Caller
	// Say is told how a change goes, whenever that is news.
	Say func(string)
	// Failover moves the active role.
	Failover func(ctx context.Context, from, to ids.Node) error
}

func operator() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the certificate still says who
	return wire.Text(name + "@" + host)
}

// ask makes a call that answers with the roster, and remembers that.
func ask[Request any](ctx context.Context, c Changer, op wire.Op[Request, wire.Roster], request *Request) (*wire.Roster, error) {
	r, err := op.Call(ctx, c.Active, request)
	for began := time.Now(); errors.Is(err, errs.Unsupported) && time.Since(began) < levelWait && pace.Sleep(ctx, poll); {
		r, err = op.Call(ctx, c.Active, request)
	}
	if err != nil {
		return nil, err
	}
	c.Env.Config.Learn(r)
	_ = c.Env.Config.Remember() // doctor says if that cannot be done
	return r, nil
}

// Current is the config under the roster that the active NameNode has now.
func (c Changer) Current(ctx context.Context) (*config.Config, error) {
	_, err := ask(ctx, c, wire.ReadRoster, new(wire.Empty))
	return c.Env.Config.Current(), err
}

// Set changes a setting, or with an empty value leaves it to the config files again.
func (c Changer) Set(ctx context.Context, key, value string) error {
	if err := c.requireUpgraded(ctx); err != nil {
		return err
	}
	_, err := ask(ctx, c, wire.ChangeSetting, &wire.SettingRequest{Key: key, Value: value, By: operator()})
	return err
}

// requireUpgraded refuses a change that a running daemon would not learn of.
func (c Changer) requireUpgraded(ctx context.Context) error {
	for _, s := range survey.All(ctx, c.Env.Endpoint(), c.Env.Config.Current().Nodes()) {
		if s.State != wire.StateDown && s.FeatureLevel < wire.LevelHolds {
			return errs.Unsupported.Errorf("%s runs %s, which would not learn of the change: upgrade it first", s.Name, s.Version)
		}
	}
	return nil
}

// Add begins to add a member. Its daemons may then be started.
func (c Changer) Add(ctx context.Context, m *wire.Member) error {
	if err := c.requireUpgraded(ctx); err != nil {
		return err
	}
	_, err := ask(ctx, c, wire.AddMember, &wire.MemberRequest{Member: m, By: operator()})
	return err
}

// Remove begins to remove a member. If that is the active NameNode, a standby takes over first.
func (c Changer) Remove(ctx context.Context, name string) error {
	if err := c.requireUpgraded(ctx); err != nil {
		return err
	}
	if err := c.relieve(ctx, name); err != nil {
		return err
	}
	signs, elects := c.hasAuthority(ctx, name), c.lastBesideZooKeeper(name)
	_, err := ask(ctx, c, wire.RemoveMember, &wire.MemberRequest{Member: &wire.Member{Name: name}, By: operator()})
	if err == nil && signs != "" {
		c.Say(fmt.Sprintf("Note: the certificate authority is on %s. Move its directory 'authority' to another NameNode's host, or no host can join and no certificate renews itself", signs))
	}
	if err == nil && elects != "" {
		c.Say(fmt.Sprintf("Warning: %s has no other member, but is a ZooKeeper server. Keep that running until the ensemble has been changed: without its majority there is no failover", elects))
	}
	return err
}

// lastBesideZooKeeper returns the machine of a member that is the last on a ZooKeeper server.
func (c Changer) lastBesideZooKeeper(name string) (machine string) {
	cfg := c.Env.Config.Current()
	for _, server := range cfg.HA.ZooKeeper.Servers() {
		there := slices.DeleteFunc(cfg.Nodes(), func(n config.Node) bool { return config.Machine(n.Address) != config.Machine(server) })
		if len(there) > 0 && !slices.ContainsFunc(there, func(n config.Node) bool { return string(n.Entry) != name }) {
			return config.Machine(server)
		}
	}
	return ""
}

// hasAuthority returns the machine of a NameNode that has the certificate authority and is the only one there.
func (c Changer) hasAuthority(ctx context.Context, name string) (machine string) {
	nameNodes := c.Env.Config.Current().NameNodes
	i := slices.IndexFunc(nameNodes, func(n config.NameNode) bool { return string(n.Name) == name })
	if i < 0 {
		return ""
	}
	machine = config.Machine(nameNodes[i].Address)
	if slices.ContainsFunc(nameNodes, func(n config.NameNode) bool { return string(n.Name) != name && config.Machine(n.Address) == machine }) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	conn := c.Env.Endpoint().Client(nameNodes[i].Address)
	defer conn.Close()
	if _, err := wire.ExtendCertificate.Call(ctx, conn, new(wire.Empty)); err != nil && !errors.Is(err, errs.Denied) {
		return ""
	}
	return machine
}

func (c Changer) relieve(ctx context.Context, name string) error {
	var nodes []config.Node
	for _, n := range c.Env.Config.Current().NameNodes {
		nodes = append(nodes, n.Node())
	}
	all := survey.All(ctx, c.Env.Endpoint(), nodes)
	active := survey.Active(all)
	if active.GetName() != name {
		return nil
	}
	standbys := slices.DeleteFunc(all, func(s *wire.NodeStatus) bool { return !standsBy(s, active) })
	if len(standbys) < 2 {
		return errs.Busy.Errorf("%s is active, and without it no standby would be left: add a NameNode first, or use 'steadfs member replace'", name)
	}
	c.Say(fmt.Sprintf("%s is active: failing over to %s", name, standbys[0].Name))
	if err := c.Failover(ctx, ids.Node(name), ids.Node(standbys[0].Name)); err != nil {
		return err
	}
	// It must not be the only standby that the new active can see.
	for began := time.Now(); time.Since(began) < levelWait && pace.Sleep(ctx, poll); {
		all = survey.All(ctx, c.Env.Endpoint(), nodes)
		if slices.ContainsFunc(all, func(s *wire.NodeStatus) bool { return s.Name != name && standsBy(s, survey.Active(all)) }) {
			break
		}
	}
	return nil
}

func standsBy(s, active *wire.NodeStatus) bool {
	return s.State == wire.StateStandby && s.Ready && s.Txid >= max(active.GetCheckpoint(), 1)
}

// Await returns once a member has joined, or has left if leaving is set.
func (c Changer) Await(ctx context.Context, name string, leaving bool) error {
	for said := ""; ; {
		rows, err := c.List(ctx, name)
		switch {
		case err != nil:
			return err
		case len(rows) == 0 && leaving, len(rows) > 0 && rows[0].Standing == Member && !leaving && rows[0].Detail == "":
			return nil
		case len(rows) == 0 || (rows[0].Standing == Leaving) != leaving:
			return errs.Stale.Errorf("the change of %s has been undone: see 'steadfs config history'", name)
		case rows[0].Detail != said && rows[0].Detail != "":
			said = rows[0].Detail
			c.Say(name + ": " + said)
		}
		if !pace.Sleep(ctx, 5*poll) {
			return fmt.Errorf("%w; the change goes on: see 'steadfs member list'", ctx.Err())
		}
	}
}
