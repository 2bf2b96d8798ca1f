package node

import (
	"fmt"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/store"
)

// request is what every kind of request says of its caller.
type request interface {
	GetNode() string
	GetVoters() string
	GetNumber() uint64
}

// admit returns the log and its state to a caller that believes in the journal's
// voters, unless what the caller has seen shows that the log is an old copy.
func (n *node) admit(r request, seen *protocol.Seen) (*store.Log, *protocol.State, error) {
	log, state, err := n.current(r.GetNode())
	if err != nil || n.alone {
		return log, state, err
	}
	if err := n.checkVoters(log, config.Voters(r.GetVoters()), r.GetNumber()); err != nil {
		return nil, nil, err
	}
	n.witness.SawCommitted(seen.Committed())
	for _, m := range seen.GetMarks() {
		if m.Node == r.GetNode() && state.Counts() && state.FallsShortOf(m) {
			return nil, nil, n.disown(log, fmt.Errorf("it had reached txid %d in epoch %d, and is back at txid %d in epoch %d",
				m.Txid, m.Epoch, state.LastTxid, state.Promised))
		}
	}
	return log, state, nil
}

// checkVoters admits a later set, since a set is committed before it has a number. For set 0
// it goes by the node's own config until the log has stored one. That also stands in for a
// caller that names none.
func (n *node) checkVoters(log *store.Log, believed config.Voters, number uint64) error {
	names, storedNumber := log.Voters()
	stored := config.Voters(names)
	switch {
	case number < storedNumber:
		return errs.Outdated.Errorf("the journal's voters have changed to %s", stored)
	case number > storedNumber, stored != "" && stored == believed:
		return nil
	}
	switch own := n.env.Config.Current().Voters(); {
	case stored == "" && believed != "" && believed != own:
		return errs.Invalid.Errorf("its config file lists the JournalNodes %s, and this NameNode's lists %s: "+
			"list those that the journal was started with in both, and restart what was started with another list", own, believed)
	case stored != "" && believed == "" && own != stored:
		return errs.Invalid.Errorf("%s", stored.Mismatch("the JournalNode's config file", own))
	case stored != "" && believed != "" && believed != stored:
		return errs.Invalid.Errorf("%s", stored.Mismatch("this NameNode's config file", believed))
	}
	return nil
}

// adoptVoters stores the set of an admitted writer, unless that is stored already.
func (n *node) adoptVoters(log *store.Log, r request) error {
	if stored, number := log.Voters(); n.alone || r.GetVoters() == "" || stored != "" && number >= r.GetNumber() {
		return nil
	}
	n.env.Log.Info("storing the journal's voters", "voters", r.GetVoters(), "number", r.GetNumber())
	return log.SetVoters(r.GetVoters(), r.GetNumber())
}

// laterVoters is the answer to a caller whose set is earlier than the stored one, or nil.
func (n *node) laterVoters(r request) *protocol.State {
	if log, _, err := n.current(r.GetNode()); err == nil && r.GetVoters() != "" {
		if stored, number := log.Voters(); number > r.GetNumber() {
			return &protocol.State{LaterVoters: stored, LaterNumber: number}
		}
	}
	return nil
}

// disown takes a log that has been rolled back out of use, without waiting for the
// disk. It is opened again as LOST.
func (n *node) disown(log *store.Log, evidence error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	problem := fmt.Errorf("its directory is an old copy (%w)", evidence)
	if n.log == log {
		n.env.Log.Error("the log was rolled back and will be rebuilt from the other JournalNodes", "error", problem)
		n.log, n.problem, n.rolledBack = nil, problem, problem
		n.failed <- struct{}{}
	}
	return errs.Unavailable.Errorf("%s: %w", n.env.Name, problem)
}

// noteMarks keeps a writer's marks of all the nodes, as far as state has come itself.
func (n *node) noteMarks(state *protocol.State, marks []*protocol.Mark) {
	for _, m := range marks {
		if !state.FallsShortOf(m) {
			n.witness.SawMark(m)
		}
	}
}

// testify adds what the node has seen to its state. It leaves out any mark that its
// own log falls short of, so that a copy of its files on another node always counts.
func (n *node) testify(state *protocol.State) *protocol.State {
	if state != nil && !n.alone {
		state.Seen = n.witness.Seen()
		state.Seen.Marks = slices.DeleteFunc(state.Seen.Marks, state.FallsShortOf)
	}
	return state
}
