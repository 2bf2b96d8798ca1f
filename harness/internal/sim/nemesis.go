package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// nemesis injects faults in lanes, as chaos does: a lane has one victim at a time,
// and together they stay within what the promises tolerate. Only the first node
// of a role is ever wiped, rolled back or left to rot.
type nemesis struct {
	*cluster
	load *workload.Load
	// calm has a share for each lane. A blackout takes them all.
	calm *semaphore.Weighted
}

// lane is a kind of trouble that comes again and again.
type lane struct {
	// rest is the longest pause before each strike.
	rest   time.Duration
	shares int64
	strike func(dice *rand.Rand)
}

const allShares = 100

func (n *nemesis) run() {
	n.calm = semaphore.NewWeighted(allShares)
	ctx, cancel := context.WithTimeout(n.life, n.Duration)
	defer cancel()
	var waits []func()
	for i, l := range n.lanes() {
		dice := n.Dice(uint64(i))
		// A run without some kinds of fault goes deeper into the others.
		if i > 0 && dice.IntN(4) == 0 {
			continue
		}
		waits = append(waits, n.Go(func() {
			for pace.Sleep(ctx, between(dice, 0, l.rest)) && n.calm.Acquire(ctx, l.shares) == nil {
				// A fault's own choices vary in number, and must not shift the lane's.
				l.strike(rand.New(rand.NewPCG(dice.Uint64(), 0)))
				n.calm.Release(l.shares)
			}
		}))
	}
	for _, wait := range waits {
		wait()
	}
}

func (n *nemesis) lanes() []lane {
	anyOf := func(nodes ...*node) func(*rand.Rand) {
		return func(dice *rand.Rand) { n.strike(pick(dice, nodes...), dice) }
	}
	journalNodes, dataNodes := n.of(config.RoleJournalNode), n.of(config.RoleDataNode)
	if n.Storm {
		return []lane{{30 * time.Millisecond, 1, n.depose}, {10 * time.Second, 1, anyOf(journalNodes...)}, {time.Minute, allShares, n.blackout}}
	}
	lanes := []lane{
		{2 * time.Second, 1, n.strikeNameNode},
		{4 * time.Second, 1, anyOf(journalNodes[:3]...)},
		{6 * time.Second, 1, anyOf(dataNodes[0])},
		{6 * time.Second, 1, anyOf(dataNodes[1:]...)},
		// The first client is spared, so that one must never see an error.
		{4 * time.Second, 1, anyOf(n.of(config.RoleMount)[1:]...)},
		{20 * time.Second, allShares, n.blackout},
		{30 * time.Second, allShares, n.rollBack},
	}
	if len(journalNodes) == 5 {
		lanes = append(lanes, lane{4 * time.Second, 1, anyOf(journalNodes[3:]...)})
	}
	return append(lanes, lane{3 * time.Second, 1, n.changeMembers}, lane{15 * time.Second, allShares, n.blackoutInAChange})
}

func (n *nemesis) announce(kind string, victims ...*node) (end func()) {
	var hosts []string
	for _, v := range victims {
		hosts = append(hosts, v.host)
	}
	n.log.Warn("FAULT", "kind", kind, "victims", hosts)
	n.note(func(r *Result) { r.Faults++ })
	excused, over := n.load.Excuse(hosts...), n.ail(kind, victims)
	return func() { excused(); over() }
}

// blackout cuts the power everywhere, at some write of one node.
func (n *nemesis) blackout(dice *rand.Rand) {
	defer n.announce("blackout", n.nodes...)()
	first := pick(dice, n.of(config.RoleJournalNode, config.RoleDataNode)...).process.Load()
	first.killAt(&first.writesLeft, 1+dice.IntN(10), time.Second)
	for _, v := range n.nodes {
		v.kill()
	}
	for _, v := range n.nodes {
		v.losePower()
	}
	n.startAll()
}

// depose brings about a failover as quickly as it can.
func (n *nemesis) depose(dice *rand.Rand) {
	active, epoch := n.lastActive()
	switch roll := dice.IntN(100); {
	case roll == 0:
		n.strikeNameNode(dice)
		return
	case roll < 50:
		defer n.announce("kill", active)()
		p := active.process.Load()
		p.killAt(&p.sendsLeft, 1+dice.IntN(8), 50*time.Millisecond)
		n.Sleep(between(dice, 0, 60*time.Millisecond))
		active.awaitWell()
	default:
		defer n.announce("haadmin -failover", active)()
		admin := ha.NewAdmin(daemon.Env{Config: n.config, Network: n.observer.Network})
		defer admin.Close()
		to := pick(dice, without(n.of(config.RoleNameNode), active)...)
		n.await(func() error { return admin.Failover(n.life, active.name, to.name, ha.FailoverOptions{}) })
	}
	n.await(func() error {
		_, now := n.lastActive()
		return errIf(now == epoch, "nobody has taken over from %s", active.host)
	})
}

