package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// nemesis injects the faults, in lanes that run side by side.
//
// A lane has one victim at a time, and waits until that is well before it takes
// the next. The lanes are what the promises tolerate: one NameNode, one
// JournalNode, two DataNodes, ZooKeeper and a mount. Damage can lie unnoticed,
// so only one node of each role ever has its disk wiped, rolled back or left to rot,
// and that DataNode has a lane to itself.
type nemesis struct {
	t       *rig.T
	c       *rig.Cluster
	load    *workload.Load
	disks   bool
	backups *backups
	// calm is held shared by each fault, and alone by a blackout.
	calm sync.RWMutex
}

// lane has its own dice, so its choices do not depend on the others' timing.
type lane struct {
	*nemesis
	dice *rand.Rand
	// rest is the longest pause between its faults.
	rest   time.Duration
	victim func(*lane) *rig.Node
}

func (n *nemesis) run(duration time.Duration) {
	ctx, cancel := context.WithTimeout(n.t.Context(), duration)
	defer cancel()
	anyOf := func(nodes ...*rig.Node) func(*lane) *rig.Node {
		if len(nodes) == 0 {
			return nil
		}
		return func(l *lane) *rig.Node { return pick(l.dice, nodes) }
	}
	lanes := []*lane{
		{rest: 3 * time.Second, victim: (*lane).nameNodeOrZKFC},
		{rest: 6 * time.Second, victim: anyOf(n.c.JournalNodes()...)},
		{rest: 8 * time.Second, victim: anyOf(n.c.DataNodes()[0])},
		{rest: 8 * time.Second, victim: anyOf(n.c.DataNodes()[1:]...)},
		// The first mount is spared, so that one must never see an error.
		{rest: 12 * time.Second, victim: anyOf(n.c.Nodes(config.RoleMount)[1:]...)},
	}
	if n.c.ZooKeeper != nil {
		lanes = append(lanes, &lane{rest: 20 * time.Second, victim: anyOf(n.c.ZooKeeper)})
	}
	waits := []func(){n.t.Go(func() { n.backups.run(ctx) }), n.t.Go(func() { n.changeMembers(ctx) })}
	waits = append(waits, n.t.Go(func() { n.replaceServers(ctx, n.c.Mount, n.t.Dice(98)) }))
	for i, l := range lanes {
		if l.victim == nil {
			continue
		}
		l.nemesis, l.dice = n, n.t.Dice(uint64(i))
		waits = append(waits, n.t.Go(func() {
			for pace.Sleep(ctx, between(l.dice, l.rest/6, l.rest)) {
				l.strike(ctx)
			}
		}))
	}
	// At least one blackout falls in any run, however short.
	dice, gap := n.t.Dice(99), min(duration*2/3, 40*time.Second)
	for pace.Sleep(ctx, between(dice, gap*2/3, gap)) {
		n.blackout()
	}
	for _, wait := range waits {
		wait()
	}
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)+1))
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

func (n *nemesis) excuse(mounts ...*rig.Node) (end func()) {
	var names []string
	for _, m := range mounts {
		names = append(names, m.Name)
	}
	return n.load.Excuse(names...)
}

// blackout takes down everything at once.
func (n *nemesis) blackout() {
	n.calm.Lock()
	defer n.calm.Unlock()
	defer n.excuse(n.c.Nodes(config.RoleMount)...)()
	defer n.record(workload.Ailment{Kind: "a blackout", Node: "the cluster", Role: workload.Everything, From: n.t.Elapsed()})
	if n.disks {
		n.c.PowerCut(n.c.Nodes()...)
	} else {
		n.c.KillAll(n.c.Nodes()...)
	}
	n.c.Heal()
}

// standalone means that the one NameNode has no ZKFC, and must keep its disk.
func (n *nemesis) standalone() bool { return n.t.Policy == config.PolicyStandalone }

func (l *lane) nameNodeOrZKFC() *rig.Node {
	n := l.c.Active()
	if l.standalone() {
		return n
	}
	if l.dice.IntN(5) == 0 {
		n = rig.Without(l.c.NameNodes(), n)[0]
	}
	if l.dice.IntN(5) == 0 {
		return l.c.ZKFC(n)
	}
	return n
}

func (l *lane) strike(ctx context.Context) {
	l.calm.RLock()
	defer l.calm.RUnlock()
	if ctx.Err() != nil {
		return
	}
	victim := l.victim(l)
	if victim.Role == config.RoleMount {
		defer l.excuse(victim)()
	}
	// A fault's own choices vary in number, and must not shift the lane's.
	dice := rand.New(rand.NewPCG(l.dice.Uint64(), 0))
	lasts := between(dice, 200*time.Millisecond, 3*time.Second)
	if dice.IntN(6) == 0 {
		lasts += 4 * time.Second // past the limits of TCP, leases and dead DataNodes
	}
	from, undo := l.t.Elapsed(), pick(dice, l.faults(victim, dice))()
	defer l.record(l.ailment(victim, from))
	pace.Sleep(ctx, lasts)
	undo()
	l.awaitWell(victim)
}

