package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

// panel is a Quorum with one set of voters and learners. It never changes, so a takeover
// and its writer count every majority in one set. docs/journal.md says why that is safe.
type panel struct {
	*Quorum
	voters config.Voters
	number uint64
	// peers are the voters. all has the learners after them.
	peers, all []*peer
	// sitting ends with errReseated when the Quorum has another panel.
	sitting context.Context
	adjourn context.CancelCauseFunc
}

var (
	errReseated = fmt.Errorf("the JournalNodes have changed: %w", ErrRenew)
	errTooOld   = errors.New("it runs a release that cannot follow a change of the voters: upgrade it")
)

// seatLocked makes a panel the Quorum's, and keeps in touch with its nodes.
func (q *Quorum) seatLocked(voters config.Voters, number uint64, peers, learners []*peer) *panel {
	next := &panel{Quorum: q, voters: voters, number: number, peers: peers, all: slices.Concat(peers, learners)}
	next.sitting, next.adjourn = context.WithCancelCause(q.life)
	if old := q.seated.Swap(next); old == nil {
		q.running.Go(q.tick)
	} else {
		old.adjourn(errReseated)
		for _, p := range old.all {
			if !slices.Contains(next.all, p) {
				p.link.Load().end()
			}
		}
		q.log.Info("the JournalNodes have changed", "voters", voters, "number", number, "learners", len(learners))
	}
	for i := range next.all {
		q.running.Go(func() { next.ping(i) })
	}
	return next
}

// seatAlone is for a journal in a directory.
func (q *Quorum) seatAlone(number uint64, l *link) *panel {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.seatLocked("", number, []*peer{newPeer(embeddedName, l)}, nil)
}

// arrangeLocked seats these voters and the learners among q.nodes, each at its address there.
func (q *Quorum) arrangeLocked(voters config.Voters, number uint64) {
	old := q.seated.Load()
	var known []*peer
	if old != nil {
		known = old.all
	}
	find := func(name ids.Node, address string) *peer {
		i := slices.IndexFunc(known, func(p *peer) bool { return p.name == string(name) })
		if i < 0 {
			return newPeer(string(name), q.newLink(address))
		}
		if p := known[i]; address != "" && address != p.link.Load().control.Address() {
			p.link.Swap(q.newLink(address)).end()
			q.log.Info("a JournalNode has moved", "node", p.name, "address", address)
		}
		return known[i]
	}
	var peers, learners []*peer
	unplaced := voters.Names()
	for _, n := range q.nodes {
		if i := slices.Index(unplaced, n.Name); i >= 0 {
			peers, unplaced = append(peers, find(n.Name, n.Address)), slices.Delete(unplaced, i, i+1)
		} else if n.Standing == config.Learner {
			learners = append(learners, find(n.Name, n.Address))
		}
	}
	for _, name := range unplaced { // a JournalNode has named it, and the roster will say where it is
		peers = append(peers, find(name, ""))
	}
	changed := old == nil || old.voters != voters || old.number != number || len(old.all) != len(peers)+len(learners)
	if changed || slices.ContainsFunc(learners, func(p *peer) bool { return !slices.Contains(known, p) }) {
		q.seatLocked(voters, number, peers, learners)
	}
}

// SetNodes follows the JournalNodes of cfg. New addresses disturb no Writer or Tail. Other
// voters or learners, which only a roster can bring, end a Writer with ErrRenew.
func (q *Quorum) SetNodes(cfg *config.Config) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	voters, number := cfg.Voters(), cfg.VotersNumber
	switch old := q.seated.Load(); {
	case q.life.Err() != nil:
		return errClosed
	case number < old.number:
		voters, number = old.voters, old.number
	case voters != old.voters && cfg.Roster() == nil:
		return errs.Invalid.Errorf("a config file cannot add, remove or rename JournalNodes: use 'steadfs member'")
	}
	q.nodes = cfg.JournalNodes
	q.arrangeLocked(voters, number)
	return nil
}

// vet fails if a node's answer counts for nothing under this panel, and learns of a later set.
func (q *panel) vet(state *protocol.State) error {
	switch {
	case state.LaterNumber > 0:
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.life.Err() == nil && state.LaterNumber > q.seated.Load().number {
			q.arrangeLocked(config.Voters(state.LaterVoters), state.LaterNumber)
		}
		return errReseated
	case q.number > 0 && !state.Numbers:
		return errTooOld
	}
	return nil
}

// whileSeated runs do with each panel in turn, for as long as it ends only because its panel has.
func (q *Quorum) whileSeated(ctx context.Context, do func(context.Context, *panel) error) error {
	for {
		p := q.seated.Load()
		sitting, cancel := within(ctx, p.sitting)
		err := do(sitting, p)
		if cancel(); !errors.Is(err, errReseated) {
			return err
		}
	}
}

// Voters is the writer's set, and its number.
func (w *Writer) Voters() (config.Voters, uint64) { return w.quorum.voters, w.quorum.number }

// inStepWait is how long a node has to show that it is in step.
const inStepWait = 300 * time.Millisecond

// InStep lists the voters and learners that answer now, have all that was committed
// before the call, and could follow a change of the voters.
func (w *Writer) InStep(ctx context.Context) (names []ids.Node) {
	asked, commit := w.quorum.now(), w.anchor().Txid
	ctx, cancel := context.WithTimeout(ctx, inStepWait)
	defer cancel()
	for len(names) < len(w.replicas) {
		if w.quorum.pingAll(); !pace.Sleep(ctx, retryEvery) {
			break
		}
		names = nil
		w.mu.Lock()
		for _, r := range w.replicas {
			if r.sound && r.matched >= commit && r.confirmedAt.After(asked) {
				names = append(names, ids.Node(r.peer.name))
			}
		}
		w.mu.Unlock()
	}
	return names
}