func (n *nemesis) strikeNameNode(dice *rand.Rand) {
	active, _ := n.lastActive()
	switch dice.IntN(10) {
	case 0:
		n.strike(pick(dice, n.of(config.RoleNameNode)...), dice)
	case 1:
		n.strike(n.zkfc(active), dice)
	case 2, 3:
		// The old active keeps a client on its side, and perhaps a JournalNode and its ZKFC.
		side := []*node{active, pick(dice, n.of(config.RoleMount)[1:]...), pick(dice, n.of(config.RoleJournalNode)...), n.zkfc(active)}
		side = side[:2+dice.IntN(3)]
		defer n.announce("split", side...)()
		mend := n.split(side...)
		n.Sleep(lasts(dice))
		mend()
	case 4:
		n.usurp(active, dice)
	case 5:
		n.silence(active, dice)
	case 6:
		n.flap(active, dice)
	default:
		n.strike(active, dice)
	}
}

// usurp has another NameNode elected while the active, which hears nothing of it,
// still reaches the JournalNodes and a client.
func (n *nemesis) usurp(active *node, dice *rand.Rand) {
	client := pick(dice, n.of(config.RoleMount)[1:]...)
	defer n.announce("usurp", active, client)()
	n.zkfc(active).kill()
	side, rivals := []*node{active, client}, without(n.of(config.RoleNameNode, config.RoleZKFC), active)
	out, in := n.block(side, rivals), n.block(rivals, side)
	n.Sleep(2*time.Second + lasts(dice))
	out()
	in()
	n.zkfc(active).awaitWell()
}

func lasts(dice *rand.Rand) time.Duration {
	return between(dice, 0, pick(dice, 200*time.Millisecond, 3*time.Second, 3*time.Second, 8*time.Second))
}

// fault injects itself, and returns what ends it.
type fault struct {
	kind   string
	inject func() (undo func())
}

func (n *nemesis) strike(victim *node, dice *rand.Rand) {
	f := pick(dice, n.faults(victim, dice)...)
	defer n.announce(f.kind, victim)()
	undo := f.inject()
	n.Sleep(lasts(dice))
	undo()
	victim.awaitWell()
}

func (n *nemesis) faults(v *node, dice *rand.Rand) []fault {
	p, self, others := v.process.Load(), []*node{v}, without(n.nodes, v)
	dies := func(kill func()) func() func() { return func() func() { kill(); return v.start } }
	atSend := func() { p.killAt(&p.sendsLeft, 1+dice.IntN(30), time.Second) }
	atWrite := func() { p.killAt(&p.writesLeft, 1+dice.IntN(10), time.Second) }
	all := []fault{
		{"kill", dies(atSend)},
		{"isolate", func() func() { return n.split(v) }},
		{"mute", func() func() { return n.block(self, others) }},
		{"deafen", func() func() { return n.block(others, self) }},
		{"delay", func() func() {
			n.delay(v, between(dice, time.Millisecond, 150*time.Millisecond))
			return func() { n.delay(v, 0) }
		}},
		{"lose replies", func() func() {
			for range 10 {
				mend := n.block(pick(dice, [][]*node{self, others}...), n.nodes)
				n.Sleep(between(dice, 0, 30*time.Millisecond))
				n.net.Reset(v.host)
				mend()
				n.Sleep(between(dice, 0, 100*time.Millisecond))
			}
			return func() {}
		}},
	}
	if v.role == config.RoleMount || v.role == config.RoleZKFC {
		return all
	}
	all = append(all,
		fault{"kill at a write", dies(atWrite)},
		fault{"power cut", func() func() {
			atWrite()
			mend := n.split(v) // a dead host sends no reset
			v.losePower()
			return func() { v.start(); mend() }
		}},
		fault{"stall disk", p.stall},
		fault{"freeze", func() func() {
			resume, mend := p.stall(), n.split(v)
			return func() { resume(); mend() }
		}},
		fault{"fill disk", func() func() {
			v.hurt.Store(true)
			v.disk.SetCapacity(0)
			return func() { v.disk.SetCapacity(1 << 40) }
		}},
	)
	if v != n.of(v.role)[0] {
		return all
	}
	all = append(all, fault{"wipe", dies(func() {
		n.awaitSpare(v)
		v.wipe()
	})})
	switch v.role {
	case config.RoleJournalNode:
		all = append(all, fault{"rot", dies(func() { v.bury(); v.rot(dice) })})
	case config.RoleDataNode:
		all = append(all, slices.Repeat([]fault{{"rot", func() func() { v.rot(dice); return func() {} }}}, 3)...)
	}
	return all
}

// awaitSpare returns when the other NameNodes could do without this one's disk.
func (n *nemesis) awaitSpare(v *node) {
	if v.role != config.RoleNameNode {
		return
	}
	n.await(func() error {
		r, err := call(n.cluster, n.service, wire.Report.Method)
		return errors.Join(err, errIf(len(r.GetLeftBehind()) > 0, "%v stay behind the journal", r.GetLeftBehind()))
	})
}
