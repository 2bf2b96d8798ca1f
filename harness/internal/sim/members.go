package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal"
)

const maxGuests = 24

func (c *cluster) makeGuests() {
	for i := range maxGuests {
		host := fmt.Sprint("guest", i+1)
		c.guests = append(c.guests, &node{cluster: c, host: host, name: ids.Node(host), disk: memdisk.New(), luck: c.Dice(uint64(3000 + i))})
	}
}

// recall is the config of a new process. Half the time its host has failed to remember the roster.
func (n *node) recall() *config.Config {
	cfg := n.config.Apart()
	if cfg.Learn(n.given); n.known != nil && n.luck.IntN(2) == 0 {
		cfg.Learn(n.known.Current().Roster())
	}
	n.known = cfg
	return cfg.Current()
}

func (n *node) live(p *process, env daemon.Env) error {
	if n.role == config.RoleMount {
		return n.body(p.life, env, p)
	}
	return env.AsMember(p.life, func(ctx context.Context, env daemon.Env) error { return n.body(ctx, env, p) })
}

func (c *cluster) amend(op wire.Op[wire.MemberRequest, wire.Roster], m *wire.Member) (r *wire.Roster) {
	c.await(func() (err error) {
		ctx, cancel := context.WithTimeout(c.life, 5*time.Second)
		defer cancel()
		r, err = op.Call(ctx, c.service, &wire.MemberRequest{Member: m})
		return err
	})
	return r
}

// enrol begins to add a JournalNode or a DataNode, and does not start it.
func (c *cluster) enrol(role string) *node {
	n, run := c.guests[c.admitted], journal.RunNode
	if c.admitted++; role == config.RoleDataNode {
		run = blocks.RunDataNode
	}
	n.role, n.body = role, func(ctx context.Context, env daemon.Env, _ *process) error { return run(ctx, env) }
	c.log.Warn("ADD", "member", n.host, "role", role)
	n.given = c.amend(wire.AddMember, &wire.Member{Name: n.host, Role: role, Address: n.address(), Dirs: []string{"/data"}})
	return n
}

func (n *node) awaitRoster(what string, done func(*wire.Roster) bool) {
	n.await(func() error {
		r, err := call(n.cluster, n.service, wire.ReadRoster.Method)
		return errors.Join(err, errIf(err == nil && !done(r), "%s has not %s", n.host, what))
	})
}

func (n *node) awaitJoined() {
	n.awaitWell()
	n.awaitRoster("joined", func(r *wire.Roster) bool { return n.role != config.RoleJournalNode || r.Member(n.host).GetVoter() })
}

func (n *node) resign() {
	n.log.Warn("REMOVE", "member", n.host)
	n.amend(wire.RemoveMember, &wire.Member{Name: n.host})
}

// awaitGone requires that the node also stops by itself.
func (n *node) awaitGone() {
	n.awaitRoster("left", func(r *wire.Roster) bool { return r.HasRemoved(n.host) })
	n.await(func() error {
		return errIf(n.process.Load().life.Err() == nil, "%s runs on although it is removed", n.host)
	})
}

// changeMembers adds members and removes them again, among the other lanes' faults.
func (n *nemesis) changeMembers(dice *rand.Rand) {
	roles := pick(dice, []string{config.RoleJournalNode}, []string{config.RoleJournalNode, config.RoleJournalNode}, []string{config.RoleDataNode})
	var guests []*node
	for _, role := range roles[:min(len(roles), maxGuests-n.admitted)] {
		guests = append(guests, n.enrol(role))
	}
	for _, g := range guests {
		n.Sleep(between(dice, 0, 500*time.Millisecond))
		g.start()
	}
	for _, g := range guests {
		g.awaitJoined()
	}
	n.Sleep(lasts(dice))
	for _, g := range guests {
		g.resign()
	}
	for _, g := range guests {
		g.awaitGone()
	}
}

// blackoutInAChange cuts the power everywhere while a voter is added, and again while it is removed.
func (n *nemesis) blackoutInAChange(dice *rand.Rand) {
	if n.admitted == maxGuests {
		return
	}
	guest := n.enrol(config.RoleJournalNode)
	blackout := func() {
		defer n.announce("blackout", n.nodes...)()
		n.Sleep(between(dice, 0, 1200*time.Millisecond))
		all := append(slices.Clone(n.nodes), guest)
		for _, v := range all {
			v.kill()
		}
		for _, v := range all {
			v.losePower()
		}
		guest.start()
		n.startAll()
	}
	guest.start()
	blackout()
	guest.awaitJoined()
	guest.resign()
	blackout()
	guest.awaitGone()
}
