package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/members"
)

// changeMembers adds members and removes them again, while the lanes and the blackouts go on.
func (n *nemesis) changeMembers(ctx context.Context) {
	rounds := [][]string{{config.RoleDataNode}}
	if !n.standalone() {
		rounds = append(rounds, []string{config.RoleNameNode})
	}
	if len(n.c.JournalNodes()) > 0 {
		rounds = append([][]string{{config.RoleJournalNode, config.RoleJournalNode}, {config.RoleJournalNode}}, rounds...)
	}
	dice := n.t.Dice(97)
	for round := pick(dice, rounds[:min(2, len(rounds))]); pace.Sleep(ctx, between(dice, time.Second, 3*time.Second)); round = pick(dice, rounds) {
		var guests []*rig.Node
		for _, role := range round {
			guests = append(guests, n.admit(role, dice))
		}
		pace.Sleep(ctx, between(dice, time.Second, 5*time.Second))
		for _, guest := range guests {
			n.dismiss(guest)
		}
	}
}

// persist repeats a command, which a fault may interrupt or make unsafe for a while.
func (n *nemesis) persist(run func() rig.Output) {
	if err := n.t.Eventually(2*settleLimit, func() error { return run().Err() }); err != nil {
		n.t.Fatalf("a change of members has not finished %w", err)
	}
}

func (n *nemesis) admit(role string, dice *rand.Rand) *rig.Node {
	name := n.c.Config.Current().FreeName(role)
	n.persist(func() rig.Output { return n.c.Enrol(role, name) })
	n.t.Sleep(between(dice, 0, time.Second))
	n.calm.RLock()
	guest := n.c.StartMember(name)
	n.calm.RUnlock()
	n.t.Check("members", n.t.Eventually(2*settleLimit, func() error {
		var list struct{ Members []members.Row }
		out := n.c.Steadfs("member", "list", "--json")
		if out.Code == 0 {
			out.JSON(&list)
		}
		if slices.ContainsFunc(list.Members, func(r members.Row) bool {
			return r.Name == guest.Name && r.Standing == members.Member && r.Detail == ""
		}) {
			return nil
		}
		return fmt.Errorf("%s has not joined: %s%s", name, out.Stdout, out.Stderr)
	}))
	return guest
}

func (n *nemesis) dismiss(guest *rig.Node) {
	remove := func() { n.persist(func() rig.Output { return n.c.Remove(guest) }) }
	// A lane may pick a NameNode as its victim, and would wait for it to be well.
	if guest.Role != config.RoleNameNode {
		remove()
	}
	n.calm.Lock()
	defer n.calm.Unlock()
	if guest.Role == config.RoleNameNode {
		remove()
	}
	n.c.Forget(guest)
}