// awaitWell also starts a node whose damaged or full disk has made it give up.
func (l *lane) awaitWell(n *rig.Node) {
	err := l.t.Eventually(settleLimit, func() error {
		if n.Start(); n.Role == config.RoleMount || n.Role == rig.RoleZooKeeper {
			return nil
		}
		if status := l.c.Status(n); !status.Ready || n.Role == config.RoleNameNode && status.Problem != "" {
			return errors.New(status.Problem)
		}
		return nil
	})
	if err != nil {
		l.t.Fatalf("%s has not recovered %w", n.Name, err)
	}
}

// fault injects itself, and returns what ends it.
type fault func() (undo func())

// faults lists what can befall a node.
func (l *lane) faults(n *rig.Node, dice *rand.Rand) []fault {
	c := l.c
	pair := func(do, undo func()) fault { return func() func() { do(); return undo } }
	self, host := []*rig.Node{n}, []*rig.Node{n}
	if n.Role == config.RoleNameNode && !l.standalone() {
		host = append(host, c.ZKFC(n))
	}
	others := rig.Without(c.Nodes(), host...)
	peers := rig.Without(c.Nodes(pick(dice, peerRoles[n.Role])), n)
	if len(peers) == 0 { // the policy has none of that role
		peers = rig.Without(c.NameNodes(), n)
	}
	all := []fault{
		pair(n.Kill, n.Start),
		pair(n.Freeze, n.Thaw),
		pair(n.Restart, func() {}),
		func() func() { return c.Isolate(host...) },
		func() func() { return c.Partition(self, peers) },
		func() func() { return c.Block(host, others) },
		func() func() { return c.Block(others, host) },
		func() func() {
			return c.Delay(n, between(dice, 5*time.Millisecond, 200*time.Millisecond).Round(time.Millisecond))
		},
		func() func() {
			if n.Role == config.RoleMount {
				return c.LoseReplies(others, self, 10)
			}
			return c.LoseReplies(self, others, 10)
		},
	}
	if n.Role == config.RoleMount {
		// Whatever locks it has are then taken by force.
		all = append(all, pair(func() { n.Freeze(); l.t.Sleep(c.Config.Leases.SoftLimit.Duration) }, n.Thaw),
			pair(func() { l.replaceServer(n, dice) }, func() {}))
	}
	if len(c.JournalNodes()) > 0 && n.Role == config.RoleNameNode {
		all = append(all, func() func() { return l.miscount(n) }, func() func() { return l.flap(n, dice) },
			pair(func() { c.ZKFC(n).Freeze(); n.Freeze() }, func() { c.ZKFC(n).Thaw(); n.Thaw() }))
	}
	if !slices.Contains([]string{config.RoleNameNode, config.RoleJournalNode, config.RoleDataNode}, n.Role) {
		return all
	}
	if n.Role == config.RoleDataNode {
		all = append(all, func() func() { return l.maintain(n) })
	}
	if l.disks {
		all = append(all, pair(n.StallDisk, n.ResumeDisk), pair(func() { c.PowerCut(host...) }, func() {
			for _, n := range host {
				n.Start()
			}
		}))
	}
	if n.Role == config.RoleNameNode && l.standalone() {
		return all // with nobody to take over, it refuses changes or holds the last copy
	}
	if l.disks {
		all = append(all, pair(n.FillDisk, n.FreeDisk))
	}
	if l.disks && n.Role == config.RoleDataNode {
		all = append(all, func() func() { return l.cramp(n, rig.Pattern(dice.Uint64())) })
	}
	if n == c.Nodes(n.Role)[0] {
		all = append(all, pair(n.WipeDisk, n.Start), pair(func() { flip(n, dice) }, n.Start))
		switch n.Role {
		case config.RoleNameNode:
			all = append(all, pair(func() { rotState(n, dice) }, func() {}), pair(func() { n.Kill(); rotState(n, dice) }, n.Start))
		case config.RoleJournalNode:
			all = append(all, slices.Repeat([]fault{func() func() { return l.rollBack(n) }}, 3)...)
		}
	}
	return all
}

// rotState damages every file of a NameNode's state.
func rotState(n *rig.Node, dice *rand.Rand) {
	paths, _ := diskfault.Files(n.Path("state"))
	n.FlipBits(dice, paths...)
}

// flip damages one file. A DataNode must find that by itself; the others are restarted.
func flip(n *rig.Node, dice *rand.Rand) {
	if n.Role != config.RoleDataNode {
		n.Kill()
	}
	if paths, _ := n.Files(); len(paths) > 0 {
		n.FlipBits(dice, pick(dice, paths))
	}
}

// peerRoles says whom each role talks to.
var peerRoles = map[string][]string{
	config.RoleNameNode:    {config.RoleJournalNode, config.RoleDataNode, config.RoleZKFC, config.RoleMount},
	config.RoleZKFC:        {config.RoleNameNode},
	config.RoleJournalNode: {config.RoleNameNode},
	config.RoleDataNode:    {config.RoleNameNode, config.RoleDataNode, config.RoleMount},
	config.RoleMount:       {config.RoleNameNode, config.RoleDataNode},
	rig.RoleZooKeeper:      {config.RoleZKFC},
}
